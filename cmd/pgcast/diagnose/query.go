package diagnose

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// each collects what judge finds in the rows of a query.
func each[Row any](ctx context.Context, d *doctor, query string, judge func(Row) []Finding) (findings []Finding, count int, err error) {
	result, _ := d.pool.Query(ctx, query)
	rows, err := pgx.CollectRows(result, pgx.RowToStructByPos[Row])
	for _, row := range rows {
		findings = append(findings, judge(row)...)
	}
	return findings, len(rows), err
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
