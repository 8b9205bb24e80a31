// Package changes delivers captured rows, each checked for its subscriber.
//
// Triggers store the rows beside the messages. The bridge's reader only notes
// which tables had some. This package reads them again on connections of its
// own, so no check holds up a broadcast, and the table is its only queue.
//
// Subscriptions that keep up share one lane, which reads and checks a page of
// rows for all of them at once and waits for none. One that declines a row
// goes on in a lane of its own, and returns when it has caught up.
package changes

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/internal/wait"
)

const (
	// Connections for subscribers that fell behind, and for joins. The shared lane has one.
	behindConnections = 2
	joinConnections   = 2
	// maxBatchBytes bounds the large rows that are held at once.
	maxBatchBytes = 8 << 20

	reconcileInterval = 10 * time.Second
	lockNotAvailable  = "55P03"
)

// errNobodyLeft spares the loading of a page's other payloads.
var errNobodyLeft = errors.New("no subscription is left")

// numberedMark is one of the reader's marks. Later ones have higher numbers.
type numberedMark struct {
	cursor.Mark
	number int64
}

// Hub has this node's subscriptions to changes.
type Hub struct {
	bridge                *bridge.Bridge
	log                   *slog.Logger
	shared, behind, joins database
	planning              singleflight.Group
	// turns has room for each lane that may hold a page at one time.
	turns chan struct{}
	lanes sync.WaitGroup
	bell  wait.Bell

	// mu is taken by the reader, so it is never held for long.
	mu sync.Mutex
	// The shared lane has yet to read the changed tables from one mark to the latest.
	from, latest      numberedMark
	changed           map[string]struct{}
	arriving, leaving []*Subscription
}

// NewHub returns a hub that runs with the bridge, which must not be running yet.
func NewHub(b *bridge.Bridge, log *slog.Logger) (*Hub, error) {
	h := &Hub{bridge: b, log: log, turns: make(chan struct{}, behindConnections), bell: wait.NewBell(), changed: map[string]struct{}{}}
	for db, size := range map[*database]int32{&h.shared: 1, &h.behind: behindConnections, &h.joins: joinConnections} {
		pool, err := b.AddPool(size)
		if err != nil {
			return nil, err
		}
		*db = database{pool, bridge.NewFeed(pool), b.Metrics}
	}
	b.OnCaptured(h.reached)
	b.Attach(h.run)
	b.Attach(h.keepTriggers)
	return h, nil
}

func (h *Hub) reached(mark cursor.Mark, tables []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest = numberedMark{mark, h.latest.number + 1}
	for _, table := range tables {
		h.changed[table] = struct{}{}
	}
	if len(h.changed) == 0 {
		h.from = h.latest
	} else {
		h.bell.Ring()
	}
}

func (h *Hub) latestMark() numberedMark {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latest
}

// arrive hands the shared lane a subscription that has had every row up to a mark.
func (h *Hub) arrive(s *Subscription, since numberedMark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.since, h.arriving = since, append(h.arriving, s)
	h.bell.Ring()
}

func (h *Hub) leave(s *Subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leaving = append(h.leaving, s)
	h.bell.Ring()
}

// run is the shared lane.
func (h *Hub) run(ctx context.Context) error {
	defer h.lanes.Wait()
	live := newIndex()
	// passed is the last mark that the lane has left rows behind at.
	var passed int64
	for {
		select {
		case <-h.bell:
		case <-ctx.Done():
			return nil
		}
		h.mu.Lock()
		from, to, changed, arriving, leaving := h.from, h.latest, slices.Collect(maps.Keys(h.changed)), h.arriving, h.leaving
		h.from, h.arriving, h.leaving = to, nil, nil
		clear(h.changed)
		h.mu.Unlock()

		for _, s := range leaving {
			live.remove(s)
		}
		h.admit(ctx, live, slices.DeleteFunc(arriving, (*Subscription).isClosed), passed, from)
		if len(changed) > 0 {
			h.sweep(ctx, live, from.Mark, to.Mark, live.wanted(changed))
			passed = to.number
		}
	}
}

