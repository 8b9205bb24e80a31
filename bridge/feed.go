package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge/cursor"
)

const (
	// A page holds only payloads of up to 2 KiB; larger ones are loaded a few at a time.
	pageRows        = 1000
	livePageRows    = 4 * pageRows // Only one reader a node holds such a page.
	readOnRows      = 256
	payloadsPerLoad = 128
	bytesPerLoad    = 1 << 20
	// queryTimeout also ends the wait on a connection that was swallowed without being closed.
	queryTimeout = 10 * time.Second

	readOnQuery = "select " + feedColumns + ", deliverable from realtime._poll($1, $2, $3, $4, $5, $6::text::int8multirange, $7)"
	pageQuery   = "select " + feedColumns + " from realtime._read_page($1, $2, $3, $4, $5, $6, $7::text::int8multirange, $8, $9, $10, $11)"
	checkQuery  = "select realtime._cursor_is_valid($1, $2, $3, $4, $5)"
)

// preparePoll saves the planning, which is a quarter of a poll.
func preparePoll(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Prepare(ctx, readOnQuery, readOnQuery)
	return err
}

// rehearseResume has a new backend compile and plan a page before a client waits for one.
func rehearseResume(ctx context.Context, conn *pgx.Conn) error {
	for _, query := range []string{pageQuery, checkQuery} {
		if _, err := conn.Prepare(ctx, query, query); err != nil {
			return err
		}
	}
	var batch pgx.Batch
	queuePage(&batch, cursor.At(cursor.Mark{}).Until(cursor.Mark{Seq: 1}), &Topic{}, nil, 1)
	return conn.SendBatch(ctx, &batch).Close()
}

// ErrGap means that rows after a cursor have expired, or that history was rewound.
var ErrGap = errors.New("some messages can no longer be read")

// Feed reads the stored rows. It holds no session state, so a pooler may swap backends under it.
type Feed struct {
	pool     *pgxpool.Pool
	pageRows int
	// readCommitted is true while that is known to be the server's default isolation.
	readCommitted atomic.Bool

	mu     sync.Mutex
	server string
	floor  int64
}

// NewFeed returns a feed that queries through pool.
func NewFeed(pool *pgxpool.Pool) *Feed { return &Feed{pool: pool, pageRows: pageRows} }

// Mark describes the rows that are committed now.
func (f *Feed) Mark(ctx context.Context) (cursor.Mark, error) {
	f.mu.Lock()
	defer f.mu.Unlock()

	var (
		mark     cursor.Mark
		snapshot string
		assigned int64
		at       time.Time
		floor    *int64
		level    string
		batch    pgx.Batch
	)
	batch.Queue("select *, current_setting('default_transaction_isolation') from realtime._take_snapshot($1)", f.server).
		QueryRow(func(row pgx.Row) error {
			return row.Scan(&snapshot, &assigned, &mark.Seq, &at, &mark.Removals, &f.server, &floor, &level)
		})
	err := f.send(ctx, &batch)
	f.readCommitted.Store(level == "read committed")
	if err != nil {
		f.server = "" // Whatever answers next may have been restored.
		return mark, fmt.Errorf("take a mark: %w", err)
	}
	if floor != nil {
		f.floor = *floor
	}
	mark.Time, mark.Floor = at.UnixMicro(), f.floor
	mark.Running, err = cursor.Running(snapshot, assigned)
	return mark, err
}

// ReadOn is Mark and Read in one round trip, for the usual case. It returns a last page, or
// an empty one that leaves the way to those two: when there are many rows, or anything is amiss.
func (f *Feed) ReadOn(ctx context.Context, from cursor.Cursor) (Page, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	declined := Page{Next: from}
	if f.server == "" || from.Floor != f.floor || !from.AtMark() {
		return declined, nil
	}
	limit := min(f.pageRows, readOnRows)
	w := new(cursor.Window)
	var batch pgx.Batch
	batch.Queue(readOnQuery, f.server, from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, from.Running.String(), limit)
	rows, cutShort, err := f.sendForPage(ctx, &batch, w, limit)
	if err != nil {
		f.server = ""
		return declined, fmt.Errorf("read on: %w", err)
	}
	if cutShort || len(rows) == 0 || len(rows) >= limit {
		return declined, nil
	}

	mark := from.Mark
	if mark.Running, err = cursor.Running(rows[0].Topic.Name, rows[0].xid); err != nil {
		return declined, err
	}
	if last := rows[len(rows)-1]; last.seq > mark.Seq {
		mark.Seq, mark.Time = last.seq, last.Time.UnixMicro()
	}
	*w = *from.Until(mark)
	messages := slices.DeleteFunc(rows[1:], func(m *Message) bool { return m.signal == undeliverable })
	return Page{Messages: messages, Next: cursor.At(mark), Last: true}, nil
}

// Page is some of the rows between a cursor and a mark.
type Page struct {
	// Messages may lack their payloads until they go through [Feed.Each].
	Messages []*Message
	Next     cursor.Cursor
	// Last is true if Next is the mark.
	Last bool
}

// Read returns the next page on the way to a mark that was taken after the
// cursor was made: of one topic, or with a nil topic of everything.
func (f *Feed) Read(ctx context.Context, from cursor.Cursor, to cursor.Mark, topic *Topic) (Page, error) {
	return f.read(ctx, from, to, topic, nil, f.pageRows)
}

