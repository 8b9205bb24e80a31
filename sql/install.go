package sql

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"pgcast/migrations"
)

// Install installs or upgrades the schema. An empty owner means the present
// one, or else the connecting role. It returns the server's warnings, which say
// what is left for an administrator to do.
func Install(ctx context.Context, config *pgx.ConnConfig, owner string) ([]*pgconn.Notice, error) {
	var warnings []*pgconn.Notice
	db := open(config, &warnings)
	defer db.Close()

	// A transaction of its own holds the lock: a pooler would lose a session's.
	lock, err := db.BeginTx(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	defer lock.Rollback() //nolint:errcheck // Closing the connection releases the lock too.
	if _, err := lock.ExecContext(ctx, "set local idle_in_transaction_session_timeout = 0;"+lockInstall); err != nil {
		return nil, fmt.Errorf("wait for other installs: %w", err)
	}

	if _, err := db.ExecContext(ctx, settings(owner)+preparation()); err != nil {
		return nil, err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, migrations.Files,
		goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return nil, fmt.Errorf("load the migrations: %w", err)
	}
	if _, err := provider.Up(ctx); err != nil {
		return nil, fmt.Errorf("migrate: %w", err)
	}
	if _, err := db.ExecContext(ctx, settings(owner)+definitions()); err != nil {
		return nil, fmt.Errorf("define the functions: %w", err)
	}
	return warnings, nil
}

// Adopt runs [AdoptScript]. It is one transaction, so the application's triggers always find a
// realtime schema. Besides warnings, it returns a note of what was carried over.
func Adopt(ctx context.Context, config *pgx.ConnConfig, owner string) ([]*pgconn.Notice, error) {
	var notices []*pgconn.Notice
	db := open(config, &notices)
	defer db.Close()
	if _, err := db.ExecContext(ctx, AdoptScript(owner)); err != nil {
		return nil, err
	}
	return notices, nil
}

// open collects the notices that are meant for the operator.
func open(config *pgx.ConnConfig, notices *[]*pgconn.Notice) *sql.DB {
	config = config.Copy()
	config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" || notice.SeverityUnlocalized == "INFO" {
			*notices = append(*notices, notice)
		}
	}
	return stdlib.OpenDB(*config)
}
