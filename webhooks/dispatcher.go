package webhooks

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/time/rate"

	"pgcast/internal/database"
	"pgcast/internal/metrics"
	"pgcast/internal/wait"
)

const (
	// These limit what a node has claimed at one time. The rest waits in the database, for this node or another.
	maxEndpoints    = 1000
	maxRequests     = 4000
	maxClaimedBytes = 256 << 20
	// These limit what one exchange claims.
	maxNewEndpoints  = 200
	maxExchangeBytes = 32 << 20
	// maxLeaseTime is how long a node that is at maxEndpoints keeps a webhook, so that the other webhooks are served too.
	maxLeaseTime = 5 * time.Second

	// The pause after an exchange lets attempts gather into a batch.
	exchangePause = 4 * time.Millisecond
	// Exchanges renew the leases, and find what other nodes and users have queued.
	busyInterval = 250 * time.Millisecond
	idleInterval = time.Second
	// With no new row for quietAfter, the dispatcher waits for one, for a delivery to fall due, or for quietInterval.
	quietAfter    = 10 * time.Second
	quietInterval = 2 * time.Minute
	// enqueueLag is about how long after a change another node has enqueued it.
	enqueueLag = 25 * time.Millisecond
)

// dispatcher claims deliveries from the database, has workers send them, and records the attempts. See [exchange].
type dispatcher struct {
	pool     *database.Pool
	node     uuid.UUID
	identity identity
	sender   *sender
	changes  wait.Wakeup
	log      *slog.Logger
	metrics  *metrics.Node

	wakeup  wait.Wakeup
	workers sync.WaitGroup
	// changedAt is when the tail last saw a new row, in epoch nanoseconds.
	changedAt atomic.Int64
	warnings  rate.Sometimes
	// holdLoggedAt is zero unless webhooks are held. Only run touches it.
	holdLoggedAt time.Time

	mu        sync.Mutex
	endpoints map[int64]*endpoint
	// requests counts the workers of all endpoints.
	requests int
	// attempts have yet to be recorded in the database. Once they are, the ordering keys of the ended runs are free again.
	attempts []attempt
	ended    []*run
	stopping bool
}

func newDispatcher(pool *database.Pool, node uuid.UUID, identity identity, sender *sender, counts *metrics.Node, log *slog.Logger) *dispatcher {
	return &dispatcher{
		pool: pool, node: node, identity: identity, sender: sender, changes: wait.NewWakeup(), metrics: counts, log: log,
		wakeup: wait.NewWakeup(), warnings: rate.Sometimes{First: 10, Interval: time.Second}, endpoints: map[int64]*endpoint{},
	}
}

func (d *dispatcher) run(ctx context.Context) {
	// Requests and exchanges outlast ctx, so that a stopping node can finish them.
	requests, cancelRequests := wait.Outlast(ctx, stopGrace)
	defer cancelRequests()
	exchanges, cancelExchanges := wait.Outlast(ctx, 2*stopGrace)
	defer cancelExchanges()
	context.AfterFunc(ctx, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.stopping = true
		if d.requests > 0 {
			d.log.Info("waiting for webhooks to answer", "requests", d.requests)
		}
	})

	d.changedAt.Store(time.Now().UnixNano())
	trouble := wait.Trouble{Log: d.log, Message: "cannot claim webhooks; retrying"}
	for exchanges.Err() == nil {
		pause, hasLeases, err := d.step(exchanges, requests)
		if !hasLeases && ctx.Err() != nil {
			break
		}
		waits := ctx
		if ctx.Err() != nil {
			waits = exchanges
		}
		if !trouble.Check(waits, err) {
			d.sleep(waits, pause, hasLeases)
		}
	}
	cancelRequests()
	d.workers.Wait()
}

