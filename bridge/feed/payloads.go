package feed

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
)

// Large payloads are loaded this many at a time, or until they pass this size.
const (
	payloadsPerLoad = 128
	BytesPerLoad    = 1 << 20
)

// Each calls use for the messages in order, loading large payloads just ahead of
// it. It clears each entry afterwards, so memory does not grow with the page.
func (f *Feed) Each(ctx context.Context, messages []*bridge.Message, use func(*bridge.Message) error) error {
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

// loadPayloads loads at least the first payload that is missing.
func (f *Feed) loadPayloads(ctx context.Context, messages []*bridge.Message) error {
	var missing []*bridge.Message
	var seqs []int64
	var times []time.Time
	for i := 0; i < len(messages) && len(missing) < payloadsPerLoad; i++ {
		if m := messages[i]; m.Payload == nil {
			missing, seqs, times = append(missing, m), append(seqs, m.Seq), append(times, m.Time)
		}
	}
	var batch pgx.Batch
	batch.Queue("select * from realtime._read_payloads($1, $2, $3)", seqs, times, BytesPerLoad).Query(func(rows pgx.Rows) error {
		var text, raw []byte
		var found bool
		_, err := pgx.ForEachRow(rows, []any{&text, &raw, &found}, func() error {
			if !found {
				return bridge.ErrGap
			}
			setPayload(missing[0], text, raw)
			missing = missing[1:]
			return nil
		})
		return err
	})
	return f.send(ctx, &batch)
}
