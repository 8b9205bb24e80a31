package bridge

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	upkeepInterval = time.Minute
	// upkeepPause lets senders that waited for one step go ahead of the next.
	upkeepPause   = 100 * time.Millisecond
	upkeepTimeout = time.Minute
)

// runUpkeep keeps partitions ahead of the clock and removes what has expired.
// Every node runs it; a lock in realtime.upkeep lets one at a time through.
func runUpkeep(ctx context.Context, pool *pgxpool.Pool, log *slog.Logger) error {
	for {
		pause := upkeepInterval
		step, err := upkeepStep(ctx, pool)
		switch {
		case ctx.Err() != nil:
		case SQLState(err) == "55P03":
			log.Debug("upkeep gave way to a lock, and will try again")
		case err != nil:
			log.Warn("upkeep failed, and will try again", "error", err)
		case step != nil:
			log.Info("upkeep", "step", *step)
			pause = upkeepPause
		}
		if !Sleep(ctx, pause) {
			return nil
		}
	}
}

func upkeepStep(ctx context.Context, pool *pgxpool.Pool) (step *string, err error) {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	// One round trip, so that no lock is held while the network is slow. Read
	// committed, so that it sees the last rows of a partition that it has locked.
	var batch pgx.Batch
	batch.Queue("begin isolation level read committed")
	batch.Queue("select realtime.upkeep()").QueryRow(func(row pgx.Row) error { return row.Scan(&step) })
	batch.Queue("commit")
	err = pool.SendBatch(ctx, &batch).Close()
	return step, err
}
