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

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/bridge/tail"
	"pgcast/internal/metrics"
	"pgcast/internal/wait"
)

const (
	// maxBatchBytes bounds the large rows that are held at once.
	maxBatchBytes = 8 << 20

	reconcileInterval = 10 * time.Second
	lockNotAvailable  = "55P03"
)

// errNobodyLeft spares the loading of a page's other payloads.
var errNobodyLeft = errors.New("no subscription is left")

// Hub has this node's subscriptions to changes.
type Hub struct {
	tail *tail.Tail
	log  *slog.Logger
	// Any client can write a filter that takes Postgres seconds. So the subscriptions
	// that ask it about a filter have a lane apart, and hold up none of the others.
	plain, filtered *sharedLane
	behind, joins   queries
	planning        singleflight.Group
	// turns has room for each lane of one subscription that may hold a page at one time.
	turns chan struct{}
	lanes sync.WaitGroup
}

// Pools are the connections of a [Hub].
type Pools struct {
	// Plain and Filtered need one connection each. Behind is for subscribers that fell behind.
	Plain, Filtered, Behind, Joins *pgxpool.Pool
}

// NewHub returns a hub that works while it runs, if the tail is given [Hub.Reached] as an observer.
func NewHub(pools Pools, t *tail.Tail, counts *metrics.Node, log *slog.Logger) *Hub {
	h := &Hub{tail: t, log: log, turns: make(chan struct{}, pools.Behind.Config().MaxConns)}
	h.plain, h.filtered = newSharedLane(h), newSharedLane(h)
	for db, pool := range map[*queries]*pgxpool.Pool{&h.plain.db: pools.Plain, &h.filtered.db: pools.Filtered, &h.behind: pools.Behind, &h.joins: pools.Joins} {
		*db = queries{pool, feed.New(pool, feed.PageRows), counts}
	}
	return h
}

// Reached takes the tail's progress.
func (h *Hub) Reached(progress tail.Progress) {
	h.plain.reached(progress.Snapshot, progress.Tables)
	h.filtered.reached(progress.Snapshot, progress.Tables)
}

// Run works until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	h.lanes.Go(func() { h.plain.run(ctx) })
	h.lanes.Go(func() { h.filtered.run(ctx) })
	h.keepTriggers(ctx)
	h.lanes.Wait()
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
		if err := s.sink.WaitForCapacity(ctx); err != nil {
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
		page, err := h.behind.deliverPage(ctx, own, from, to.Snapshot, own.everyTable(), func(_ *Subscription, r *row) { declined = r })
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
func (d queries) deliverPage(ctx context.Context, x *index, from cursor.Cursor, to cursor.Snapshot, tables []string,
	declined func(*Subscription, *row),
) (feed.Page, error) {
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
func (h *Hub) keepTriggers(ctx context.Context) {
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
}