// ReadCaptured is Read for the captured rows of some tables, where "" stands for all.
// Each has its table as its topic.
func (f *Feed) ReadCaptured(ctx context.Context, from cursor.Cursor, to cursor.Mark, tables []string) (Page, error) {
	return f.read(ctx, from, to, nil, append([]string{}, tables...), f.pageRows)
}

func (f *Feed) read(ctx context.Context, from cursor.Cursor, to cursor.Mark, topic *Topic, tables []string, maxRows int) (Page, error) {
	w := from.Until(to)
	page := Page{Next: cursor.At(w.To), Last: !w.Partial}
	if w.Empty() {
		return page, nil
	}
	var batch pgx.Batch
	queuePage(&batch, w, topic, tables, maxRows)
	// After the page, so that it also notices rows removed while the page was read.
	queueCheck(&batch, w)
	// A failover may have lost the mark, and given its numbers to new rows.
	queueCheck(&batch, cursor.At(to).Until(to))
	messages, cutShort, err := f.sendForPage(ctx, &batch, w, maxRows)
	if cutShort {
		return f.read(ctx, from, to, topic, tables, len(messages))
	} else if err != nil {
		return Page{}, fmt.Errorf("read a page: %w", err)
	}
	page.Messages = messages
	if n := len(page.Messages); n == maxRows {
		page.Next, page.Last = page.Messages[n-1].Cursor(), false
	}
	return page, nil
}

func queuePage(batch *pgx.Batch, w *cursor.Window, topic *Topic, tables []string, maxRows int) {
	var name *string
	var private bool
	if topic != nil {
		name, private = &topic.Name, topic.Private
	}
	batch.Queue(pageQuery,
		w.From.Seq, w.LateFirst, w.LateEnd, w.LateAfter, w.To.Seq, w.To.Floor, w.To.Running.String(), name, private, maxRows, tables)
}

// sendForPage sends a batch whose first query returns a page. One that is too heavy
// might never arrive in time, so it is cut short, and the rest of the batch with it.
func (f *Feed) sendForPage(ctx context.Context, batch *pgx.Batch, w *cursor.Window, maxRows int) (messages []*Message, cutShort bool, err error) {
	ctx, breakOff := context.WithCancel(ctx)
	defer breakOff()
	batch.QueuedQueries[0].Query(func(rows pgx.Rows) error {
		var full bool
		messages, full = scanMessages(rows, w)
		if cutShort = full && len(messages) < maxRows; cutShort {
			breakOff()
		}
		return rows.Err()
	})
	if err := f.send(ctx, batch); err != nil && !cutShort {
		return nil, false, err
	}
	return messages, cutShort, nil
}

// Check returns [ErrGap] unless every row between the cursor and the mark can be read.
func (f *Feed) Check(ctx context.Context, from cursor.Cursor, to cursor.Mark) error {
	var batch pgx.Batch
	queueCheck(&batch, cursor.At(from.Mark).Until(to))
	return f.send(ctx, &batch)
}

func queueCheck(batch *pgx.Batch, w *cursor.Window) {
	from := w.From
	batch.Queue(checkQuery,
		from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, w.OldestLateXid(),
	).QueryRow(func(row pgx.Row) error {
		var holds bool
		if err := row.Scan(&holds); err != nil || holds {
			return err
		}
		return ErrGap
	})
}

// send runs a batch as read committed. At a stricter level a check would share the snapshot
// of the page before it, and serializable reads would make Postgres abort senders.
func (f *Feed) send(ctx context.Context, batch *pgx.Batch) error {
	if !f.readCommitted.Load() {
		return Transact(ctx, f.pool, queryTimeout, func(whole *pgx.Batch) {
			whole.QueuedQueries = append(whole.QueuedQueries, batch.QueuedQueries...)
		})
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return f.pool.SendBatch(ctx, batch).Close()
}

// Each calls use for the messages in order, loading large payloads just ahead of
// it. It lets go of each message afterwards, so memory does not grow with the page.
func (f *Feed) Each(ctx context.Context, messages []*Message, use func(*Message) error) error {
	for i, m := range messages {
		if m.Payload == nil {
			if err := f.loadPayloads(ctx, messages[i:]); err != nil {
				return fmt.Errorf("load payloads: %w", err)
			}
		}
		if err := use(m); err != nil {
			return err
		}
		messages[i] = nil
	}
	return nil
}

// loadPayloads loads at least the first that is missing.
func (f *Feed) loadPayloads(ctx context.Context, messages []*Message) error {
	var missing []*Message
	var seqs []int64
	var times []time.Time
	for i := 0; i < len(messages) && len(missing) < payloadsPerLoad; i++ {
		if m := messages[i]; m.Payload == nil {
			missing, seqs, times = append(missing, m), append(seqs, m.seq), append(times, m.Time)
		}
	}
	var batch pgx.Batch
	batch.Queue("select * from realtime._read_payloads($1, $2, $3)", seqs, times, bytesPerLoad).Query(func(rows pgx.Rows) error {
		var text, raw []byte
		var found bool
		_, err := pgx.ForEachRow(rows, []any{&text, &raw, &found}, func() error {
			if !found {
				return ErrGap
			}
			missing[0].setPayload(text, raw)
			missing = missing[1:]
			return nil
		})
		return err
	})
	return f.send(ctx, &batch)
}
