package bridge

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Transact runs statements as a read committed transaction of one round trip, so that a node that
// freezes holds no lock. Those that lock must have small results: Postgres commits only once it has written them out.
func Transact(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue("begin isolation level read committed")
	queue(&batch)
	batch.Queue("commit")
	return pool.SendBatch(ctx, &batch).Close()
}
