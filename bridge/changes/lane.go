package changes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/internal/wait"
)

// numberedMark is one of the reader's marks. Later ones have higher numbers.
type numberedMark struct {
	cursor.Snapshot
	number int64
}

// sharedLane reads and checks a page of rows for all its subscriptions at once, and waits for none.
type sharedLane struct {
	hub  *Hub
	db   queries
	bell wait.Wakeup

	// mu is taken by the reader, so it is never held for long.
	mu sync.Mutex
	// The lane has yet to read the changed tables from one mark to the latest.
	from, latest      numberedMark
	changed           map[string]struct{}
	arriving, leaving []*Subscription
}

func newSharedLane(h *Hub) *sharedLane {
	return &sharedLane{hub: h, bell: wait.NewWakeup(), changed: map[string]struct{}{}}
}

func (l *sharedLane) reached(mark cursor.Snapshot, tables []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = numberedMark{mark, l.latest.number + 1}
	for _, table := range tables {
		l.changed[table] = struct{}{}
	}
	if len(l.changed) == 0 {
		l.from = l.latest
	} else {
		l.bell.Notify()
	}
}

func (l *sharedLane) latestMark() numberedMark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest
}

// arrive hands the lane a subscription that has had every row up to a mark.
func (l *sharedLane) arrive(s *Subscription, since numberedMark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.since, l.arriving = since, append(l.arriving, s)
	l.bell.Notify()
}

func (l *sharedLane) leave(s *Subscription) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaving = append(l.leaving, s)
	l.bell.Notify()
}

func (l *sharedLane) run(ctx context.Context) {
	live := newIndex()
	// passed is the last mark that the lane has left rows behind at.
	var passed int64
	for {
		select {
		case <-l.bell:
		case <-ctx.Done():
			return
		}
		l.mu.Lock()
		from, to, changed, arriving, leaving := l.from, l.latest, slices.Collect(maps.Keys(l.changed)), l.arriving, l.leaving
		l.from, l.arriving, l.leaving = to, nil, nil
		clear(l.changed)
		l.mu.Unlock()

		for _, s := range leaving {
			live.remove(s)
		}
		l.admit(ctx, live, slices.DeleteFunc(arriving, (*Subscription).isClosed), passed, from)
		if len(changed) > 0 {
			l.sweep(ctx, live, from.Snapshot, to.Snapshot, live.wanted(changed))
			passed = to.number
		}
	}
}

// admit adds subscriptions to the lane, which is at a mark. Those that it passed
// while they were on their way are first brought up to there, all in one sweep.
func (l *sharedLane) admit(ctx context.Context, live *index, arriving []*Subscription, passed int64, at numberedMark) {
	late := newIndex()
	for _, s := range arriving {
		if s.since.number < passed {
			late.add(s)
		} else {
			live.add(s)
		}
	}
	if len(late.subscriptions) == 0 {
		return
	}
	oldest := slices.MinFunc(arriving, func(a, b *Subscription) int { return cmp.Compare(a.since.number, b.since.number) })
	l.sweep(ctx, late, oldest.since.Snapshot, at.Snapshot, late.everyTable())
	for s := range late.subscriptions {
		live.add(s)
	}
}

// sweep delivers the rows between two marks. A subscription that declines one leaves the index for a lane of its own.
func (l *sharedLane) sweep(ctx context.Context, x *index, from, to cursor.Snapshot, tables []string) {
	for page := (feed.Page{Next: cursor.At(from)}); !page.Last && len(tables) > 0 && len(x.subscriptions) > 0; {
		var err error
		page, err = l.db.deliverPage(ctx, x, page.Next, to, tables, func(s *Subscription, r *row) { l.hub.startLane(ctx, s, r.before) })
		if err != nil {
			for s := range x.subscriptions {
				x.remove(s)
				s.fail(err)
			}
		}
	}
}
