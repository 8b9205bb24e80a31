package bridge

import (
	"context"
	"errors"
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

// outageRetries take about a minute or more, which covers a restart or a failover.
const outageRetries = 60

// outlastOutage repeats a read that fails for any reason but [ErrGap].
func outlastOutage(ctx context.Context, read func() error) error {
	var retry Backoff
	for retries := 0; ; retries++ {
		err := read()
		if err == nil || errors.Is(err, ErrGap) || ctx.Err() != nil || retries == outageRetries {
			return err
		}
		retry.Wait(ctx)
	}
}

// Sleep pauses, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
