package bridge

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/migrations"
)

const connectTimeout = 5 * time.Second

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
	config.PingTimeout = 2 * time.Second
	config.AfterConnect = speakUTF8
	return config, nil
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

// NewPool returns a pool of up to size connections, opened as they are needed.
func NewPool(config *pgxpool.Config, size int32) (*pgxpool.Pool, error) {
	config = config.Copy()
	config.MaxConns, config.MinConns = size, 0
	config.MaxConnIdleTime = 5 * time.Minute
	return pgxpool.NewWithConfig(context.Background(), config)
}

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
	err = pool.QueryRow(ctx, "select * from realtime.bridge_start()").Scan(&key, &nextSeq, &newestSeq)
	switch {
	case SQLState(err) == "42501":
		return nil, fmt.Errorf("role %[1]s may not run the bridge: have an administrator run: grant pgcast_bridge to %[1]s;", user) //nolint:revive,staticcheck // It ends with SQL.
	case err != nil:
		return nil, fmt.Errorf("read the installation's state: %w", err)
	case nextSeq <= newestSeq:
		return nil, fmt.Errorf("realtime.message_seq was set back, so new messages would be skipped: "+
			"as the schema's owner, run `select setval('realtime.message_seq', %d)`", newestSeq)
	}
	return key, nil
}
