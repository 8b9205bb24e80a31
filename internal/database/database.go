// Package database opens connections to Postgres that work through poolers and survive failovers.
package database

import (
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
	if conn.ValidateConnect == nil && hasSeveralHosts(&conn.Config) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.PingTimeout = 2 * time.Second
	conn.BuildFrontend, config.AfterConnect = newTranscodingFrontend, chooseEncoding
	return config, nil
}

// hasSeveralHosts ignores the fallbacks that only try the same host without TLS.
func hasSeveralHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
}

// SQLState returns the code of an error from Postgres, or "".
func SQLState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}
