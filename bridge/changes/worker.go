package changes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"pgcast/bridge/cursor"
	"pgcast/bridge/hub"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

// numberedSnapshot is one of the tail's snapshots. Later ones have higher numbers.
type numberedSnapshot struct {
	cursor.Snapshot
	number int64
	// horizon is a transaction id. All transactions before it had ended when the snapshot was taken.
	horizon uint64
}

// worker reads and checks each page of rows for all its subscriptions at once, and waits for none of them.
type worker struct {
	source source
	// catchUp takes over a subscription that cannot go on with the others.
	catchUp func(s *Subscription, from cursor.Cursor, horizon uint64)
	wakeup  wait.Wakeup

	// mu is taken by the tail, so it is never held for long.
	mu sync.Mutex
	// The worker has yet to read the changed topics, from one snapshot to the latest.
	from, latest      numberedSnapshot
	changed           map[string]struct{}
	arriving, leaving []*Subscription
	// horizons are for the next snapshot and the one after it.
	horizons [2]uint64
}

func newWorker(source source, catchUp func(*Subscription, cursor.Cursor, uint64)) *worker {
	return &worker{source: source, catchUp: catchUp, wakeup: wait.NewWakeup(), changed: map[string]struct{}{}}
}

// reached notes a new snapshot, and the topics that had rows captured since the last one.
func (w *worker) reached(snapshot cursor.Snapshot, topics []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest, w.horizons[0] = numberedSnapshot{snapshot, w.latest.number + 1, w.horizons[0]}, w.horizons[1]
	for _, topic := range topics {
		w.changed[topic] = struct{}{}
	}
	if len(w.changed) == 0 {
		w.from = w.latest
	} else {
		w.wakeup.Notify()
	}
}

// noteHorizon takes a horizon that was read just now. It does not hold for the next snapshot, which may have been taken already.
func (w *worker) noteHorizon(horizon uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.horizons[1] = horizon
}

// startAt returns the latest snapshot, and gives it a horizon that was read before it was taken.
func (w *worker) startAt(horizon uint64) numberedSnapshot {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest.horizon, w.horizons = horizon, [2]uint64{horizon, horizon}
	if w.from.number == w.latest.number {
		w.from = w.latest
	}
	return w.latest
}

func (w *worker) latestSnapshot() numberedSnapshot {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}

// add hands the worker a subscription that has had every row up to a snapshot.
func (w *worker) add(s *Subscription, since numberedSnapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s.since, w.arriving = since, append(w.arriving, s)
	w.wakeup.Notify()
}

func (w *worker) remove(s *Subscription) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// While the worker waits for its sender's turn, subscriptions that come and go must not pile up.
	if i := slices.Index(w.arriving, s); i >= 0 {
		w.arriving = slices.Delete(w.arriving, i, i+1)
		return
	}
	w.leaving = append(w.leaving, s)
	w.wakeup.Notify()
}

func (w *worker) run(ctx context.Context) {
	live := newIndex()
	// delivered is the number of the last snapshot up to which the worker had rows to deliver.
	var delivered int64
	var admitting []*Subscription
	defer func() {
		// Only a panic ends the loop early. The next run starts with no subscriptions, so these must join again.
		if ctx.Err() == nil {
			for _, s := range slices.AppendSeq(admitting, maps.Keys(live.subscriptions)) {
				s.fail(panics.ErrPanicked)
			}
		}
	}()
	for {
		select {
		case <-w.wakeup:
		case <-ctx.Done():
			return
		}
		w.mu.Lock()
		from, to, changed, arriving, leaving := w.from, w.latest, slices.Collect(maps.Keys(w.changed)), w.arriving, w.leaving
		w.from, w.arriving, w.leaving = to, nil, nil
		clear(w.changed)
		w.mu.Unlock()

		admitting = slices.DeleteFunc(arriving, func(s *Subscription) bool { return s.follower.Closed() })
		for _, s := range leaving {
			live.remove(s)
		}
		w.admit(ctx, live, admitting, delivered, from)
		if len(changed) > 0 {
			w.deliver(ctx, live, from, to, live.wanted(changed))
			delivered = to.number
		}
	}
}

// admit adds subscriptions to the live ones, which have had every row up to a snapshot.
// Those that missed some rows while they were on their way first get these, all in one pass.
func (w *worker) admit(ctx context.Context, live *index, arriving []*Subscription, delivered int64, at numberedSnapshot) {
	late := newIndex()
	for _, s := range arriving {
		if s.since.number < delivered {
			late.add(s)
		} else {
			live.add(s)
		}
	}
	if len(late.subscriptions) == 0 {
		return
	}
	oldest := slices.MinFunc(arriving, func(a, b *Subscription) int { return cmp.Compare(a.since.number, b.since.number) })
	w.deliver(ctx, late, oldest.since, at, late.everyTopic())
	for s := range late.subscriptions {
		live.add(s)
	}
}

// deliver takes the rows between two snapshots to the subscriptions of an index. The rows
// are stored, so when they cannot be read it tries again, and the subscribers only wait.
func (w *worker) deliver(ctx context.Context, x *index, from, to numberedSnapshot, topics []string) {
	p := &pass{source: w.source, worker: w, index: x, topics: topics, position: cursor.At(from.Snapshot), horizon: from.horizon, to: to.Snapshot}
	p.fellBehind = func(s *Subscription, position cursor.Cursor, _ error) { w.catchUp(s, position, from.horizon) }
	for done := len(topics) == 0; !done && len(x.subscriptions) > 0; {
		err := hub.Retry(ctx, func() (err error) {
			done, err = p.deliverPage(ctx)
			return err
		})
		if err != nil {
			for s := range x.subscriptions {
				x.remove(s)
				s.fail(err)
			}
		}
	}
}
