package fair

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestACrowdWithNoSubjectGetsOneShareAndDelaysNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const query, length = 10 * time.Millisecond, 100 * time.Second
		d, began := NewDatabase(0.2), time.Now()
		var used time.Duration
		var crowd sync.WaitGroup
		for range 50 {
			crowd.Go(func() {
				for time.Since(began) < length {
					_ = d.Do(t.Context(), Sender{}, func() error {
						used += query
						time.Sleep(query)
						return nil
					})
				}
			})
		}
		time.Sleep(length / 2)
		for _, other := range []Sender{{Subject: "ann"}, {Trusted: true}} {
			asked := time.Now()
			require.NoError(t, d.Do(t.Context(), other, func() error { return nil }))
			require.Zero(t, time.Since(asked))
		}
		crowd.Wait()
		require.InDelta(t, (databaseBurst + time.Since(began)/5).Seconds(), used.Seconds(), 0.1)
		require.Empty(t, d.queries.bySender)
	})
}

func TestASenderDeepInDebtIsRefusedAndLaterForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, ann := NewDatabase(0.5), Sender{Subject: "ann"}
		d.Charge(ann, time.Minute)
		require.ErrorIs(t, d.Do(t.Context(), ann, func() error { return nil }), ErrOverQuota)
		time.Sleep(2 * time.Minute)
		d.Charge(Sender{}, time.Second)
		require.NotContains(t, d.meter.fullAt, ann)
		require.NoError(t, d.Do(t.Context(), ann, func() error { return nil }))
	})
}
