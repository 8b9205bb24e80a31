package tail

import (
	"context"
	"errors"
	"slices"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/internal/panics"
)

// A huge transaction would keep the reader from everything that commits after it. So the reader skips
// the rest of it, and moves the subscriptions that it touches to a branch: a second reader, which goes
// on from where the first left off and gives them every message in the usual order. The two take turns
// on one goroutine, and the branch ends when it has caught up.
//
// The skipped signals take effect at once. An early revocation is safe, since it only has rights checked again.
const (
	// Below minSkippedRows, reading on is quicker than branching.
	minSkippedRows = 20_000
	// Finding out whether a transaction touches a topic costs about as much as reading rowsPerTopic rows.
	rowsPerTopic = 10
	// With maxBranches at work, a further huge transaction is read in line.
	maxBranches = 4
	// branchTurn is the least time that branches get between two polls.
	branchTurn = 30 * time.Millisecond
	// markInterval is how often the reader looks for uncommitted rows above its cursor.
	markInterval = 50 * time.Millisecond
)

type branch struct {
	reader
	// merges return the subscriptions to the observers that they came from.
	merges []func()
}

// markProgress follows a poll that found nothing, and keeps the next ones cheap while a huge transaction is open.
func (r *reader) markProgress(ctx context.Context) error {
	if r.advanced != 0 || len(r.position.Running) == 0 || time.Since(r.markedAt) < markInterval {
		return nil
	}
	r.markedAt = time.Now()
	return r.feed.MarkProgress(ctx, r.position)
}

// skipHugeTransaction follows a page that has ended among late rows. If their transaction has many more, it moves the position past them.
func (r *reader) skipHugeTransaction(ctx context.Context) error {
	xid, _ := r.position.LateRow()
	if xid == r.considered || len(r.branches) == maxBranches {
		return nil
	}
	// Each transaction gets one try, so that a summary which times out cannot stop the reader.
	r.considered = xid
	remainder, err := r.feed.Remainder(ctx, r.position)
	if err != nil {
		return err
	}
	var topics []bridge.Topic
	if remainder.Span >= minSkippedRows {
		topics = r.observers.topics()
	}
	if remainder.Span < max(minSkippedRows, rowsPerTopic*int64(len(topics))) {
		return nil
	}
	summary, err := r.feed.Summarize(ctx, remainder, topics)
	if err != nil {
		return err
	}

	for _, signal := range summary.Signals {
		if !r.skip(signal) {
			r.applySignal(signal)
		}
	}
	if len(summary.Touched) > 0 {
		b := &branch{reader: reader{feed: r.feed, log: r.log, started: true, position: r.position}}
		for _, o := range r.observers {
			if part, merge := o.Split(summary.Touched); part != nil {
				b.observers, b.merges = append(b.observers, part), append(b.merges, merge)
			}
		}
		r.branches = append(r.branches, b)
	}
	r.position = r.position.AfterTransaction()
	return nil
}

// serveBranches gives the branches their turn, up to the reader's position. The turn lasts at least
// as long as the poll before it took, or on a busy node they would never catch up.
func (r *reader) serveBranches(ctx context.Context, pollTook time.Duration) error {
	for end := time.Now().Add(max(branchTurn, pollTook)); len(r.branches) > 0 && time.Now().Before(end); {
		b := r.branches[0]
		var caughtUp bool
		err := panics.Try("tail", func() (err error) {
			caughtUp, err = b.readPage(ctx, r.position.Snapshot)
			return err
		})
		if errors.Is(err, bridge.ErrGap) || errors.Is(err, panics.ErrPanicked) {
			b.observers.missed(func(bridge.Topic) bool { return true }, err)
		} else if err != nil {
			return err
		}
		if r.branches = slices.Delete(r.branches, 0, 1); !caughtUp && err == nil {
			r.branches = append(r.branches, b)
			continue
		}
		for _, merge := range b.merges {
			merge()
		}
	}
	return nil
}

// readPage passes on one page. A short one keeps the other subscriptions' wait short.
func (b *branch) readPage(ctx context.Context, to cursor.Snapshot) (caughtUp bool, err error) {
	if b.observers.idle() {
		return true, nil
	}
	page, err := b.feed.Read(ctx, b.position, to, feed.Selection{MaxRows: feed.PageRows})
	if err != nil {
		return false, err
	}
	// The main reader has seen to the signals.
	wanted := slices.DeleteFunc(page.Messages, func(m *bridge.Message) bool { return m.Kind != "" || !b.observers.want(m.Topic) })
	if err := b.passOn(ctx, wanted); err != nil {
		return false, err
	}
	if b.position = page.Next; page.Last {
		b.observers.reached(Progress{Snapshot: to, Advanced: true})
	}
	return page.Last, nil
}
