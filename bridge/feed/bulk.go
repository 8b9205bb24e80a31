package feed

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

// MarkProgress commits a row for cursors to move to, if many uncommitted rows lie above the cursor.
func (f *Feed) MarkProgress(ctx context.Context, at cursor.Cursor) error {
	var batch pgx.Batch
	batch.Queue("select realtime._mark_progress($1)", at.Seq)
	if err := f.send(ctx, &batch); err != nil {
		return fmt.Errorf("mark progress: %w", err)
	}
	return nil
}

// Remainder is the unread part of the transaction whose late rows a cursor is among.
type Remainder struct {
	xid, afterSeq, toSeq int64
	// Span is how many numbers the remainder covers, and so the most rows that it can have.
	Span int64
}

// Remainder measures what is left of a transaction. The cursor must be among late rows.
func (f *Feed) Remainder(ctx context.Context, at cursor.Cursor) (Remainder, error) {
	r := Remainder{toSeq: at.Seq}
	r.xid, r.afterSeq = at.LateRow()
	var last int64
	var batch pgx.Batch
	batch.Queue("select realtime._last_seq_of_transaction(of_xid => $1, to_seq => $2)", r.xid, r.toSeq).
		QueryRow(func(row pgx.Row) error { return row.Scan(&last) })
	if err := f.send(ctx, &batch); err != nil {
		return r, fmt.Errorf("measure a transaction: %w", err)
	}
	r.Span = last - r.afterSeq
	return r, nil
}

// Summary is what a reader must know of a [Remainder] in order to skip it.
type Summary struct {
	// Touched has those of the given topics that it has messages for.
	Touched []bridge.Topic
	// Signals has its signals, in no order. One with no payload stands for all captured rows of a
	// table. If there are over [PageRows] revocations, one revocation of everything stands for them.
	Signals []*bridge.Message
}

// Summarize costs a look-up for each topic, however many rows the remainder has.
func (f *Feed) Summarize(ctx context.Context, r Remainder, topics []bridge.Topic) (summary Summary, err error) {
	names, privates := make([]string, len(topics)), make([]bool, len(topics))
	for i, topic := range topics {
		names[i], privates[i] = topic.Name, topic.Private
	}
	var revocations []*bridge.Message
	var batch pgx.Batch
	batch.Queue("select * from realtime._topics_of_transaction(of_xid => $1, after_seq => $2, to_seq => $3, topics => $4, privates => $5)",
		r.xid, r.afterSeq, r.toSeq, names, privates).Query(func(rows pgx.Rows) error {
		var place int
		_, err := pgx.ForEachRow(rows, []any{&place}, func() error {
			summary.Touched = append(summary.Touched, topics[place-1])
			return nil
		})
		return err
	})
	batch.Queue("select * from realtime._signals_of_transaction(of_xid => $1, after_seq => $2, max_rows => $3)",
		r.xid, r.afterSeq, PageRows+1).Query(func(rows pgx.Rows) error {
		var kind, topic string
		var payload []byte
		_, err := pgx.ForEachRow(rows, []any{&kind, &topic, &payload}, func() error {
			m := &bridge.Message{Kind: kind, Topic: bridge.Topic{Name: topic, Private: true}, Payload: payload}
			if kind == bridge.KindRevoke {
				revocations = append(revocations, m)
			} else {
				summary.Signals = append(summary.Signals, m)
			}
			return nil
		})
		return err
	})
	if err := f.send(ctx, &batch); err != nil {
		return Summary{}, fmt.Errorf("summarize a transaction: %w", err)
	}
	if len(revocations) > PageRows {
		revocations = []*bridge.Message{{Kind: bridge.KindRevoke, Topic: bridge.Topic{Private: true}, Payload: []byte("{}")}}
	}
	summary.Signals = append(summary.Signals, revocations...)
	return summary, nil
}
