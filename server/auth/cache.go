package auth

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	// refreshEvery bounds how long a withdrawn key is honoured while its source is up.
	refreshEvery   = 5 * time.Minute
	refreshTimeout = 15 * time.Second
	firstRetry     = time.Second
	lastRetry      = time.Minute

	// Anyone can send a token that no key verifies, so the loads that such tokens
	// cause are few and short.
	demandEvery   = 5 * time.Second
	demandBurst   = 2
	demandTimeout = 3 * time.Second
)

type loadFunc func(context.Context) ([]publicKey, error)

// keyCache holds the last keys that a source gave. Reading them takes no lock,
// and at most one load runs at a time, on the goroutine that asked for it.
type keyCache struct {
	load    loadFunc
	log     *slog.Logger
	current atomic.Pointer[keySet]
	demands *rate.Limiter

	mu      sync.Mutex
	loading chan struct{} // Closed when the load in flight ends; nil if there is none.
	failure string        // Why the last load failed; empty if it did not.
}

func newKeyCache(load loadFunc, log *slog.Logger) *keyCache {
	c := &keyCache{load: load, log: log, demands: rate.NewLimiter(rate.Every(demandEvery), demandBurst)}
	c.current.Store(&keySet{})
	return c
}

// keepFresh loads the keys now and at intervals, sooner after a failure, until ctx ends.
func (c *keyCache) keepFresh(ctx context.Context) {
	retry := firstRetry
	for {
		c.mu.Lock()
		idle := c.loading == nil
		if idle {
			c.loading = make(chan struct{})
		}
		c.mu.Unlock()

		pause := retry
		if idle && c.reload(ctx, refreshTimeout) {
			pause, retry = refreshEvery, firstRetry
		} else {
			retry = min(2*retry, lastRetry)
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// demand loads the keys again, after the set tried has failed to verify a token. It reports whether they were loaded
// after the call began: only then is a key that they lack known not to exist.
func (c *keyCache) demand(ctx context.Context, tried *keySet) bool {
	c.mu.Lock()
	loading, failing, replaced := c.loading, c.failure != "", c.current.Load() != tried
	lead := loading == nil && !replaced && c.demands.Allow()
	if lead {
		c.loading = make(chan struct{})
	}
	c.mu.Unlock()

	if lead {
		// Other requests wait for this load, so it must go on if the caller disconnects.
		return c.reload(context.WithoutCancel(ctx), demandTimeout)
	}
	// Requests do not wait for a source whose last load failed.
	if loading != nil && !failing {
		wait.For(ctx, loading, demandTimeout)
	}
	return false
}

// reload runs the load that the caller claimed by setting c.loading.
func (c *keyCache) reload(ctx context.Context, timeout time.Duration) bool {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var keys []publicKey
	err := panics.Try("keys", func() (err error) {
		keys, err = c.load(limited)
		return err
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	// Waiters read the keys without the lock, so they wake only once the new ones are in place.
	defer close(c.loading)
	c.loading = nil
	if err != nil {
		if ctx.Err() == nil && err.Error() != c.failure {
			c.log.Warn("cannot load signing keys; keeping the last ones and retrying", "kept", len(c.current.Load().keys), "error", err)
		}
		c.failure = err.Error()
		return false
	}
	previous := c.current.Swap(&keySet{keys: keys, loaded: true})
	if !previous.loaded || c.failure != "" || len(keys) != len(previous.keys) {
		if len(keys) == 0 {
			c.log.Warn("the key set has no usable signing key: " + usableKeys)
		} else {
			c.log.Info("loaded signing keys", "count", len(keys))
		}
	}
	c.failure = ""
	return true
}
