package database

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// NotifyTimeout is how long a test notification may take.
const NotifyTimeout = 2 * time.Second

const backendPID = "select pg_catalog.pg_backend_pid()"

var (
	errUnheard = errors.New("a test notification went unheard")
	// Some poolers refuse LISTEN.
	errCannotListen = errors.New("LISTEN is refused")
)

// hasOwnBackend is false for a pooler or a proxy, which announces a process id of its own at login.
func hasOwnBackend(ctx context.Context, conn *pgx.Conn) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	var pid uint32
	err := conn.QueryRow(ctx, backendPID).Scan(&pid)
	return err == nil && pid == conn.PgConn().PID(), err
}

// KeepsSession reports whether a connection stays with one backend, as LISTEN needs. A proxy may do so, and a pooler in
// transaction mode does not. If the process ids cannot tell the two apart, it tests whether a notification arrives.
func KeepsSession(ctx context.Context, conn *pgx.Conn, pool *Pool) (bool, error) {
	if direct, err := hasOwnBackend(ctx, conn); direct || err != nil {
		return direct, err
	}
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	// Most poolers show themselves without a LISTEN, by swapping the backend or lending it to the pool.
	var first, pools, second uint32
	err := errors.Join(
		conn.QueryRow(ctx, backendPID).Scan(&first), pool.QueryRow(ctx, backendPID).Scan(&pools), conn.QueryRow(ctx, backendPID).Scan(&second))
	if err != nil || first != second || first == pools {
		return false, err
	}
	err = Echo(ctx, conn, pool, NotifyTimeout)
	if errors.Is(err, errUnheard) || errors.Is(err, errCannotListen) {
		return false, nil
	}
	return err == nil, err
}

// Echo listens on a connection, has the pool notify, and fails unless the notification arrives within the timeout.
func Echo(ctx context.Context, conn *pgx.Conn, pool *Pool, timeout time.Duration) error {
	// A pooler may lend the listening backend to others, so the channel is one that nobody will notify again.
	channel := "pgcast_trial_" + strings.ToLower(rand.Text())
	if _, err := conn.Exec(ctx, "listen "+channel); SQLState(err) != "" {
		return fmt.Errorf("%w: %w", errCannotListen, err)
	} else if err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, "notify "+channel); err != nil {
		return err
	}
	waiting, stopWaiting := context.WithTimeout(ctx, timeout)
	defer stopWaiting()
	_, unheard := conn.WaitForNotification(waiting)
	if _, err := conn.Exec(ctx, "unlisten "+channel); err != nil || unheard == nil {
		return err
	}
	return errUnheard
}
