package hub

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/internal/metrics"
)

// scriptedBacklog returns its results in turn, where nil is a page that leaves more to read. Then it is live.
type scriptedBacklog struct {
	results []error
	waits   int
	failure error
}

func (b *scriptedBacklog) Deliver(context.Context) (bool, error) {
	if len(b.results) == 0 {
		return true, nil
	}
	err := b.results[0]
	b.results = b.results[1:]
	return false, err
}

func (b *scriptedBacklog) WaitForCapacity(context.Context) error {
	b.waits++
	return nil
}

func (b *scriptedBacklog) Fail(err error) { b.failure = err }

func TestCatchingUpRetriesOnlyTemporaryErrors(t *testing.T) {
	outage := slices.Repeat([]error{io.EOF}, outageRetries)
	timeout, broken := &bridge.PolicyError{SQLState: "57014"}, &bridge.PolicyError{SQLState: "42703"}
	for name, c := range map[string]struct {
		results []error
		waits   int
		failure error
	}{
		"two outages":             {results: slices.Concat(outage, []error{nil}, outage), waits: 1},
		"an outage without end":   {results: append(outage, io.EOF), failure: io.EOF},
		"a policy that timed out": {results: []error{timeout}},
		"a broken policy":         {results: []error{broken}, failure: broken},
		"a gap":                   {results: []error{nil, bridge.ErrGap}, waits: 1, failure: bridge.ErrGap},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, backlog := New(Config{Metrics: metrics.New()}), &scriptedBacklog{results: c.results}
				h.CatchUp(&Follower{}, backlog)
				h.Close()
				require.Equal(t, &scriptedBacklog{results: []error{}, waits: c.waits, failure: c.failure}, backlog)
			})
		})
	}
}

func TestAStoppedFollowerGivesUpWithoutFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, backlog := New(Config{Metrics: metrics.New()}), &scriptedBacklog{results: slices.Repeat([]error{io.EOF}, 10)}
		var f Follower
		h.CatchUp(&f, backlog)
		synctest.Wait()
		require.True(t, f.Stop())
		h.Close()
		require.NotEmpty(t, backlog.results)
		require.NoError(t, backlog.failure)
	})
}
