package store

import (
	"context"
	"log/slog"
	"time"

	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	upkeepInterval = time.Minute
	// upkeepPause comes between two steps, so that senders who waited for the first one's lock can finish.
	upkeepPause = 100 * time.Millisecond
	// upkeepTakeover is how soon a node that found another at work looks again, in case that one has died.
	upkeepTakeover = time.Second
	// standbyRecheck is short, since what a standby reports is soon out of date.
	standbyRecheck = 2 * time.Second
	upkeepTimeout  = time.Minute
)

// RunUpkeep keeps partitions ahead of the clock and removes what has expired.
// Every node runs it; a lock lets one at a time through.
func RunUpkeep(ctx context.Context, pool *database.Pool, log *slog.Logger) {
	for {
		pause := upkeepInterval
		var locked bool
		var step, waitsFor string
		// A step needs read committed, to see the last rows of a partition that it has locked.
		err := database.TransactRow(ctx, pool, upkeepTimeout,
			"select mine, coalesce(step, ''), coalesce(waits_for, '') from realtime._upkeep_step(false)").Scan(&locked, &step, &waitsFor)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			log.Warn("upkeep failed, and will try again", "error", err)
		case !locked:
			log.Debug("another node is at upkeep")
			pause = upkeepTakeover
		case step != "":
			log.Info("upkeep", "step", step)
			pause = upkeepPause
		case waitsFor != "":
			// The SQL function raises a warning itself if the wait goes on for long.
			log.Debug("upkeep has to wait, and will try again", "for", waitsFor)
			if waitsFor == "standby" {
				pause = standbyRecheck
			}
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}
