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

// PublicHistory is how far back a public topic can be resumed. Anyone may join
// one, so its past must not be open for the whole retention.
const PublicHistory = 5 * time.Minute

// PublicStart is where the part of a public topic's past that may be read begins.
type PublicStart struct {
	From cursor.Cursor
	// Messages from before NotBefore must be left out, even if they follow From.
	NotBefore time.Time
	// Cut is true if any message after the cursor that was asked for is left out.
	Cut bool
}

// LimitPublic moves a cursor into a public topic forward, so that it reaches back no further than [PublicHistory].
func (f *Feed) LimitPublic(ctx context.Context, topic bridge.Topic, from cursor.Cursor, to cursor.Snapshot) (PublicStart, error) {
	start := PublicStart{From: from}
	var seq *int64
	var at *time.Time
	var batch pgx.Batch
	batch.Queue("select * from realtime._public_history_start($1, $2, $3, $4)", topic.Name, PublicHistory, from.Seq, to.Seq).
		QueryRow(func(row pgx.Row) error { return row.Scan(&start.NotBefore, &seq, &at) })
	if err := f.send(ctx, &batch); err != nil {
		return start, fmt.Errorf("find where public history begins: %w", err)
	}
	if seq != nil {
		start.From, start.Cut = cursor.At(cursor.Snapshot{Seq: *seq, Time: at.UnixMicro(), Visibility: from.Visibility}), true
		return start, nil
	}

	// No row with a higher seq is too old, but one that committed late can be.
	lateOnly := cursor.Snapshot{Seq: from.Seq, Time: from.Time, Visibility: to.Visibility}
	for page := (Page{Next: from}); !page.Last && !start.Cut; {
		var err error
		if page, err = f.Read(ctx, page.Next, lateOnly, Selection{Topic: &topic}); err != nil {
			return start, err
		}
		start.Cut = slices.ContainsFunc(page.Messages, func(m *bridge.Message) bool { return m.Time.Before(start.NotBefore) })
	}
	return start, nil
}

// Restrictions says what may keep some of a topic's past from a role that may read the topic.
type Restrictions struct {
	// ByPolicy is true if the role's read policies may tell one message of a topic from another.
	ByPolicy bool
	// ByErasure is true if the topic may have messages that realtime.forget has erased.
	ByErasure bool
}

const restrictionsQuery = "select by_policy, by_erasure from realtime._history_restrictions($1, $2)"

// Restrictions looks at the policies' definitions, and runs none of them.
func (f *Feed) Restrictions(ctx context.Context, topic bridge.Topic, role string) (Restrictions, error) {
	var found Restrictions
	var batch pgx.Batch
	batch.Queue(restrictionsQuery, topic.Name, role).QueryRow(func(row pgx.Row) error { return row.Scan(&found.ByPolicy, &found.ByErasure) })
	if err := f.send(ctx, &batch); err != nil {
		return found, fmt.Errorf("look for restrictions on a topic's past: %w", err)
	}
	return found, nil
}

// Replay returns up to limit of a private topic's newest messages, from since on. It reads
// as of a snapshot, so that they meet the messages after it with no gap and no duplicate.
func (f *Feed) Replay(ctx context.Context, topic bridge.Topic, since time.Time, limit int, asOf cursor.Snapshot) ([]*bridge.Message, error) {
	var messages []*bridge.Message
	var batch pgx.Batch
	batch.Queue("select "+feedColumns+` from realtime._replay(
		only_topic => $1, since => $2, to_seq => $3, to_floor => $4, to_running => $5::pg_catalog.text::pg_catalog.int8multirange, max_rows => $6)`,
		topic.Name, since, asOf.Seq, asOf.Floor, asOf.Running.String(), limit,
	).Query(func(rows pgx.Rows) error {
		var full bool
		messages, full = scanMessages(rows, nil, nil)
		for full {
			var more []*bridge.Message
			more, full = scanMessages(rows, nil, nil)
			for _, m := range more {
				m.Unload() // Each loads it again when its turn comes.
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
