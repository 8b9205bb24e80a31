// Package wait has the pauses that background loops share: sleeping, waking, retrying and winding down.
package wait

import (
	"context"
	"time"
)

// Sleep pauses, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool { return For(ctx, nil, d) }

// For is a [Sleep] that a signal cuts short.
func For(ctx context.Context, signal <-chan struct{}, d time.Duration) bool {
	select {
	case <-signal:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A Wakeup wakes one loop. Notifications do not queue up.
type Wakeup chan struct{}

// NewWakeup returns a Wakeup that keeps one notification until it is received.
func NewWakeup() Wakeup { return make(Wakeup, 1) }

// Notify never blocks.
func (w Wakeup) Notify() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// Outlast returns a context that ends some time after ctx does, for work that a stopping node should finish.
func Outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		forget()
		cancel()
	}
}
