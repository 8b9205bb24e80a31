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
	// upkeepPause lets senders that waited for one step go ahead of the next.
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
		var mine bool
		var step, waitsFor string
		// A step needs read committed, to see the last rows of a partition that it has locked.
		err := database.TransactRow(ctx, pool, upkeepTimeout,
			"select mine, coalesce(step, ''), coalesce(waits_for, '') from realtime._upkeep_step(false)").Scan(&mine, &step, &waitsFor)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			log.Warn("upkeep failed, and will try again", "error", err)
		case !mine:
			log.Debug("another node is at upkeep")
			pause = upkeepTakeover
		case step != "":
			log.Info("upkeep", "step", step)
			pause = upkeepPause
		case waitsFor != "":
			// The SQL warns of a wait that lasts.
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
