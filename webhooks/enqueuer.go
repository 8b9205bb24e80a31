package webhooks

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	// One message may be huge or match thousands of webhooks, so pages are sized by how long they take.
	firstPageRows = 100
	maxPageRows   = 2000
	pageTime      = 250 * time.Millisecond
	// A page of one row cannot shrink, and so gets all the time it needs.
	singleRowTimeout = 10 * time.Minute

	// The pause after a pass bounds the cost of a steady stream, and lets its pages grow.
	enqueuePause = 15 * time.Millisecond
	// contendedPause follows a page that another node was already enqueueing.
	contendedPause = 100 * time.Millisecond
	// While there is no webhook, the enqueuer only looks for one, and seldom moves the cursor.
	noWebhookPause   = 100 * time.Millisecond
	noWebhookAdvance = 2 * time.Second
	// enqueueInterval covers changes that the tail did not announce.
	enqueueInterval = 5 * time.Second
)

const enqueuePage = `select queued, page_full from realtime._enqueue_webhooks(node => @node, known_version => @known_version,
	start_text => @start_text, end_text => @end_text, from_seq => @from_seq,
	late_first => @late_first, late_end => @late_end, late_after => @late_after,
	to_seq => @to_seq, to_at => @to_at, to_floor => @to_floor, to_running => @to_running::pg_catalog.text::pg_catalog.int8multirange,
	is_partial => @is_partial, max_rows => @max_rows)`

// cursors needs no key, since only nodes can write the cursor.
var cursors = cursor.NewCodec(nil)

// enqueuer turns messages into deliveries. It reads its cursor anew for every
// page, so it follows the data through a failover or a restore.
type enqueuer struct {
	pool    *database.Pool
	feed    *feed.Feed
	node    uuid.UUID
	changes wait.Wakeup
	queued  wait.Wakeup
	log     *slog.Logger

	pageRows int
	advanced time.Time
}

// savedCursor is a row of realtime._webhook_cursor.
type savedCursor struct {
	Version                    int64
	HeldElsewhereMs            int64
	AnyWebhook, MissedMessages bool
	WindowStart, WindowEnd     *string
	LastSeq, LastXid           *int64
	LastAt                     *time.Time
}

func (s savedCursor) position() (cursor.Cursor, error) {
	if s.WindowEnd == nil {
		return cursor.Cursor{}, nil
	}
	end, err := cursors.Decode(*s.WindowEnd)
	if err != nil || s.WindowStart == nil {
		return end, err
	}
	start, err := cursors.Decode(*s.WindowStart)
	return start.Until(end.Snapshot).After(*s.LastSeq, *s.LastXid, s.LastAt.UnixMicro()), err
}

func (e *enqueuer) run(ctx context.Context) {
	trouble := wait.Trouble{Log: e.log, Message: "cannot enqueue webhooks; retrying"}
	// A stopping node finishes its page. A cancelled one might still commit after the release, and take the lease again.
	finishing, cancel := wait.Outlast(ctx, stopGrace)
	defer cancel()
	for interval := enqueueInterval; ctx.Err() == nil; {
		pause, caughtUp, err := e.pass(finishing, ctx)
		if !trouble.Check(ctx, err) && wait.Sleep(ctx, pause) && caughtUp {
			interval = e.awaitChange(ctx, interval)
		}
	}
	_, _ = e.pool.Exec(finishing, "select realtime._release_webhook_cursor($1)", e.node) // If this fails, the lease runs out.
}

// awaitChange returns how long to wait the next time, which is longer if nothing has changed.
func (e *enqueuer) awaitChange(ctx context.Context, interval time.Duration) time.Duration {
	select {
	case <-e.changes:
		return enqueueInterval
	case <-time.After(interval):
	case <-ctx.Done():
	}
	return quietInterval
}

// pass enqueues everything up to a new snapshot, if it is this node's turn. It starts no further page once running has ended.
func (e *enqueuer) pass(ctx, running context.Context) (pause time.Duration, caughtUp bool, err error) {
	saved, err := e.load(ctx)
	switch {
	case err != nil:
		return 0, false, err
	case saved.HeldElsewhereMs > 0:
		// The wait is shorter than the lease, since its holder may give it up early.
		return min(time.Duration(saved.HeldElsewhereMs)*time.Millisecond, time.Second), false, nil
	case !saved.AnyWebhook && time.Since(e.advanced) < noWebhookAdvance:
		return noWebhookPause, true, nil
	case saved.AnyWebhook && saved.MissedMessages:
		e.log.Warn("messages expired while webhooks were off, and are not sent")
	}
	snapshot, err := e.feed.Snapshot(ctx)
	if err != nil {
		return 0, false, err
	}
	for {
		from, err := saved.position()
		if err != nil {
			return 0, false, fmt.Errorf("read the webhooks' cursor: %w", err)
		}
		window := from.Until(snapshot)
		// After a full page the snapshot has yet to be recorded, even if no row is left.
		if window.Empty() && saved.WindowStart == nil {
			return 0, true, nil
		}
		full, err := e.enqueue(ctx, saved.Version, window)
		if err != nil || full == nil {
			return contendedPause, false, err
		}
		if !*full && !window.Partial {
			return enqueuePause, true, nil
		}
		// If another node has moved the cursor meanwhile, it may be past this snapshot, so the pass starts again.
		version := saved.Version + 1
		if saved, err = e.load(ctx); err != nil || saved.Version != version || running.Err() != nil {
			return 0, false, err
		}
	}
}

func (e *enqueuer) load(ctx context.Context) (savedCursor, error) {
	ctx, cancel := context.WithTimeout(ctx, database.QueryTimeout)
	defer cancel()
	rows, err := database.Collect[savedCursor](ctx, e.pool, "select * from realtime._webhook_cursor($1)", e.node)
	if err != nil {
		return savedCursor{}, err
	}
	return rows[0], nil // A function with OUT parameters gives one row.
}

// enqueue copies a page of the window, and tells whether it was full; nil means that another node was first.
func (e *enqueuer) enqueue(ctx context.Context, version int64, w *cursor.Window) (full *bool, err error) {
	began, timeout := time.Now(), database.QueryTimeout
	if e.pageRows == 1 {
		timeout = singleRowTimeout
	}
	var queued *int64
	err = database.TransactRow(ctx, e.pool, timeout, enqueuePage, pgx.StrictNamedArgs{
		"node": e.node, "known_version": version, "start_text": cursors.Encode(w.From), "end_text": cursors.Encode(cursor.At(w.To)),
		"from_seq": w.From.Seq, "late_first": w.LateFirst, "late_end": w.LateEnd, "late_after": w.LateAfter,
		"to_seq": w.To.Seq, "to_at": time.UnixMicro(w.To.Time), "to_floor": w.To.Floor, "to_running": w.To.Running.String(),
		"is_partial": w.Partial, "max_rows": e.pageRows,
	}).Scan(&queued, &full)
	e.advanced = time.Now()
	switch took := time.Since(began); {
	case err != nil:
		e.pageRows = max(e.pageRows/16, 1)
		return nil, err
	case took > 2*pageTime:
		e.pageRows = max(int(time.Duration(e.pageRows)*pageTime/took), 1)
	case took < pageTime && full != nil && *full:
		e.pageRows = min(2*e.pageRows, maxPageRows)
	}
	if queued != nil && *queued > 0 {
		e.queued.Notify()
	}
	return full, nil
}
