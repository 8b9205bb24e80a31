package feed

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

// reviewsPerSecond bounds what resumes cost the database in reviews, each of which takes about a millisecond for each watch.
const reviewsPerSecond = 50

// ReviewWatches has the database look now for changes to the watches that could send to a
// topic, which it otherwise does every few seconds. What it finds becomes a reload.
// In a storm of resumes most calls do nothing, and the reload comes with the periodic review.
func (f *Feed) ReviewWatches(ctx context.Context, topic bridge.Topic) error {
	if !f.reviews.Allow() {
		return nil
	}
	var batch pgx.Batch
	batch.Queue("select realtime._review_topic($1, $2)", topic.Name, topic.Private)
	if err := f.send(ctx, &batch); err != nil {
		return fmt.Errorf("review the topic's watches: %w", err)
	}
	return nil
}

// CheckResume returns [bridge.ErrGap] if a row between the cursor and the snapshot
// cannot be read, or if the topic was told to reload after the cursor.
func (f *Feed) CheckResume(ctx context.Context, topic bridge.Topic, from cursor.Cursor, to cursor.Snapshot) error {
	w := cursor.At(from.Snapshot).Until(to)
	var batch pgx.Batch
	queueCheck(&batch, w)
	batch.Queue("select realtime._was_reloaded($1, $2, $3, $4, $5, $6)", topic.Name, topic.Private, w.From.Seq, w.LateFirst, w.LateEnd, w.LateAfter).
		QueryRow(func(row pgx.Row) error {
			var reloaded bool
			if err := row.Scan(&reloaded); err != nil || !reloaded {
				return err
			}
			return bridge.ErrGap
		})
	return f.send(ctx, &batch)
}
