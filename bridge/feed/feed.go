// Package feed reads pages of stored messages, between a cursor and a snapshot.
package feed

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/internal/database"
	"pgcast/internal/fair"
)

const (
	// PageRows is the usual length of a page. Its rows carry only payloads of up to 2 KiB; [Feed.Each] loads the others.
	PageRows = 1000

	pageQuery = "select " + feedColumns + ` from realtime._read_page(
		after_seq => $1, late_first => $2, late_end => $3, late_after => $4,
		to_seq => $5, to_floor => $6, to_running => $7::pg_catalog.text::pg_catalog.int8multirange,
		only_topic => $8, only_private => $9, only_tables => $10, max_rows => $11)`
	checkQuery = `select realtime._cursor_is_valid(
		at_seq => $1, at_time => $2, floor => $3, known_removals => $4, oldest_late_xid => $5)`
)

// Feed reads the stored rows. It holds no session state, so a pooler may swap backends under it.
type Feed struct {
	pool     *database.Pool
	pageRows int
	// readCommitted is true while that is known to be the server's default isolation.
	readCommitted atomic.Bool
	reviews       *rate.Limiter

	mu sync.Mutex
	// server identifies the server of the last snapshot, and floor is the [cursor.Visibility.Floor] that was found there.
	server string
	floor  int64
	// wasGapless is true if the last poll found a row for every number that had been taken since its cursor.
	wasGapless bool
}

// New returns a feed that queries through pool, and reads up to pageRows rows at a time.
func New(pool *database.Pool, pageRows int) *Feed {
	return &Feed{pool: pool, pageRows: pageRows, reviews: rate.NewLimiter(reviewsPerSecond, reviewsPerSecond)}
}

// Snapshot describes the rows that are committed now.
func (f *Feed) Snapshot(ctx context.Context) (cursor.Snapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()

	var (
		snapshot cursor.Snapshot
		text     string
		assigned int64
		at       time.Time
		floor    *int64
		level    string
		batch    pgx.Batch
	)
	batch.Queue("select *, pg_catalog.current_setting('default_transaction_isolation') from realtime._take_snapshot($1)", f.server).
		QueryRow(func(row pgx.Row) error {
			return row.Scan(&text, &assigned, &snapshot.Seq, &at, &snapshot.Removals, &f.server, &floor, &level)
		})
	err := f.send(ctx, &batch)
	f.readCommitted.Store(level == "read committed")
	if err != nil {
		f.server = "" // The server that answers next may have been restored from a backup.
		return snapshot, fmt.Errorf("take a snapshot: %w", err)
	}
	if floor != nil {
		f.floor = *floor
	}
	snapshot.Time, snapshot.Floor = at.UnixMicro(), f.floor
	snapshot.Running, err = cursor.Running(text, assigned)
	return snapshot, err
}

// Page is some of the rows between a cursor and a snapshot.
type Page struct {
	// Messages may lack their payloads until they go through [Feed.Each].
	Messages []*bridge.Message
	Next     cursor.Cursor
	// Last is true if Next is the snapshot.
	Last bool
	// Quiet is true if [Feed.Poll] saw that no sender had begun a newer message.
	Quiet bool
}

// Selection narrows a read. The zero value selects a full page of every row.
type Selection struct {
	// Topic selects the messages of one topic.
	Topic *bridge.Topic
	// Tables, unless nil, selects the captured rows of some tables, where "" stands for all.
	Tables []string
	// MaxRows, unless 0, makes the page shorter than the feed's own length.
	MaxRows int
}

// ReadCaptured is [Feed.Read] for the captured rows of some tables. Each has its table as its topic.
func (f *Feed) ReadCaptured(ctx context.Context, from cursor.Cursor, to cursor.Snapshot, tables []string) (Page, error) {
	return f.Read(ctx, from, to, Selection{Tables: append([]string{}, tables...)})
}

// Read returns the next page on the way to a snapshot, which must have been taken after the cursor was made.
func (f *Feed) Read(ctx context.Context, from cursor.Cursor, to cursor.Snapshot, only Selection) (Page, error) {
	only.MaxRows = min(cmp.Or(only.MaxRows, f.pageRows), f.pageRows)
	w := from.Until(to)
	page := Page{Next: cursor.At(w.To), Last: !w.Partial}
	if w.Empty() {
		return page, nil
	}
	var batch pgx.Batch
	queuePage(&batch, w, only)
	// The check comes after the page, so that it also notices rows removed while the page was read.
	queueCheck(&batch, w)
	// A failover may have lost the snapshot, and given its numbers to new rows.
	queueCheck(&batch, cursor.At(to).Until(to))
	messages, cutShort, err := f.sendForPage(ctx, &batch, w, only.MaxRows, nil)
	if cutShort {
		only.MaxRows = len(messages)
		return f.Read(ctx, from, to, only)
	} else if err != nil {
		return Page{}, fmt.Errorf("read a page: %w", err)
	}
	page.Messages = messages
	if n := len(page.Messages); n == only.MaxRows {
		page.Next, page.Last = page.Messages[n-1].Cursor(), false
	}
	return page, nil
}

func queuePage(batch *pgx.Batch, w *cursor.Window, only Selection) {
	var name *string
	var private bool
	if only.Topic != nil {
		name, private = &only.Topic.Name, only.Topic.Private
	}
	batch.Queue(pageQuery,
		w.From.Seq, w.LateFirst, w.LateEnd, w.LateAfter, w.To.Seq, w.To.Floor, w.To.Running.String(), name, private, only.Tables, only.MaxRows)
}

// sendForPage sends a batch whose first query returns a page. A page with too many bytes
// might never arrive in time, so it is cut short, and the rest of the batch is cancelled.
// scanEnd reads the row after the messages, if there is one.
func (f *Feed) sendForPage(ctx context.Context, batch *pgx.Batch, w *cursor.Window, maxRows int,
	scanEnd func(pgx.Rows),
) (messages []*bridge.Message, cutShort bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batch.QueuedQueries[0].Query(func(rows pgx.Rows) error {
		var full bool
		messages, full = scanMessages(rows, w, scanEnd)
		if cutShort = full && len(messages) < maxRows; cutShort {
			cancel()
		}
		return rows.Err()
	})
	if err := f.send(ctx, batch); err != nil && !cutShort {
		return nil, false, err
	}
	return messages, cutShort, nil
}

func queueCheck(batch *pgx.Batch, w *cursor.Window) {
	from := w.From
	batch.Queue(checkQuery,
		from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, w.OldestLateXid(),
	).QueryRow(func(row pgx.Row) error {
		var valid bool
		if err := row.Scan(&valid); err != nil || valid {
			return err
		}
		return bridge.ErrGap
	})
}

// send runs a batch as read committed. At a stricter level a check would share the snapshot
// of the page before it, and serializable reads would make Postgres abort senders.
func (f *Feed) send(ctx context.Context, batch *pgx.Batch) error {
	return fair.InTurn(ctx, func() error { return f.sendNow(ctx, batch) })
}

func (f *Feed) sendNow(ctx context.Context, batch *pgx.Batch) error {
	if !f.readCommitted.Load() {
		return database.Transact(ctx, f.pool, database.QueryTimeout, func(whole *pgx.Batch) {
			whole.QueuedQueries = append(whole.QueuedQueries, batch.QueuedQueries...)
		})
	}
	ctx, cancel := context.WithTimeout(ctx, database.QueryTimeout)
	defer cancel()
	return f.pool.Send(ctx, batch)
}
