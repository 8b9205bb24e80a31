package bridge

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff spaces out attempts to reach the database, from 50 ms up to 2 s, with jitter.
type Backoff struct{ pause time.Duration }

// Wait pauses longer than the last time, or until ctx ends.
func (b *Backoff) Wait(ctx context.Context) {
	b.pause = min(max(2*b.pause, 50*time.Millisecond), 2*time.Second)
	Sleep(ctx, b.pause/2+rand.N(b.pause/2))
}

// Reset follows a success.
func (b *Backoff) Reset() { b.pause = 0 }

// Sleep pauses, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
