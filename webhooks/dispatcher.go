package webhooks

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"pgcast/internal/metrics"
	"pgcast/internal/wait"
)

const (
	// What a node holds at most. The rest waits in the database, for this node or another.
	maxEndpoints = 1000
	maxRequests  = 4000
	maxHeldBytes = 256 << 20
	// What one exchange takes on at most.
	maxNewEndpoints  = 200
	maxExchangeBytes = 32 << 20
	// turn is how long a node that is full keeps a webhook, so that others get theirs.
	turn = 5 * time.Second

	// The rest after an exchange lets attempts gather into a batch.
	exchangeRest = 4 * time.Millisecond
	// Exchanges renew the leases, and find what other nodes and users have queued.
	busyInterval = 250 * time.Millisecond
	idleInterval = time.Second
	// enqueueLag is about how long after a change another node has enqueued it.
	enqueueLag = 25 * time.Millisecond
)

// dispatcher exchanges the attempts that the node has made for deliveries to make next.
type dispatcher struct {
	pool    *pgxpool.Pool
	node    uuid.UUID
	sender  *sender
	changes wait.Wakeup
	log     *slog.Logger
	metrics *metrics.Node

	bell     wait.Wakeup
	workers  sync.WaitGroup
	warnings rate.Sometimes

	mu        sync.Mutex
	endpoints map[int64]*endpoint
	// requests counts the workers of all endpoints.
	requests int
	// attempts and then ended are what the database has yet to hear of.
	attempts []attempt
	ended    []*run
	stopping bool
}

func newDispatcher(pool *pgxpool.Pool, node uuid.UUID, sender *sender, changes wait.Wakeup, counts *metrics.Node, log *slog.Logger) *dispatcher {
	return &dispatcher{
		pool: pool, node: node, sender: sender, changes: changes, metrics: counts, log: log,
		bell: wait.NewWakeup(), warnings: rate.Sometimes{First: 10, Interval: time.Second}, endpoints: map[int64]*endpoint{},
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
		if d.stopping = true; d.requests > 0 {
			d.log.Info("waiting for webhooks to answer", "requests", d.requests)
		}
	})

	trouble := wait.Trouble{Log: d.log, Message: "cannot claim webhooks; retrying"}
	for exchanges.Err() == nil {
		pause, holding, err := d.step(exchanges, requests)
		if !holding && ctx.Err() != nil {
			break
		}
		waits := ctx
		if ctx.Err() != nil {
			waits = exchanges
		}
		if !trouble.Check(waits, err) {
			d.rest(waits, pause, holding)
		}
	}
	cancelRequests()
	d.workers.Wait()
}

func (d *dispatcher) rest(ctx context.Context, pause time.Duration, holding bool) {
	wait.Sleep(ctx, exchangeRest)
	var changes <-chan struct{}
	if holding {
		// No other node can send what arrives for a webhook that is held here.
		changes, pause = d.changes, min(pause, busyInterval)
	}
	select {
	case <-changes:
		wait.For(ctx, d.bell, enqueueLag)
	case <-d.bell:
	case <-time.After(pause):
	case <-ctx.Done():
	}
}

// step makes one exchange, and returns when the next is due and whether the node holds any webhook.
func (d *dispatcher) step(ctx, requests context.Context) (pause time.Duration, holding bool, err error) {
	x := d.prepare()
	err = x.run(ctx, d.pool, d.node)

	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.attempts = slices.Concat(x.attempts, d.attempts)
		return 0, len(d.endpoints) > 0, err
	}
	for _, r := range x.runs {
		e := d.endpoints[r.webhook]
		if e == nil {
			e = newEndpoint(r.target)
			d.endpoints[r.webhook] = e
		}
		e.add(r)
	}
	for id, e := range d.endpoints {
		if len(e.busyLanes) == 0 {
			delete(d.endpoints, id) // The exchange has released it.
		}
	}
	d.startWorkers(requests)
	switch {
	case x.maxNew == 0:
		x.nextDue = idleInterval
	case len(x.runs) > 0:
		x.nextDue = min(x.nextDue, enqueueLag) // The limits of one exchange may have left some behind.
	}
	return x.nextDue, len(d.endpoints) > 0, nil
}

// prepare works out what to tell the database, and what to ask of it.
func (d *dispatcher) prepare() *exchange {
	d.mu.Lock()
	defer d.mu.Unlock()
	x := &exchange{began: time.Now(), attempts: d.attempts}
	// These lanes are free from here on, since their attempts are recorded before any more is claimed.
	for _, r := range d.ended {
		d.endpoints[r.webhook].forget(r)
	}
	d.attempts, d.ended = nil, nil

	full, heldBytes := len(d.endpoints) >= maxEndpoints, 0
	for id, e := range d.endpoints {
		if d.stopping {
			e.dropWaiting()
		}
		want := e.want()
		if d.stopping || (full && x.began.Sub(e.since) > turn) {
			want = 0
		}
		x.hold(id, want, e.busyLanes)
		heldBytes += e.heldBytes
	}
	x.maxBytes = min(maxHeldBytes-heldBytes, maxExchangeBytes)
	if !d.stopping && x.maxBytes > 0 {
		x.maxNew = min(maxEndpoints-len(d.endpoints), maxNewEndpoints)
	}
	return x
}

// startWorkers gives every endpoint one worker, and more while the node has room. The caller holds mu.
func (d *dispatcher) startWorkers(ctx context.Context) {
	for _, e := range d.endpoints {
		for len(e.waiting) > 0 && e.workers < e.target.Concurrency && (e.workers == 0 || d.requests < maxRequests) {
			r := e.next()
			e.workers++
			d.requests++
			d.workers.Go(func() { d.work(ctx, e, r) })
		}
	}
}

// work sends runs, one delivery at a time, until the endpoint has no more.
func (d *dispatcher) work(ctx context.Context, e *endpoint, r *run) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for ; r != nil; r = e.next() {
		for i := range r.deliveries {
			if d.stopping || !e.mayStart(r) {
				break
			}
			d.mu.Unlock()
			a := d.sender.send(ctx, r.target, &r.deliveries[i])
			cutOff := a.status == 0 && ctx.Err() != nil
			if !cutOff {
				d.metrics.WebhookAttempted(string(a.outcome), a.took)
				d.warn(a)
			}
			d.mu.Lock()
			if cutOff {
				break // Not the endpoint's fault, so it does not count.
			}
			d.attempts = append(d.attempts, a)
			if e.note(a); a.outcome != delivered {
				break
			}
		}
		d.ended = append(d.ended, r)
		if e.want() > 0 {
			d.bell.Notify() // Otherwise the attempts wait for a larger batch.
		}
		if e.workers > e.target.Concurrency {
			break
		}
	}
	e.workers--
	d.requests--
}

// warn logs a sample of the failures; realtime.webhook_log has them all.
func (d *dispatcher) warn(a attempt) {
	switch a.outcome {
	case delivered:
	case gone:
		d.log.Warn("a webhook answered 410, and is disabled until realtime.resume_webhook", "webhook", a.webhook)
	default:
		d.warnings.Do(func() {
			d.log.Warn("a webhook failed", "webhook", a.webhook, "message", a.messageID.String(),
				"attempt", a.number, "outcome", a.outcome, "status", a.status, "error", a.problem)
		})
	}
}
