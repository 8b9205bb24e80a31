package webhooks

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// An identity tells the nodes of a database from those of its copies. See realtime._may_send_webhooks.
type identity struct {
	// server is the host and port by which the node reaches the database.
	server string
	// fingerprint is one hash over all of the node's keys, cut to 64 bits. It cannot be turned back
	// into them, and a guess can be checked against it only by guessing every key at once.
	fingerprint int64
}

func newIdentity(config *pgconn.Config, keys []string) identity {
	hash := sha256.Sum256(fmt.Appendf(nil, "pgcast webhook sender %q", keys))
	return identity{
		server:      net.JoinHostPort(strings.ToLower(config.Host), strconv.Itoa(int(config.Port))),
		fingerprint: int64(binary.BigEndian.Uint64(hash[:])),
	}
}
