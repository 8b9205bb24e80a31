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

// Install installs, upgrades or mends the schema. It returns the server's notices, which say
// what was carried over or made again, and what is left for an administrator to do.
func Install(ctx context.Context, config *pgx.ConnConfig, options Options) ([]*pgconn.Notice, error) {
	var notices []*pgconn.Notice
	db := open(config, &notices)
	defer db.Close()

	var err error
	if options.Adopt {
		// One transaction, so that the application's triggers always find a realtime schema.
		_, err = db.ExecContext(ctx, Script(options))
	} else {
		err = installInSteps(ctx, db, options)
	}
	if err != nil {
		return nil, err
	}
	// If an older transaction is still open, a node's upkeep does this later.
	if _, err := db.ExecContext(ctx, settings(options)+becomeOwner+"select realtime._drop_retired()"); err != nil {
		return notices, fmt.Errorf("drop the functions of an earlier version: %w", err)
	}
	return notices, nil
}

// installInSteps commits each migration by itself, so that writers wait only for the definitions.
func installInSteps(ctx context.Context, db *sql.DB, options Options) error {
	// A transaction of its own holds the lock: a pooler would lose a session's.
	lock, err := db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("connect to the database: %w", err)
	}
	defer lock.Rollback() //nolint:errcheck // Closing the connection releases the lock too.
	if _, err := lock.ExecContext(ctx, "set local idle_in_transaction_session_timeout = 0;"+lockInstall); err != nil {
		return fmt.Errorf("wait for other installs: %w", err)
	}

	if _, err := db.ExecContext(ctx, settings(options)+preparation()+repair()); err != nil {
		return err
	}
	var steps []*goose.Migration
	for _, migration := range migrations.All() {
		steps = append(steps, goose.NewGoMigration(migration.Version, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, settings(options)+migration.SQL)
			return err
		}}, nil))
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, nil,
		goose.WithGoMigrations(steps...), goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return fmt.Errorf("load the migrations: %w", err)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	if _, err := db.ExecContext(ctx, settings(options)+locks()+definitions()); err != nil {
		return fmt.Errorf("define the functions: %w", err)
	}
	return nil
}

// open collects the notices that are meant for the operator.
func open(config *pgx.ConnConfig, notices *[]*pgconn.Notice) *sql.DB {
	config = config.Copy()
	config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.RuntimeParams["client_encoding"] = "UTF8" // pgx's simple protocol takes no other.
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" || notice.SeverityUnlocalized == "INFO" {
			*notices = append(*notices, notice)
		}
	}
	return stdlib.OpenDB(*config)
}
