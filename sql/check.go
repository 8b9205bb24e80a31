package sql

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/internal/database"
	"pgcast/migrations"
)

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Check refuses a schema that this binary cannot serve: one that is absent, damaged, or made by another
// version or build. Unless it wraps a failure to reach the database, its error has the form "problem: fix".
func Check(ctx context.Context, pool querier) error {
	latest := migrations.Latest()
	var version int64
	var user string
	err := pool.QueryRow(ctx, "select realtime.schema_version(), pg_catalog.quote_ident(current_user)").Scan(&version, &user)
	_, notConnected := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case isMissing(err):
		return errors.New("pgcast is not installed in this database: run `pgcast migrate`")
	case database.SQLState(err) == "42501" && !notConnected:
		return errors.New("the realtime schema lacks its grants, as after a restore without privileges: run `pgcast migrate`")
	case err != nil:
		return fmt.Errorf("connect to the database: %w", err)
	case version < latest:
		return fmt.Errorf("the realtime schema is at version %d and this pgcast needs %d: run `pgcast migrate`", version, latest)
	case version > latest:
		return fmt.Errorf("the realtime schema is at version %d and this pgcast serves %d: use a newer pgcast", version, latest)
	}

	var problem *string
	err = pool.QueryRow(ctx, "select realtime._install_problem($1)", build()).Scan(&problem)
	switch {
	case isMissing(err):
		return errors.New("the realtime schema cannot be served, since it lacks functions of this build of pgcast: run `pgcast migrate`")
	case database.SQLState(err) == "42501":
		return fmt.Errorf("role %[1]s may not run a node: run `pgcast migrate` if the database was restored without privileges, "+
			"or have an administrator run: grant pgcast_bridge to %[1]s;", user)
	case err != nil:
		return fmt.Errorf("check the realtime schema: %w", err)
	case problem != nil:
		return fmt.Errorf("the realtime schema cannot be served, since %s: run `pgcast migrate`", *problem)
	}
	return nil
}

// isMissing reports whether a schema or a function does not exist.
func isMissing(err error) bool {
	return database.SQLState(err) == "3F000" || database.SQLState(err) == "42883"
}
