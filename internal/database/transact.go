package database

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Transact runs statements as a read committed transaction of one round trip, so that a node that
// freezes holds no lock. Statements that take locks must have small results, because Postgres
// commits only after it has written the results out.
func Transact(ctx context.Context, pool *Pool, timeout time.Duration, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue("begin isolation level read committed")
	queue(&batch)
	batch.Queue("commit")
	return pool.Send(ctx, &batch)
}

// TransactRow is [Transact] for one query, which runs when its row is scanned.
func TransactRow(ctx context.Context, pool *Pool, timeout time.Duration, sql string, args ...any) pgx.Row {
	return RowFunc(func(dest ...any) error {
		return Transact(ctx, pool, timeout, func(batch *pgx.Batch) {
			batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
		})
	})
}
