package hub

import (
	"context"
	"errors"
	"sync"

	"pgcast/bridge"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

// outageRetries take about a minute or more, which covers a restart or a failover.
const outageRetries = 60

// Follower is the part of a subscription that messages and row changes have in common: it is open or
// closed, and while open it is either live or catching up. The zero value is open and live.
//
// A live subscriber is offered rows as they are read for everybody. When it declines one, or the
// rows cannot be read for it, its owner stops offering and calls [Hub.CatchUp]. The table is the
// queue, so a slow subscriber delays nobody, and an outage of the database loses nothing.
type Follower struct {
	mu     sync.Mutex
	closed bool
	// stopCatchUp cancels the goroutine that is catching up, if there is one.
	stopCatchUp context.CancelFunc
}

// Backlog is what a subscriber that is behind has yet to get.
type Backlog interface {
	// Deliver passes on stored rows, and reports whether the subscriber is live again. If not, it is called
	// again after WaitForCapacity. It is also called again after an error, so it must keep its position.
	Deliver(ctx context.Context) (live bool, err error)
	// WaitForCapacity returns when the subscriber may take more. It fails only because ctx has ended.
	WaitForCapacity(ctx context.Context) error
	// Fail says that the rows cannot be delivered, for a reason that [Retry] gave up on.
	Fail(err error)
}

// CatchUp works off a backlog on a new goroutine, until the subscriber is live or the follower is closed.
func (h *Hub) CatchUp(f *Follower, backlog Backlog) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h.catchUpLocked(f, backlog)
}

func (h *Hub) catchUpLocked(f *Follower, backlog Backlog) {
	if f.closed {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	f.stopCatchUp = cancel
	h.config.Metrics.CatchUps.Inc()
	h.catchUps.Go(func() {
		defer cancel()
		if err := panics.Try("subscription", func() error { return workOff(ctx, backlog) }); err != nil && ctx.Err() == nil {
			_ = panics.Catch("subscription", func() { backlog.Fail(err) })
		}
	})
}

func workOff(ctx context.Context, backlog Backlog) error {
	for ctx.Err() == nil {
		var live bool
		err := Retry(ctx, func() (err error) {
			live, err = backlog.Deliver(ctx)
			return err
		})
		if err != nil || live {
			return err
		}
		if err := backlog.WaitForCapacity(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Retry is the one policy for errors in reading stored rows. It repeats read for about a minute, unless
// the error is one that cannot pass: [bridge.ErrGap], a panic, or a *[bridge.PolicyError] that is not temporary.
func Retry(ctx context.Context, read func() error) error {
	var backoff wait.Backoff
	for retries := 0; ; retries++ {
		err := panics.Try("subscription", read)
		if err == nil || !temporary(err) || ctx.Err() != nil || retries == outageRetries {
			return err
		}
		backoff.Wait(ctx)
	}
}

func temporary(err error) bool {
	if policy, ok := errors.AsType[*bridge.PolicyError](err); ok {
		return policy.Temporary()
	}
	return !errors.Is(err, bridge.ErrGap) && !errors.Is(err, panics.ErrPanicked)
}

// IfOpen calls deliver under the follower's lock, unless the follower is closed.
func (f *Follower) IfOpen(deliver func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		deliver()
	}
}

// Stop closes the follower and cancels its catch-up. No call of [Follower.IfOpen] delivers once it has returned.
func (f *Follower) Stop() (wasOpen bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopCatchUp != nil {
		f.stopCatchUp()
	}
	wasOpen, f.closed = !f.closed, true
	return wasOpen
}

// Closed reports whether Stop has been called.
func (f *Follower) Closed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closed
}
