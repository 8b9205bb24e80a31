// Package database opens connections to Postgres that work through poolers and survive failovers.
package database

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/nonblock"
)

const (
	ConnectTimeout = 5 * time.Second
	// QueryTimeout also ends the wait on a connection that the network dropped without closing it.
	QueryTimeout = 10 * time.Second
	// ReadOnly is the SQLSTATE of a write on a standby, or on a primary that was demoted.
	ReadOnly = "25006"
)

// ParseURL reads a connection string into settings that work through any pooler.
// setting names where the string came from, for the error.
func ParseURL(setting, url string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	if url == "" {
		return nil, fmt.Errorf("%s is not set: give a URL like postgres://user:password@host:5432/database", setting)
	}
	config, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid connection string (%w): give a URL like "+
			"postgres://user:password@host:5432/database, with special characters percent-encoded", setting, err)
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = ConnectTimeout
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "pgcast"
	}
	if conn.ValidateConnect == nil && len(hostsOf(&conn.Config)) > 1 {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.PingTimeout = 2 * time.Second
	conn.BuildFrontend, config.AfterConnect = newTranscodingFrontend, chooseEncoding
	dial := conn.DialFunc
	conn.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		return nonblock.Wrap(socket), err
	}
	chooseOrder := config.BeforeConnect
	// Parsing reads the password file, in which a short-lived token may since have been replaced.
	// If the file is being rewritten just now, the first password is the best guess.
	config.BeforeConnect = func(ctx context.Context, next *pgx.ConnConfig) error {
		if fresh, err := parse(url); err == nil && fresh.ConnConfig.Password != "" {
			next.Password = fresh.ConnConfig.Password
		}
		if chooseOrder == nil {
			return nil
		}
		return chooseOrder(ctx, next)
	}
	return config, nil
}

// Connect opens one connection outside any pool, with settings from [ParseURL].
func Connect(ctx context.Context, config *pgxpool.Config) (*pgx.Conn, error) {
	next := config.ConnConfig.Copy()
	if err := config.BeforeConnect(ctx, next); err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, next)
}

// SQLState returns the code of an error from Postgres, or "".
func SQLState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}
