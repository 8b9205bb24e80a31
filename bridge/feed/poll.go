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

	pollQuery = "select " + feedColumns + `, deliverable, snapshot, assigned, last_taken, at_expired from realtime._poll(
		known_server => $1, at_seq => $2, at_time => $3, floor => $4, known_removals => $5,
		was_running => $6::pg_catalog.text::pg_catalog.int8multirange, max_rows => $7, only_recent => $8)`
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
	if f.server == "" || from.Floor != f.floor || !from.AtSnapshot() {
		return Page{Next: from}, nil
	}
	// A row may be in any partition. But if the recent ones have a row for every number that was taken, the others have none.
	if f.wasGapless {
		if page, err := f.poll(ctx, from, true); err != nil || f.wasGapless {
			return page, err
		}
	}
	return f.poll(ctx, from, false)
}

// pollEnd is the last row of realtime._poll.
type pollEnd struct {
	found     bool
	snapshot  string
	assigned  int64
	lastTaken int64
	atExpired bool
}

func (e *pollEnd) scan(rows pgx.Rows) {
	last := []any{&e.snapshot, &e.assigned, &e.lastTaken, &e.atExpired}
	targets := make([]any, len(rows.RawValues())) // Scan skips the columns whose target is nil.
	copy(targets[len(targets)-len(last):], last)
	e.found = rows.Scan(targets...) == nil // An error fails the query too.
}

// poll calls realtime._poll once, and sets wasGapless.
func (f *Feed) poll(ctx context.Context, from cursor.Cursor, onlyRecent bool) (Page, error) {
	f.wasGapless = false
	declined := Page{Next: from}
	limit := min(f.pageRows, PollRows) + 1 // The cursor's own row comes too.
	// The window is known only once the rows have been read, so it is filled in afterwards.
	w := new(cursor.Window)
	var end pollEnd
	var batch pgx.Batch
	batch.Queue(pollQuery, f.server, from.Seq, time.UnixMicro(from.Time), from.Floor, from.Removals, from.Running.String(), limit, onlyRecent)
	rows, _, err := f.sendForPage(ctx, &batch, w, limit, end.scan)
	if err != nil {
		f.server = ""
		return declined, fmt.Errorf("poll: %w", err)
	}
	if !end.found || len(rows) >= limit {
		return declined, nil
	}
	if own := slices.IndexFunc(rows, func(m *bridge.Message) bool { return m.Seq == from.Seq && m.Time.UnixMicro() == from.Time }); own >= 0 {
		rows = slices.Delete(rows, own, own+1)
	} else if !end.atExpired {
		return declined, nil // History may have been rewound.
	}

	snapshot, fresh := from.Snapshot, int64(0)
	if snapshot.Running, err = cursor.Running(end.snapshot, end.assigned); err != nil {
		return declined, err
	}
	for _, m := range rows {
		if m.Seq > snapshot.Seq {
			snapshot.Seq, snapshot.Time, fresh = m.Seq, m.Time.UnixMicro(), fresh+1
		}
	}
	quiet := snapshot.Seq == end.lastTaken
	f.wasGapless = quiet && fresh == snapshot.Seq-from.Seq
	*w = *from.Until(snapshot)
	messages := slices.DeleteFunc(rows, func(m *bridge.Message) bool { return m.Kind == undeliverable })
	return Page{Messages: messages, Next: cursor.At(snapshot), Last: true, Quiet: quiet}, nil
}
