package auth

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// scripted is a source of keys that works on synctest's clock, as a socket cannot.
type scripted struct {
	mu      sync.Mutex
	signers []signer
	delay   time.Duration
	loads   int
}

// set makes later loads take delay and then give these keys, or fail if there are none.
func (s *scripted) set(delay time.Duration, signers ...signer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay, s.signers = delay, signers
}

func (s *scripted) load(ctx context.Context) (keys []publicKey, err error) {
	s.mu.Lock()
	s.loads++
	delay, signers := s.delay, s.signers
	s.mu.Unlock()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(delay):
	}
	if signers == nil {
		return nil, errors.New("down")
	}
	for _, signer := range signers {
		keys = append(keys, publicKey{id: signer.id, key: signer.key.Public()})
	}
	return keys, nil
}

func newScripted(t *testing.T) (*Authenticator, *scripted) {
	a, s := newAuthenticator(t, Config{JWTSecret: jwtSecret}), &scripted{}
	a.sources = []*source{{keys: newKeyCache(s.load, slog.New(slog.DiscardHandler))}}
	return a, s
}

// crowd presents token from 50 clients at once, and counts those accepted and those that waited.
func crowd(t *testing.T, a *Authenticator, token string) (admitted, waited int) {
	var mu sync.Mutex
	var group sync.WaitGroup
	start := time.Now()
	for range 50 {
		group.Go(func() {
			_, err := a.Authenticate(t.Context(), token)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				admitted++
			}
			if time.Since(start) > 0 {
				waited++
			}
		})
	}
	group.Wait()
	return admitted, waited
}

func TestACrowdSharesOneLoadThatOutlivesItsLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, source := newScripted(t)
		s := newSigner("1")
		source.set(time.Second, s)
		token := s.sign(t, "")
		ctx, hangUp := context.WithCancel(t.Context())
		go func() { _, _ = a.Authenticate(ctx, token) }()
		synctest.Wait()
		hangUp()

		admitted, _ := crowd(t, a, token)
		require.Equal(t, 50, admitted)
		require.Equal(t, 1, source.loads)
	})
}

func TestJunkNeitherHammersTheIssuerNorBlocksRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, source := newScripted(t)
		source.set(0, newSigner("old"))
		junk := newSigner("junk").sign(t, "")
		for range 600 {
			refused(t, a, junk, "Jwt")
			time.Sleep(100 * time.Millisecond)
		}
		require.LessOrEqual(t, source.loads, 14)

		refused(t, a, junk, "Jwt")
		next := newSigner("new")
		source.set(0, next)
		refused(t, a, next.sign(t, ""), "JwtKeysUnavailable")
		time.Sleep(demandEvery)
		accepted(t, a, next.sign(t, ""))
	})
}

func TestAHangingIssuerDelaysFewAndBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, source := newScripted(t)
		s := newSigner("1")
		source.set(0, s)
		accepted(t, a, s.sign(t, ""))

		source.set(time.Hour)
		junk, start := newSigner("junk").sign(t, ""), time.Now()
		crowd(t, a, junk)
		require.Equal(t, demandTimeout, time.Since(start))

		time.Sleep(demandEvery)
		_, waited := crowd(t, a, junk)
		require.Equal(t, 1, waited)
		admitted, waited := crowd(t, a, s.sign(t, ""))
		require.Equal(t, 50, admitted)
		require.Zero(t, waited)
	})
}

func TestRunRetriesAndDropsWithdrawnKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, source := newScripted(t)
		a.sources[0].keys.demands.SetBurst(0) // Only Run loads.
		s := newSigner("1")
		token := s.sign(t, "")
		run(t, a)
		time.Sleep(time.Hour)
		refused(t, a, token, "JwtKeysUnavailable")

		source.set(0, s)
		time.Sleep(lastRetry + time.Second)
		accepted(t, a, token)

		source.set(0)
		time.Sleep(24 * time.Hour)
		accepted(t, a, token)

		source.set(0, s)
		time.Sleep(lastRetry + time.Second)
		source.set(0, newSigner("1"))
		time.Sleep(refreshEvery)
		refused(t, a, token, "JwtSignatureError")
	})
}

func TestAPanicInALoadIsAFailedLoadAndBlocksNoLaterOne(t *testing.T) {
	loads := 0
	cache := newKeyCache(func(context.Context) ([]publicKey, error) {
		if loads++; loads == 1 {
			panic("in load")
		}
		return nil, nil
	}, slog.New(slog.DiscardHandler))
	require.False(t, cache.demand(t.Context(), cache.current.Load()))
	require.True(t, cache.demand(t.Context(), cache.current.Load()))
}
