// Package database opens connections to Postgres that work through poolers and survive failovers.
package database

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	ConnectTimeout = 5 * time.Second
	// QueryTimeout also ends the wait on a connection that the network dropped without closing it.
	QueryTimeout = 10 * time.Second
	// ReadOnly is the SQLSTATE of a write on a standby, or on a primary that was demoted.
	ReadOnly = "25006"
)

// ErrPooled means that a connection leads to a pooler, and so cannot keep session state.
var ErrPooled = errors.New("the connection leads to a pooler")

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
		conn.ConnectTimeout = ConnectTimeout
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "pgcast"
	}
	if conn.ValidateConnect == nil && hasSeveralHosts(&conn.Config) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.PingTimeout = 2 * time.Second
	config.AfterConnect = useUTF8
	return config, nil
}

// hasSeveralHosts ignores the fallbacks that only try the same host without TLS.
func hasSeveralHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
}

// parseProblem returns the part of pgx's message that does not quote the connection string.
func parseProblem(err error) string {
	text := err.Error()
	problem, _, _ := strings.Cut(text[strings.LastIndex(text, "`: ")+3:], " (")
	return problem
}

// useUTF8 leaves SQL_ASCII alone: converting it would fail on one bad byte, and stop the node from reading any further.
func useUTF8(ctx context.Context, conn *pgx.Conn) error {
	if encoding := conn.PgConn().ParameterStatus("client_encoding"); encoding == "UTF8" || encoding == "SQL_ASCII" {
		return nil
	}
	_, err := conn.Exec(ctx, "set client_encoding = 'UTF8'")
	return err
}

// RequireOwnBackend returns ErrPooled for a pooler. The process id that a pooler announces at login is not that of any backend.
func RequireOwnBackend(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	var pid uint32
	err := conn.QueryRow(ctx, "select pg_backend_pid()").Scan(&pid)
	if err == nil && pid != conn.PgConn().PID() {
		return ErrPooled
	}
	return err
}

// SQLState returns the code of an error from Postgres, or "".
func SQLState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}
