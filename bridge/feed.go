package bridge

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge/cursor"
)

const (
	// A page holds only payloads of up to 2 KiB; larger ones are loaded a few at a time.
	pageRows        = 1000
	livePageRows    = 4 * pageRows // Only one reader a node holds such a page.
	payloadsPerLoad = 16
	// Postgres prints 1e100000 in full, so small payloads can still be more than a page may carry.
	pageBytes = 16 << 20
	// queryTimeout also ends the wait on a connection that was swallowed without being closed.
	queryTimeout = 10 * time.Second

	feedColumns = "seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, payload, binary_payload"
)

// ErrGap means that rows after a cursor have expired, or that history was rewound.
var ErrGap = errors.New("some messages can no longer be read")

var payloadTooLarge = []byte(`{"error":"payload_too_large"}`)

// Feed reads the stored rows. It holds no session state, so a pooler may swap backends under it.
type Feed struct {
	pool     *pgxpool.Pool
	pageRows int

	mu     sync.Mutex
	server string
	floor  int64
}

// NewFeed returns a feed that queries through pool.
func NewFeed(pool *pgxpool.Pool) *Feed { return &Feed{pool: pool, pageRows: pageRows} }

// Mark describes the rows that are committed now.
func (f *Feed) Mark(ctx context.Context) (cursor.Mark, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	f.mu.Lock()
	defer f.mu.Unlock()

	var (
		mark     cursor.Mark
		snapshot string
		assigned int64
		at       time.Time
		floor    *int64
	)
	err := f.pool.QueryRow(ctx, "select * from realtime.take_mark($1)", f.server).
		Scan(&snapshot, &assigned, &mark.Seq, &at, &mark.Removals, &f.server, &floor)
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
	var name *string
	var private bool
	if topic != nil {
		name, private = &topic.Name, topic.Private
	}

	// A page that is too heavy might never arrive in time, so it is broken off and asked for again, shorter.
	query, breakOff := context.WithCancel(ctx)
	defer breakOff()
	fewerRows := 0
	var batch pgx.Batch
	batch.Queue("select "+feedColumns+" from realtime.read_page($1, $2, $3, $4, $5, $6, $7::text::int8multirange, $8, $9, $10, $11)",
		from.Seq, w.LateFirst, w.LateEnd, w.LateAfter, w.To.Seq, w.To.Floor, w.To.Running.String(), name, private, maxRows, tables,
	).Query(func(rows pgx.Rows) error {
		var full bool
		if page.Messages, full = scanMessages(rows, w); full && len(page.Messages) < maxRows {
			fewerRows = len(page.Messages)
			breakOff()
		}
		return rows.Err()
	})
	// After the page, so that it also notices rows removed while the page was read.
	queueCheck(&batch, w)
	if err := f.send(query, &batch); fewerRows > 0 {
		return f.read(ctx, from, to, topic, tables, fewerRows)
	} else if err != nil {
		return Page{}, fmt.Errorf("read a page: %w", err)
	}
	if n := len(page.Messages); n == maxRows {
		page.Next, page.Last = page.Messages[n-1].Cursor(), false
	}
	return page, nil
}

// Check returns [ErrGap] unless every row between the cursor and the mark can be read.
func (f *Feed) Check(ctx context.Context, from cursor.Cursor, to cursor.Mark) error {
	var batch pgx.Batch
	queueCheck(&batch, cursor.At(from.Mark).Until(to))
	return f.send(ctx, &batch)
}

func queueCheck(batch *pgx.Batch, w *cursor.Window) {
	from := w.From
	batch.Queue("select realtime.cursor_holds($1, $2, $3, $4, $5)",
		from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, w.OldestLateXid(),
	).QueryRow(func(row pgx.Row) error {
		var holds bool
		if err := row.Scan(&holds); err != nil || holds {
			return err
		}
		return ErrGap
	})
}

func (f *Feed) send(ctx context.Context, batch *pgx.Batch) error {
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

func (f *Feed) loadPayloads(ctx context.Context, messages []*Message) error {
	var batch pgx.Batch
	for _, m := range messages {
		if m.Payload != nil {
			continue
		}
		batch.Queue("select * from realtime.read_payload($1, $2)", m.seq, m.Time).QueryRow(func(row pgx.Row) error {
			var text, raw []byte
			var found bool
			if err := row.Scan(&text, &raw, &found); err != nil {
				return err
			}
			if !found {
				return ErrGap
			}
			m.setPayload(text, raw)
			return nil
		})
		if batch.Len() == payloadsPerLoad {
			break
		}
	}
	return f.send(ctx, &batch)
}

func (m *Message) setPayload(text, raw []byte) {
	switch {
	case raw != nil:
		m.Payload, m.Binary = raw, true
	case text == nil || len(text) > MaxPayloadBytes+100: // The margin is for the id that send adds.
		m.Payload = payloadTooLarge
	default:
		m.Payload = validText(text)
	}
}

// validText mends what a SQL_ASCII database lets through: browsers close a socket that carries it.
func validText(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return bytes.ToValidUTF8(text, []byte("\uFFFD"))
}

// scanMessages reads feedColumns in Postgres's binary format, which is several
// times cheaper than Scan. pgx asks for jsonb as text. It stops, full, at pageBytes.
func scanMessages(rows pgx.Rows, w *cursor.Window) (messages []*Message, full bool) {
	const postgresEpochMicros = 946_684_800_000_000
	number := func(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }
	size := 0
	for size < pageBytes && rows.Next() {
		column := rows.RawValues()
		m := &Message{
			seq:        number(column[0]),
			xid:        number(column[1]),
			Time:       time.UnixMicro(number(column[2]) + postgresEpochMicros),
			signal:     string(column[3]),
			Topic:      Topic{Name: string(column[4]), Private: column[5][0] != 0},
			Event:      string(validText(column[6])),
			FromClient: column[8] != nil,
			Sender:     string(column[8]),
			window:     w,
		}
		if column[7] != nil {
			m.ID = uuid.UUID(column[7]).String()
		}
		if column[9] != nil {
			m.Origin = number(column[9])
		}
		if column[10] != nil || column[11] != nil {
			m.setPayload(bytes.Clone(column[10]), bytes.Clone(column[11]))
		}
		messages = append(messages, m)
		size += len(column[10])
	}
	return messages, size >= pageBytes
}
