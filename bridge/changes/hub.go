// Package changes delivers captured rows, each checked for its subscriber.
//
// Triggers store the rows beside the messages. The bridge's reader only notes
// which tables had some. This package reads them again on connections of its
// own, so no check holds up a broadcast, and the table is its only queue.
//
// Subscriptions that keep up share a lane. One that declines a row goes on in
// a lane of its own, and returns when it has caught up.
package changes

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/internal/wait"
)

const (
	// Connections for subscribers that fell behind, and for joins. Each shared lane has one.
	behindConnections = 2
	joinConnections   = 2
	// maxBatchBytes bounds the large rows that are held at once.
	maxBatchBytes = 8 << 20

	reconcileInterval = 10 * time.Second
	lockNotAvailable  = "55P03"
)

// errNobodyLeft spares the loading of a page's other payloads.
var errNobodyLeft = errors.New("no subscription is left")

// Hub has this node's subscriptions to changes.
type Hub struct {
	bridge *bridge.Bridge
	log    *slog.Logger
	// Any client can write a filter that takes Postgres seconds. So the subscriptions
	// that ask it about a filter have a lane apart, and hold up none of the others.
	plain, filtered *sharedLane
	behind, joins   database
	planning        singleflight.Group
	// turns has room for each lane of one subscription that may hold a page at one time.
	turns chan struct{}
	lanes sync.WaitGroup
}

// NewHub returns a hub that runs with the bridge, which must not be running yet.
func NewHub(b *bridge.Bridge, log *slog.Logger) (*Hub, error) {
	h := &Hub{bridge: b, log: log, turns: make(chan struct{}, behindConnections)}
	h.plain, h.filtered = newSharedLane(h), newSharedLane(h)
	for db, size := range map[*database]int32{&h.plain.db: 1, &h.filtered.db: 1, &h.behind: behindConnections, &h.joins: joinConnections} {
		pool, err := b.AddPool(size)
		if err != nil {
			return nil, err
		}
		*db = database{pool, bridge.NewFeed(pool), b.Metrics}
	}
	b.OnCaptured(func(mark cursor.Mark, tables []string) {
		h.plain.reached(mark, tables)
		h.filtered.reached(mark, tables)
	})
	b.Attach(h.run)
	b.Attach(h.keepTriggers)
	return h, nil
}

func (h *Hub) run(ctx context.Context) error {
	h.lanes.Go(func() { h.plain.run(ctx) })
	h.lanes.Go(func() { h.filtered.run(ctx) })
	h.lanes.Wait()
	return nil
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
		own, to := newIndex(), s.lane.latestMark()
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
			s.lane.arrive(s, to)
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

// keepTriggers follows the publication and closes pauses, for tables that no join names.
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
