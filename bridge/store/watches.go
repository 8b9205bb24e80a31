package store

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	// reviewInterval is how long subscribers may go without knowing that a table or its triggers were dropped or altered.
	reviewInterval = 10 * time.Second
	// reviewsPerRefresh spaces out the costlier search for trigger functions that an ALTER TABLE has made slow.
	reviewsPerRefresh = 6
	reviewTimeout     = time.Minute
)

// RunWatchReviews compares the watched and captured tables with their record, so that subscribers
// are told to reload after what no trigger reports. Every node runs it.
func RunWatchReviews(ctx context.Context, pool *database.Pool, log *slog.Logger) {
	for review := 1; wait.Sleep(ctx, reviewInterval); review++ {
		err := database.Transact(ctx, pool, reviewTimeout, func(batch *pgx.Batch) {
			batch.Queue("select realtime._review_watches(), case when $1 then realtime._refresh_triggers() end", review%reviewsPerRefresh == 0)
		})
		if err != nil && ctx.Err() == nil {
			log.Warn("the watched tables could not be reviewed, and will be again", "error", err)
		}
	}
}