// admit adds subscriptions to the shared lane, which is at a mark. Those that it passed
// while they were on their way are first brought up to there, all in one sweep.
func (h *Hub) admit(ctx context.Context, live *index, arriving []*Subscription, passed int64, at numberedMark) {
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
	h.sweep(ctx, late, oldest.since.Mark, at.Mark, late.everyTable())
	for s := range late.subscriptions {
		live.add(s)
	}
}

// sweep delivers the rows between two marks. A subscription that declines one leaves the index for a lane of its own.
func (h *Hub) sweep(ctx context.Context, x *index, from, to cursor.Mark, tables []string) {
	for page := (bridge.Page{Next: cursor.At(from)}); !page.Last && len(tables) > 0 && len(x.subscriptions) > 0; {
		var err error
		page, err = h.shared.deliverPage(ctx, x, page.Next, to, tables, func(s *Subscription, r *row) { h.startLane(ctx, s, r.before) })
		if err != nil {
			for s := range x.subscriptions {
				x.remove(s)
				s.fail(err)
			}
		}
	}
}

func (h *Hub) startLane(ctx context.Context, s *Subscription, from cursor.Cursor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	s.stopLane = stop
	h.lanes.Go(func() {
		defer stop()
		if err := h.catchUp(ctx, s, from); err != nil {
			s.fail(err)
		}
	})
}

// catchUp is one subscription's own lane. It holds no rows while it waits for the subscriber.
func (h *Hub) catchUp(ctx context.Context, s *Subscription, from cursor.Cursor) error {
	for {
		if err := s.sink.WaitForRoom(ctx); err != nil {
			return err
		}
		select {
		case h.turns <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		own, to := newIndex(), h.latestMark()
		own.add(s)
		var declined *row
		page, err := h.behind.deliverPage(ctx, own, from, to.Mark, own.everyTable(), func(_ *Subscription, r *row) { declined = r })
		<-h.turns
		switch {
		case err != nil:
			return err
		case declined != nil:
			from = declined.before
		case page.Last:
			h.arrive(s, to)
			return nil
		default:
			from = page.Next
		}
	}
}

// deliverPage takes a subscription that declines a row out of the index, and then calls declined.
func (d database) deliverPage(ctx context.Context, x *index, from cursor.Cursor, to cursor.Mark, tables []string,
	declined func(*Subscription, *row),
) (bridge.Page, error) {
	page, err := d.feed.ReadCaptured(ctx, from, to, tables)
	if err != nil {
		return page, err
	}
	rows := map[string][]*row{}
	place, held, count := 0, 0, len(page.Messages)
	err = d.feed.Each(ctx, page.Messages, func(m *bridge.Message) error {
		r := parseRow(m)
		r.place, r.before, from = place, from, m.Cursor()
		rows[m.Topic.Name] = append(rows[m.Topic.Name], r)
		if place, held = place+1, held+m.Size(); place < count && held < maxBatchBytes {
			return nil
		}
		b := &batch{index: x, rows: rows, tables: map[view]*table{}, viewers: map[*Subscription]*Viewer{}}
		rows, held = map[string][]*row{}, 0
		if err := b.judge(ctx, d); err != nil {
			return err
		}
		taken := b.deliver(func(s *Subscription, r *row) {
			x.remove(s)
			declined(s, r)
		})
		d.metrics.Deliveries.Add(float64(taken))
		if len(x.subscriptions) == 0 {
			return errNobodyLeft
		}
		return nil
	})
	if errors.Is(err, errNobodyLeft) {
		err = nil
	}
	return page, err
}

// keepTriggers follows the publication, for tables that no join names.
func (h *Hub) keepTriggers(ctx context.Context) error {
	// complaints keeps a lasting problem from being logged each time.
	complaints := map[uint32]string{}
	for wait.Sleep(ctx, reconcileInterval) {
		round, cancel := context.WithTimeout(ctx, reconcileTimeout)
		// The reader reports a database that is away.
		tables, _ := h.behind.find(round, wildcard, wildcard)
		for _, t := range tables {
			if t.Settled {
				delete(complaints, t.OID)
			} else if err := h.behind.reconcile(round, t); err != nil && ctx.Err() == nil && complaints[t.OID] != err.Error() {
				complaints[t.OID] = err.Error()
				h.log.Warn("a table's triggers do not follow the publication yet", "table", t.Identity, "error", err)
			}
		}
		cancel()
	}
	return nil
}
