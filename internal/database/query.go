package database

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Use calls work with a connection, which it then releases.
func (p *Pool) Use(ctx context.Context, work func(*pgx.Conn) error) error {
	conn, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	return work(conn.Conn)
}

// Exec runs a statement.
func (p *Pool) Exec(ctx context.Context, sql string, args ...any) (tag pgconn.CommandTag, err error) {
	err = p.Use(ctx, func(conn *pgx.Conn) error {
		tag, err = conn.Exec(ctx, sql, args...)
		return err
	})
	return tag, err
}

// Send runs a batch in one round trip. Its queries' callbacks get the results.
func (p *Pool) Send(ctx context.Context, batch *pgx.Batch) error {
	return p.Use(ctx, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, batch).Close() })
}

// RowFunc is a row that is queried when it is scanned.
type RowFunc func(dest ...any) error

func (f RowFunc) Scan(dest ...any) error { return f(dest...) }

// QueryRow returns the first row of a query, which runs when that row is scanned.
func (p *Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return RowFunc(func(dest ...any) error {
		return p.Use(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, sql, args...).Scan(dest...) })
	})
}

// Collect returns all rows of a query, each as a struct with a field for each column, in their order.
func Collect[Row any](ctx context.Context, p *Pool, sql string, args ...any) (all []Row, err error) {
	err = p.Use(ctx, func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, sql, args...)
		all, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
		return err
	})
	return all, err
}
