package tail

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/internal/panics"
)

const (
	// pageRows can be large, since a node holds only one such page at a time.
	pageRows = 4 * feed.PageRows
	// maxBatchBytes bounds the messages that are passed on in one call.
	maxBatchBytes = 4 << 20
)

// reader moves a cursor through the feed and passes the rows on. Only the tail's goroutine uses it.
type reader struct {
	feed      *feed.Feed
	observers observers
	log       *slog.Logger

	started bool
	// panicked is set from a panic until the subscribers have been told that they may have missed rows.
	panicked bool
	position cursor.Cursor
	// advanced is how many rows the last read found, apart from markers. If it skipped them, it is how far the sequence moved.
	advanced int64
	// quiet is true if the last read saw that no sender had begun a newer message.
	quiet bool
	// captured has the tables with rows that no [Progress] has named yet.
	captured map[string]struct{}

	// These are for huge transactions: see [branch].
	branches []*branch
	// considered is the last transaction that the reader has thought of skipping.
	considered int64
	markedAt   time.Time
}

// guard runs a step of reading. After a panic nobody knows which rows were passed on, and the
// same rows might cause another, so the next read skips to the present and reports a gap.
func (r *reader) guard(step func() error) error {
	err := panics.Try("tail", step)
	r.panicked = r.panicked || errors.Is(err, panics.ErrPanicked)
	return err
}

// read passes on everything up to a new snapshot, which becomes the position.
func (r *reader) read(ctx context.Context) error {
	from := r.position
	snapshot, err := r.readToNewSnapshot(ctx)
	if errors.Is(err, bridge.ErrGap) {
		// That snapshot may itself be from before the rewind.
		if snapshot, err = r.feed.Snapshot(ctx); err == nil {
			if !r.panicked {
				r.log.Warn("history was rewound or has expired unread; subscribers are told to rejoin")
			}
			r.panicked, r.captured = false, map[string]struct{}{"": {}} // Any table may have rows.
			r.observers.missed(func(bridge.Topic) bool { return true }, bridge.ErrGap)
		}
	}
	if err != nil {
		return err
	}
	progress := Progress{Snapshot: snapshot, Advanced: !from.Until(snapshot).Empty(), Tables: slices.Collect(maps.Keys(r.captured))}
	r.started, r.position, r.captured = true, cursor.At(snapshot), nil
	r.observers.reached(progress)
	return nil
}

func (r *reader) readToNewSnapshot(ctx context.Context) (snapshot cursor.Snapshot, err error) {
	if r.panicked {
		return snapshot, bridge.ErrGap
	}
	var page feed.Page
	foundFew := r.advanced < feed.PollRows/2
	r.advanced = 0
	if r.started && foundFew && !r.observers.idle() {
		if page, err = r.feed.Poll(ctx, r.position); err != nil {
			return snapshot, err
		}
	}
	if r.quiet = page.Quiet; page.Last {
		snapshot = page.Next.Snapshot
	} else if snapshot, err = r.feed.Snapshot(ctx); err != nil {
		return snapshot, err
	}
	// The rows can be skipped: whoever subscribes from here on is promised only what commits after the snapshot.
	if !r.started {
		return snapshot, nil
	} else if r.observers.idle() {
		r.advanced = snapshot.Seq - r.position.Seq
		return snapshot, nil
	}
	for {
		if !page.Last {
			if page, err = r.feed.Read(ctx, r.position, snapshot, feed.Selection{}); err != nil {
				return snapshot, err
			}
		}
		rows := slices.DeleteFunc(page.Messages, func(m *bridge.Message) bool { return m.Kind == bridge.KindMarker })
		r.advanced += int64(len(rows))
		if err := r.passOn(ctx, slices.DeleteFunc(rows, r.skip)); err != nil {
			return snapshot, err
		}
		if r.position = page.Next; page.Last {
			return snapshot, nil
		}
		if !r.position.AtSnapshot() {
			if err := r.skipHugeTransaction(ctx); err != nil {
				return snapshot, err
			}
		}
	}
}

// skip reports whether a row's payload is not needed. Of a captured row, it notes only the table.
func (r *reader) skip(m *bridge.Message) bool {
	if m.Kind != bridge.KindChange {
		return m.Kind == "" && !r.observers.want(m.Topic)
	}
	if r.captured == nil {
		r.captured = map[string]struct{}{}
	}
	r.captured[m.Topic.Name] = struct{}{}
	return true
}

// passOn gives the observers rows in batches, which end at each signal.
// After an error, the position is just after the last message that they got.
func (r *reader) passOn(ctx context.Context, rows []*bridge.Message) error {
	var batch []*bridge.Message
	batchBytes := 0
	flush := func() {
		if len(batch) > 0 {
			r.observers.messages(batch)
			r.position = batch[len(batch)-1].Cursor()
		}
		batch, batchBytes = nil, 0
	}
	defer flush()
	return r.feed.Each(ctx, rows, func(m *bridge.Message) error {
		if m.Kind != "" {
			flush()
			r.applySignal(m)
			return nil
		}
		batch = append(batch, m)
		if batchBytes += m.Size(); batchBytes >= maxBatchBytes {
			flush()
		}
		return nil
	})
}

// applySignal acts on a row that is neither a message nor a captured row.
func (r *reader) applySignal(m *bridge.Message) {
	switch m.Kind {
	case bridge.KindReload:
		r.observers.missed(parseReload(m), bridge.ErrReload)
	case bridge.KindRevoke:
		revocation := parseRevocation(m)
		for _, o := range r.observers {
			o.Revoked(revocation)
		}
	}
}
