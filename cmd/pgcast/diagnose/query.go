package diagnose

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgcast/internal/database"
)

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// pinPath keeps a function or operator that another role has put on the login's search path from standing in
// for a built-in one. It lasts for the transaction, as it must behind a pooler.
const pinPath = "select pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)"

// QueryRow runs a query with the search path pinned.
func (d *doctor) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return database.RowFunc(func(dest ...any) error {
		var batch pgx.Batch
		batch.Queue(pinPath)
		batch.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
		return d.pool.Send(ctx, &batch)
	})
}

// each collects what check finds in the rows of a query, which runs with the search path pinned.
func each[Row any](ctx context.Context, d *doctor, query string, check func(Row) []Finding) (findings []Finding, err error) {
	var rows []Row
	var batch pgx.Batch
	batch.Queue(pinPath)
	batch.Queue(query).Query(func(result pgx.Rows) (err error) {
		rows, err = pgx.CollectRows(result, pgx.RowToStructByPos[Row])
		return err
	})
	err = d.pool.Send(ctx, &batch)
	for _, row := range rows {
		findings = append(findings, check(row)...)
	}
	return findings, err
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
