package webhooks

import (
	"context"

	"pgcast/internal/panics"
)

// startWorkers gives every endpoint one worker, and more while the node has capacity. The caller holds mu.
func (d *dispatcher) startWorkers(ctx context.Context) {
	for _, e := range d.endpoints {
		for len(e.waiting) > 0 && e.workers < e.target.Concurrency && (e.workers == 0 || d.requests < maxRequests) {
			r := e.next()
			e.workers++
			d.requests++
			d.workers.Go(func() { _ = panics.Catch("webhook", func() { d.work(ctx, e, r) }) })
		}
	}
}

// work sends runs, one delivery at a time, until the endpoint has no more.
func (d *dispatcher) work(ctx context.Context, e *endpoint, r *run) {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer func() {
		e.workers--
		d.requests--
	}()
	for ; r != nil; r = e.next() {
		d.sendRun(ctx, e, r)
		if e.workers > e.target.Concurrency {
			break
		}
	}
}

// sendRun stops at the first delivery that fails. The caller holds mu.
func (d *dispatcher) sendRun(ctx context.Context, e *endpoint, r *run) {
	defer func() {
		d.ended = append(d.ended, r)
		if e.want() > 0 {
			d.wakeup.Notify() // Otherwise the attempts wait for a larger batch.
		}
	}()
	for i := range r.deliveries {
		if d.stopping || !e.mayStart(r) {
			return
		}
		a, cutOff := d.attemptUnlocked(ctx, r.target, &r.deliveries[i])
		if cutOff {
			return // The node is stopping, so the attempt does not count against the endpoint.
		}
		d.attempts = append(d.attempts, a)
		if e.note(a); a.outcome != delivered {
			return
		}
	}
}

// attemptUnlocked releases mu, which the caller holds, for the time of one attempt.
func (d *dispatcher) attemptUnlocked(ctx context.Context, t *target, next *delivery) (a attempt, cutOff bool) {
	d.mu.Unlock()
	defer d.mu.Lock()
	a = d.sender.send(ctx, t, next)
	if cutOff = a.status == 0 && ctx.Err() != nil; !cutOff {
		d.metrics.WebhookAttempted(string(a.outcome), a.took)
		d.warn(a)
	}
	return a, cutOff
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
