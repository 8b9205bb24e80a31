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

// A Bell wakes one loop. Rings do not queue up.
type Bell chan struct{}

// NewBell returns a bell that keeps a ring until it is heard.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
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