func (d *dispatcher) sleep(ctx context.Context, pause time.Duration, hasLeases bool) {
	wait.Sleep(ctx, exchangePause)
	var changes <-chan struct{}
	switch {
	case hasLeases:
		// No other node can send what arrives for a webhook that this one has leased.
		changes, pause = d.changes, min(pause, busyInterval)
	case d.isQuiet():
		changes = d.changes
	default:
		pause = min(pause, idleInterval)
	}
	select {
	case <-changes:
		wait.For(ctx, d.wakeup, enqueueLag)
	case <-d.wakeup:
	case <-time.After(pause):
	case <-ctx.Done():
	}
}

// isQuiet reports whether no row has arrived for a while. It is never true while webhooks
// are held, since the database learns from the exchanges that a held node is still running.
func (d *dispatcher) isQuiet() bool {
	return d.holdLoggedAt.IsZero() && time.Since(time.Unix(0, d.changedAt.Load())) > quietAfter
}

// step makes one exchange, and returns when the next is due and whether the node has leased any webhook.
func (d *dispatcher) step(ctx, requests context.Context) (pause time.Duration, hasLeases bool, err error) {
	x := d.prepare()
	err = x.run(ctx, d.pool, d.node, d.identity)
	if err == nil {
		d.reportHold(!x.maySend)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.attempts = slices.Concat(x.attempts, d.attempts)
		return 0, len(d.endpoints) > 0, err
	}
	for _, r := range x.runs {
		e := d.endpoints[r.webhook]
		if e == nil {
			e = &endpoint{since: time.Now(), busyKeys: map[int64]struct{}{}, prefetch: 2 * r.target.Concurrency}
			d.endpoints[r.webhook] = e
		}
		e.add(r)
	}
	for id, e := range d.endpoints {
		if len(e.busyKeys) == 0 {
			delete(d.endpoints, id) // The exchange has released it.
		}
	}
	d.startWorkers(requests)
	switch {
	case x.maxNew == 0 || !x.maySend:
		x.nextDue = idleInterval
	case len(x.runs) > 0:
		x.nextDue = min(x.nextDue, enqueueLag) // The limits of one exchange may have left some behind.
	}
	return x.nextDue, len(d.endpoints) > 0, nil
}

// reportHold logs when a hold begins or ends, and every minute while it lasts.
func (d *dispatcher) reportHold(onHold bool) {
	switch {
	case onHold && time.Since(d.holdLoggedAt) > time.Minute:
		d.holdLoggedAt = time.Now()
		d.log.Error("webhooks are held: this database looks like a copy, since both this node's keys and its address differ from those that last sent. " +
			"Remove the webhooks that it must not call, and then run: select realtime.release_webhook_hold();")
	case !onHold && !d.holdLoggedAt.IsZero():
		d.holdLoggedAt = time.Time{}
		d.log.Info("the hold on webhooks is released")
	}
}

// prepare works out what to tell the database, and what to ask of it.
func (d *dispatcher) prepare() *exchange {
	d.mu.Lock()
	defer d.mu.Unlock()
	x := &exchange{began: time.Now(), attempts: d.attempts}
	// These ordering keys are free from here on, since their attempts are recorded before any more is claimed.
	for _, r := range d.ended {
		d.endpoints[r.webhook].forget(r)
	}
	d.attempts, d.ended = nil, nil

	full, claimedBytes := len(d.endpoints) >= maxEndpoints, 0
	for id, e := range d.endpoints {
		if d.stopping {
			e.dropWaiting()
		}
		want := e.want()
		if d.stopping || (full && x.began.Sub(e.since) > maxLeaseTime) {
			want = 0
		}
		x.renew(id, want, e.busyKeys)
		claimedBytes += e.claimedBytes
	}
	x.maxBytes = min(maxClaimedBytes-claimedBytes, maxExchangeBytes)
	if !d.stopping && x.maxBytes > 0 {
		x.maxNew = min(maxEndpoints-len(d.endpoints), maxNewEndpoints)
	}
	return x
}
