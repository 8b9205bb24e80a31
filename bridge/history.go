package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge/cursor"
)

// PublicHistory is how far back a public topic can be resumed. Anyone may join
// one, so its past must not be open for the whole retention.
const PublicHistory = 5 * time.Minute

// Past says what a new subscription wants besides the live feed.
type Past struct {
	// Resume asks for a cursor to start from, and with After for what followed that cursor.
	Resume bool
	After  string
	// Replay asks for the newest messages. A usable After takes its place.
	Replay *Replay
}

// Replay selects up to Limit of a private topic's messages, from Since on.
type Replay struct {
	Since time.Time
	Limit int
}

func (p Past) wanted() bool { return p.Resume || p.Replay != nil }

// Start tells a resuming subscriber where its messages begin.
type Start struct {
	Cursor string
	// Gap is true if some messages after the subscriber's own cursor will not come.
	Gap bool
}

func (s *Subscription) findStart(ctx context.Context, past Past) (Start, *backlog, error) {
	if !past.wanted() {
		return Start{}, nil, nil
	}
	var start Start
	var from cursor.Cursor
	var err error
	if past.After != "" {
		from, err = s.bridge.Cursors.Decode(past.After)
		if start.Gap = errors.Is(err, cursor.ErrForeign); err != nil && !start.Gap {
			return start, nil, err
		}
	}
	mark, err := s.holdFromNextMark(ctx)
	if err != nil {
		return start, nil, err
	}

	if past.After != "" && !start.Gap {
		pending := &backlog{from: from, to: mark}
		err := s.bridge.history.Check(ctx, from, mark)
		if start.Gap = errors.Is(err, ErrGap); !start.Gap {
			if err == nil && !s.topic.Private {
				start.Gap, err = s.bridge.history.limitPublic(ctx, s.topic, pending)
			}
			start.Cursor = s.bridge.Cursors.Encode(pending.from)
			return start, pending, err
		}
	}

	start.Cursor = s.bridge.Cursors.Encode(cursor.At(mark))
	if past.Replay == nil {
		return start, nil, nil
	}
	replayed, err := s.bridge.history.replay(ctx, s.topic, *past.Replay, mark)
	return start, &backlog{replayed: replayed, from: cursor.At(mark), to: mark}, err
}

// limitPublic cuts a public topic's backlog down to [PublicHistory], and reports whether that holds anything back.
func (f *Feed) limitPublic(ctx context.Context, topic Topic, pending *backlog) (heldBack bool, err error) {
	var seq *int64
	var at *time.Time
	var batch pgx.Batch
	batch.Queue("select * from realtime._public_history_start($1, $2, $3, $4)", topic.Name, PublicHistory, pending.from.Seq, pending.to.Seq).
		QueryRow(func(row pgx.Row) error { return row.Scan(&pending.notBefore, &seq, &at) })
	if err := f.send(ctx, &batch); err != nil {
		return false, fmt.Errorf("find where public history begins: %w", err)
	}
	if seq != nil {
		pending.from = cursor.At(cursor.Mark{Seq: *seq, Time: at.UnixMicro(), Horizon: pending.from.Horizon})
		return true, nil
	}

	// No fresh row is too old, but a late one can be.
	lateOnly := cursor.Mark{Seq: pending.from.Seq, Time: pending.from.Time, Horizon: pending.to.Horizon}
	for page := (Page{Next: pending.from}); !page.Last && !heldBack; {
		if page, err = f.Read(ctx, page.Next, lateOnly, &topic); err != nil {
			return false, err
		}
		heldBack = slices.ContainsFunc(page.Messages, func(m *Message) bool { return m.Time.Before(pending.notBefore) })
	}
	return heldBack, nil
}

// replay reads as of a mark, so it meets the live feed with no gap or duplicate.
func (f *Feed) replay(ctx context.Context, topic Topic, replay Replay, mark cursor.Mark) ([]*Message, error) {
	var messages []*Message
	var batch pgx.Batch
	batch.Queue("select "+feedColumns+" from realtime._replay($1, $2, $3, $4, $5::text::int8multirange, $6)",
		topic.Name, replay.Since, mark.Seq, mark.Floor, mark.Running.String(), replay.Limit,
	).Query(func(rows pgx.Rows) error {
		var full bool
		messages, full = scanMessages(rows, nil)
		for full {
			var more []*Message
			more, full = scanMessages(rows, nil)
			for _, m := range more {
				m.Payload = nil // Loaded again when its turn comes.
			}
			messages = append(messages, more...)
		}
		return rows.Err()
	})
	if err := f.send(ctx, &batch); err != nil {
		return nil, fmt.Errorf("read the replay: %w", err)
	}
	for _, m := range messages {
		m.Replayed = true
	}
	return messages, nil
}
