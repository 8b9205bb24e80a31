package diagnose

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/bridge/feed"
	"pgcast/internal/database"
)

var connectionFixes = map[string]string{
	"28P01": "Correct the role or password in DATABASE_URL. Special characters must be percent-encoded.",
	"28000": "Correct the role or sslmode in DATABASE_URL, or let this machine in through pg_hba.conf.",
	"3D000": "Correct the database's name in DATABASE_URL.",
	"42501": "As the database's owner, grant CONNECT on it to the role in DATABASE_URL.",
	"42704": "Correct that parameter in DATABASE_URL, or take it out. Postgres has no such setting.",

	database.TooManyConnections: "Close idle connections, or raise max_connections or the connection limit of the role or database.",
}

// ConnectionFailure says why DATABASE_URL gave no connection.
func ConnectionFailure(err error) Finding {
	// pgx lists every attempt on a line of its own, with TLS and then without. An answer from Postgres says it all.
	cause := strings.Join(slices.Compact(strings.Split(err.Error(), "\n\t")), " ")
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		cause = "Postgres refuses the connection: " + answer.Message
	}
	return failure("%s", cause).fix("%s", cmp.Or(connectionFixes[database.SQLState(err)],
		"Check that Postgres is running, and the host, port and sslmode in DATABASE_URL."))
}

func (d *doctor) connection(ctx context.Context) ([]Finding, error) {
	config, err := database.ParseURL("DATABASE_URL", d.DatabaseURL)
	if err != nil {
		return one(refusal(err))
	}
	if d.pool, err = database.NewPool(config, database.PoolOptions{Size: 2}); err != nil {
		return nil, err
	}
	var version, name, role string
	err = d.QueryRow(ctx, "select split_part(current_setting('server_version'), ' ', 1), current_database(), session_user").
		Scan(&version, &name, &role)
	if err != nil {
		return one(ConnectionFailure(err))
	}
	return one(fine("Postgres %s, database %s, role %s.", version, name, role))
}

// refusal splits one of a node's errors, which have the form "problem: fix".
func refusal(err error) Finding {
	problem, fix, _ := strings.Cut(err.Error(), ": ")
	return failure("%s", problem).fix("%s", cmp.Or(fix, "Correct it and try again."))
}

func (d *doctor) primary(ctx context.Context) ([]Finding, error) {
	var standby, readOnly bool
	switch err := d.QueryRow(ctx, "select pg_is_in_recovery(), current_setting('transaction_read_only')::boolean").Scan(&standby, &readOnly); {
	case err != nil:
		return nil, err
	case standby:
		return one(failure("The server is a standby, and pgcast needs the primary.").
			fix("Point DATABASE_URL at the primary, or list both hosts and add target_session_attrs=read-write."))
	case readOnly:
		return one(failure("Transactions are read-only.").
			fix("Turn default_transaction_read_only off for this role and database. A managed Postgres may turn it on when its disk is full."))
	}
	return one(fine("The server accepts writes."))
}

func (d *doctor) pooler(ctx context.Context) ([]Finding, error) {
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	keepsSession, err := database.KeepsSession(ctx, conn.Conn, d.pool)
	if err != nil {
		return nil, err
	}
	if d.pooled = !keepsSession; d.pooled {
		return one(fine("DATABASE_URL leads to a pooler."))
	}
	return one(fine("DATABASE_URL keeps each connection's session, as LISTEN needs."))
}

// schema makes the checks that a node makes when it starts.
func (d *doctor) schema(ctx context.Context) ([]Finding, error) {
	_, err := feed.CheckInstallation(ctx, d.pool)
	if database.SQLState(err) != "" || ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return one(refusal(err))
	}
	var version int
	if err := d.QueryRow(ctx, "select realtime.schema_version()").Scan(&version); err != nil {
		return nil, err
	}
	return one(fine("The realtime schema is at version %d, which this pgcast serves.", version))
}
