package database

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// closeTimeout is how long closing a connection may take. The pool opens no replacement until then.
	closeTimeout = time.Second
	// A connection that has been idle for pingAfter is tested before its use. An idle node's background queries come more often, and so need no test.
	pingAfter = 15 * time.Second
	// terminated is the SQLSTATE with which an administrator or a shutdown ends a connection.
	terminated = "57P01"
)

// PoolOptions describe one pool.
type PoolOptions struct {
	// Size is the most connections that the pool opens, and KeptOpen how many it keeps while idle.
	Size, KeptOpen int
	// Prepare, if set, runs on each new connection that does not lead to a pooler.
	Prepare func(context.Context, *pgx.Conn) error
}

func openConnections(config *pgxpool.Config, options PoolOptions) (pool *pgxpool.Pool, err error) {
	config = config.Copy()
	config.MinConns, config.MaxConns = int32(options.KeptOpen), int32(options.Size)
	// Each health check reverses pgx's stack of idle connections. With an idle time longer than
	// the period, a pool that needs one connection would use two in turn, and keep both.
	config.MaxConnIdleTime, config.HealthCheckPeriod = 20*time.Second, 30*time.Second
	// A connection to a server that refuses writes is closed: after a failover, a new one may lead to the new primary.
	staysOpen := config.ConnConfig.OnPgError
	config.ConnConfig.OnPgError = func(conn *pgconn.PgConn, failure *pgconn.PgError) bool {
		if failure.Code == terminated {
			go pool.Reset() // The others have probably been ended too, and would each fail one caller.
		}
		return failure.Code != ReadOnly && staysOpen(conn, failure)
	}
	// pgx waits 15 s for a silent server to confirm a cancel and a close, and the pool opens no replacement meanwhile.
	readPassword := config.BeforeConnect
	config.BeforeConnect = func(ctx context.Context, next *pgx.ConnConfig) error {
		limitCancelTime(next)
		return readPassword(ctx, next)
	}
	config.BeforeClose = func(conn *pgx.Conn) { closeSoon(conn.PgConn().Conn()) }
	config.ShouldPing = func(_ context.Context, params pgxpool.ShouldPingParams) bool { return params.IdleDuration > pingAfter }
	if options.Prepare != nil {
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
			defer cancel()
			if err := chooseEncoding(ctx, conn); err != nil {
				return err
			}
			if direct, _ := hasOwnBackend(ctx, conn); direct {
				_ = options.Prepare(ctx, conn) // If this fails, the real query fails too and reports the cause.
			}
			return nil
		}
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// limitCancelTime puts a time limit on whatever an established connection dials, which can only be a request to cancel.
func limitCancelTime(config *pgx.ConnConfig) {
	var established atomic.Bool
	config.AfterConnect = func(context.Context, *pgconn.PgConn) error {
		established.Store(true)
		return nil
	}
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if !established.Load() {
			return dial(ctx, network, addr)
		}
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		socket, err := dial(ctx, network, addr)
		if err == nil {
			closeSoon(socket)
		}
		return socket, err
	}
}

func closeSoon(socket net.Conn) { time.AfterFunc(closeTimeout, func() { _ = socket.Close() }) }
