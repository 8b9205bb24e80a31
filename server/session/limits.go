package session

import (
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"pgcast/bridge"
	"pgcast/server/socket"
)

// Limits that are not settings.
const (
	maxJSONDepth          = 128
	maxPresenceStateBytes = 64 << 10
	maxReplayMessages     = 1000
	DefaultReplayMessages = 25
	MaxPersistSeconds     = 259_200

	// databaseTimeout is below the 10 s after which clients give up on a reply.
	databaseTimeout = 8 * time.Second
	// maxStoredExponent is above any float's. Larger ones let a few bytes cost every node megabytes.
	maxStoredExponent = 400
)

// Config has the limits on clients.
type Config struct {
	PrivateOnly       bool          `help:"Refuse public topics."`
	MaxTopics         int           `default:"1000" help:"Topics that one socket may have joined."`
	JoinsPerSecond    int           `default:"100" help:"Joins and token changes a second on one socket. A burst may be twice the topic limit."`
	MessagesPerSecond int           `default:"1000" help:"Broadcasts and presence updates a second from one socket. A burst may be twice that."`
	BytesPerSecond    int           `default:"2000000" help:"Bytes a second in the broadcasts and presence updates of one socket. A burst may be ten times that, and at least one message."`
	RecheckInterval   time.Duration `default:"5m" help:"Longest time between checks of a private subscription's permissions."`
	TokenGrace        time.Duration `default:"30s" help:"Time that a Supabase client's subscription waits for a fresh token once its own has expired. It gets nothing meanwhile."`
	RejoinTimeout     time.Duration `default:"15s" help:"Time that a Supabase client has to join again after a temporary error. Then its socket is closed, so that it reconnects."`
}

func (c Config) validate() error {
	if c.MaxTopics < 1 || c.JoinsPerSecond < 1 || c.MessagesPerSecond < 1 || c.BytesPerSecond < 1 || c.RecheckInterval <= 0 {
		return errors.New("PGCAST_MAX_TOPICS, PGCAST_JOINS_PER_SECOND, PGCAST_MESSAGES_PER_SECOND, PGCAST_BYTES_PER_SECOND and PGCAST_RECHECK_INTERVAL must be above 0")
	}
	if c.TokenGrace < 0 || c.RejoinTimeout < 0 {
		return errors.New("PGCAST_TOKEN_GRACE and PGCAST_REJOIN_TIMEOUT must not be negative")
	}
	return nil
}

func (c Config) byteBurst() int { return max(10*c.BytesPerSecond, socket.MaxMessageBytes) }

// ReadRate is how fast a socket is read: twice the rate at which it may send. A client that is a little too
// fast therefore gets refusals, and one that floods the node is slowed down before it can keep the node busy.
func (c Config) ReadRate() socket.ReadRate {
	const leastMessages = 1000
	return socket.ReadRate{BytesPerSecond: 2 * c.byteBurst() / 10, MessagesPerSecond: 2 * max(c.MessagesPerSecond+c.JoinsPerSecond, leastMessages)}
}

func (m *Manager) checkTopic(topic bridge.Topic) error {
	switch {
	case topic.Name == "":
		return errTopicRequired
	case m.config.PrivateOnly && !topic.Private:
		return errPrivateOnly
	default:
		return checkName("topic", topic.Name)
	}
}

// checkName accepts what Postgres can store and index.
func checkName(kind, name string) error {
	switch {
	case len(name) > bridge.MaxNameBytes:
		return Invalid("The %s is over %d bytes", kind, bridge.MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return Invalid("The %s must be UTF-8 text with no NUL", kind)
	default:
		return nil
	}
}
