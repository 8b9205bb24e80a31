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

	pollQuery = "select " + feedColumns + `, deliverable from realtime._poll(
		known_server => $1, at_seq => $2, at_time => $3, floor => $4, known_removals => $5,
		was_running => $6::text::int8multirange, max_rows => $7)`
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
	w := new(cursor.Window)
	var batch pgx.Batch
	batch.Queue(pollQuery, f.server, from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, from.Running.String(), limit)
	rows, cutShort, err := f.sendForPage(ctx, &batch, w, limit)
	if err != nil {
		f.server = ""
		return declined, fmt.Errorf("poll: %w", err)
	}
	if cutShort || len(rows) == 0 || len(rows) >= limit {
		return declined, nil
	}

	snapshot := from.Snapshot
	if snapshot.Running, err = cursor.Running(rows[0].Topic.Name, rows[0].Xid); err != nil {
		return declined, err
	}
	if last := rows[len(rows)-1]; last.Seq > snapshot.Seq {
		snapshot.Seq, snapshot.Time = last.Seq, last.Time.UnixMicro()
	}
	*w = *from.Until(snapshot)
	messages := slices.DeleteFunc(rows[1:], func(m *bridge.Message) bool { return m.Kind == undeliverable })
	return Page{Messages: messages, Next: cursor.At(snapshot), Last: true}, nil
}
