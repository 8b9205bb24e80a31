package wait

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

// Backoff spaces out attempts to reach a server, from 50 ms up to 2 s, with jitter.
type Backoff struct{ pause time.Duration }

// Wait pauses longer than the last time, or until ctx ends.
func (b *Backoff) Wait(ctx context.Context) {
	b.pause = min(max(2*b.pause, 50*time.Millisecond), 2*time.Second)
	Sleep(ctx, b.pause/2+rand.N(b.pause/2))
}

// Reset follows a success.
func (b *Backoff) Reset() { b.pause = 0 }

// Trouble is a [Backoff] that logs a lasting failure once.
type Trouble struct {
	Log     *slog.Logger
	Message string

	last  string
	retry Backoff
}

// Check reports whether err is an error. If so, it logs it unless it is the same as the last one, and pauses.
func (t *Trouble) Check(ctx context.Context, err error) bool {
	if err == nil {
		t.last = ""
		t.retry.Reset()
		return false
	}
	if ctx.Err() == nil && err.Error() != t.last {
		t.last = err.Error()
		t.Log.Warn(t.Message, "error", err)
	}
	t.retry.Wait(ctx)
	return true
}
