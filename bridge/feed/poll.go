package feed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

const (
	// PollRows bounds the rows that [Feed.Poll] reads.
	PollRows = 256

	pollQuery = "select " + feedColumns + `, deliverable, snapshot, assigned from realtime._poll(
		known_server => $1, at_seq => $2, at_time => $3, floor => $4, known_removals => $5,
		was_running => $6::pg_catalog.text::pg_catalog.int8multirange, max_rows => $7)`
)

// PreparePoll saves a connection the planning of each [Feed.Poll], which is a quarter of its cost.
func PreparePoll(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Prepare(ctx, pollQuery, pollQuery)
	return err
}

// Poll is [Feed.Snapshot] and [Feed.Read] in one round trip, for the usual case of a few new rows.
// If there are many, or the server has changed, or rows were removed, it returns an empty page
// that is not the last. The caller must then use those two methods.
func (f *Feed) Poll(ctx context.Context, from cursor.Cursor) (Page, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	declined := Page{Next: from}
	if f.server == "" || from.Floor != f.floor || !from.AtSnapshot() {
		return declined, nil
	}
	limit := min(f.pageRows, PollRows)
	// The window is known only once the rows have been read, so it is filled in afterwards.
	w := new(cursor.Window)
	snapshot, answered := from.Snapshot, false
	var batch pgx.Batch
	batch.Queue(pollQuery, f.server, from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, from.Running.String(), limit)
	rows, cutShort, err := f.sendForPage(ctx, &batch, w, limit, func(rows pgx.Rows) (err error) {
		if answered = rows.Next(); answered {
			snapshot.Running, err = scanRunning(rows)
		}
		return err
	})
	if err != nil {
		f.server = ""
		return declined, fmt.Errorf("poll: %w", err)
	}
	if !answered || cutShort || len(rows) >= limit {
		return declined, nil
	}

	if n := len(rows); n > 0 && rows[n-1].Seq > snapshot.Seq {
		snapshot.Seq, snapshot.Time = rows[n-1].Seq, rows[n-1].Time.UnixMicro()
	}
	*w = *from.Until(snapshot)
	messages := slices.DeleteFunc(rows, func(m *bridge.Message) bool { return m.Kind == undeliverable })
	return Page{Messages: messages, Next: cursor.At(snapshot), Last: true}, nil
}

// scanRunning reads the snapshot from the last two columns of the first row of realtime._poll.
func scanRunning(rows pgx.Rows) (cursor.Ranges, error) {
	var snapshot string
	var assigned int64
	targets := make([]any, len(rows.RawValues())) // Scan skips the columns whose target is nil.
	targets[len(targets)-2], targets[len(targets)-1] = &snapshot, &assigned
	if err := rows.Scan(targets...); err != nil {
		return nil, err
	}
	return cursor.Running(snapshot, assigned)
}
