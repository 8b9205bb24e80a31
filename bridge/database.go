package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/migrations"
)

const (
	connectTimeout = 5 * time.Second
	// partingTime is how long a connection that was given up may keep its place in a pool.
	partingTime = time.Second
	// readOnly is the SQLSTATE of a write on a standby, or on a primary that was demoted.
	readOnly = "25006"
)

// ParseURL reads a connection string into settings that work through any pooler.
// setting names where the string came from, for the error.
func ParseURL(setting, url string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	if url == "" {
		return nil, fmt.Errorf("%s is not set: give a URL like postgres://user:password@host:5432/database", setting)
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx's error quotes the string, and cannot always find the password in a broken one.
		return nil, fmt.Errorf("%s is not a valid connection string (%s): give a URL like "+
			"postgres://user:password@host:5432/database, with special characters percent-encoded", setting, parseProblem(err))
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "pgcast"
	}
	if conn.ValidateConnect == nil && hasSeveralHosts(&conn.Config) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.PingTimeout = 2 * time.Second
	config.AfterConnect = speakUTF8
	return config, nil
}

// hasSeveralHosts looks past the fallbacks that only try the same host without TLS.
func hasSeveralHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
}

// parseProblem keeps the part of pgx's message that is its own words.
func parseProblem(err error) string {
	text := err.Error()
	problem, _, _ := strings.Cut(text[strings.LastIndex(text, "`: ")+3:], " (")
	return problem
}

// speakUTF8 leaves SQL_ASCII alone: converting it would fail on one bad byte, and stop the reader for good.
func speakUTF8(ctx context.Context, conn *pgx.Conn) error {
	if encoding := conn.PgConn().ParameterStatus("client_encoding"); encoding == "UTF8" || encoding == "SQL_ASCII" {
		return nil
	}
	_, err := conn.Exec(ctx, "set client_encoding = 'UTF8'")
	return err
}

// requireOwnBackend returns errPooled for a pooler, which makes up the pid that it announces.
func requireOwnBackend(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var pid uint32
	err := conn.QueryRow(ctx, "select pg_backend_pid()").Scan(&pid)
	if err == nil && pid != conn.PgConn().PID() {
		return errPooled
	}
	return err
}

// warming returns settings whose connections get ready for their work, unless they lead to a pooler.
func warming(config *pgxpool.Config, getReady func(context.Context, *pgx.Conn) error) *pgxpool.Config {
	config = config.Copy()
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		if requireOwnBackend(ctx, conn) == nil {
			_ = getReady(ctx, conn) // If it fails, so will the work, and say why.
		}
		return speakUTF8(ctx, conn)
	}
	return config
}

// NewPool returns a pool of up to size connections, opened as they are needed.
func NewPool(config *pgxpool.Config, size int32) (*pgxpool.Pool, error) {
	return newPool(config, 0, size)
}

func newPool(config *pgxpool.Config, keptOpen, size int32) (*pgxpool.Pool, error) {
	config = config.Copy()
	config.MinConns, config.MaxConns = keptOpen, size
	// Each check turns pgx's stack of idle connections over. With a longer idle time than the
	// period, a pool that needs one connection would use two in turn, and keep both.
	config.MaxConnIdleTime, config.HealthCheckPeriod = 20*time.Second, 30*time.Second
	// After a failover, a new connection may lead to the new primary.
	staysOpen := config.ConnConfig.OnPgError
	config.ConnConfig.OnPgError = func(conn *pgconn.PgConn, failure *pgconn.PgError) bool {
		return failure.Code != readOnly && staysOpen(conn, failure)
	}
	// pgx waits 15 s for a silent server to confirm a cancel and a close, and the pool opens no replacement meanwhile.
	config.BeforeConnect = hurryCancels
	config.BeforeClose = func(conn *pgx.Conn) { closeSoon(conn.PgConn().Conn()) }
	return pgxpool.NewWithConfig(context.Background(), config)
}

// hurryCancels limits what one connection dials once it is established, which can only be a request to cancel.
func hurryCancels(_ context.Context, config *pgx.ConnConfig) error {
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
		ctx, cancel := context.WithTimeout(ctx, partingTime)
		defer cancel()
		socket, err := dial(ctx, network, addr)
		if err == nil {
			closeSoon(socket)
		}
		return socket, err
	}
	return nil
}

func closeSoon(socket net.Conn) { time.AfterFunc(partingTime, func() { _ = socket.Close() }) }

// SQLState returns the code of an error from Postgres, or "".
func SQLState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// checkInstallation refuses a database that this bridge cannot serve, and returns the key that signs cursors.
func checkInstallation(ctx context.Context, pool *pgxpool.Pool) ([]byte, error) {
	latest := migrations.Latest()
	var version int64
	var user string
	err := pool.QueryRow(ctx, "select realtime.schema_version(), quote_ident(current_user)").
		Scan(&version, &user)
	switch state := SQLState(err); {
	case state == "3F000" || state == "42883":
		return nil, errors.New("pgcast is not installed in this database: run `pgcast migrate`")
	case err != nil:
		return nil, fmt.Errorf("connect to the database: %w", err)
	case version < latest:
		return nil, fmt.Errorf("the realtime schema is at version %d and this pgcast needs %d: run `pgcast migrate`", version, latest)
	case version > latest:
		return nil, fmt.Errorf("the realtime schema is at version %d and this pgcast serves %d: use a newer pgcast", version, latest)
	}

	var key []byte
	var nextSeq, newestSeq int64
	err = pool.QueryRow(ctx, "select * from realtime._node_start()").Scan(&key, &nextSeq, &newestSeq)
	switch {
	case SQLState(err) == "42501":
		return nil, fmt.Errorf("role %[1]s may not run the bridge: have an administrator run: grant pgcast_bridge to %[1]s;", user)
	case err != nil:
		return nil, fmt.Errorf("read the installation's state: %w", err)
	case nextSeq <= newestSeq:
		return nil, fmt.Errorf("realtime.message_seq was set back, so new messages would be skipped: "+
			"as the schema's owner, run `select setval('realtime.message_seq', %d)`", newestSeq)
	}
	return key, nil
}
