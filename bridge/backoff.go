package bridge

import (
	"context"
	"errors"
	"time"

	"pgcast/internal/wait"
)

// Backoff is [wait.Backoff].
type Backoff = wait.Backoff

// Sleep is [wait.Sleep].
func Sleep(ctx context.Context, d time.Duration) bool { return wait.Sleep(ctx, d) }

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
