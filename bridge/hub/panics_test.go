package hub

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/tail"
	"pgcast/internal/panics"
	"pgcast/internal/pgtest"
)

// faultySink has a bug that one event triggers.
type faultySink struct {
	stallingSink
	fatal string
}

func (s *faultySink) Deliver(m *bridge.Message) bool {
	if m.Event == s.fatal {
		panic("in Deliver")
	}
	s.events <- m.Event
	return true
}

func (*faultySink) Cork()                                 {}
func (*faultySink) Uncork()                               {}
func (*faultySink) WaitForCapacity(context.Context) error { return nil }

// faultyObserver has a bug that the event "poison" triggers, every time that it is read.
type faultyObserver struct{ tail.ProgressFunc }

func (faultyObserver) Messages(messages []*bridge.Message) {
	if messages[0].Event == "poison" {
		panic("in Messages")
	}
}

func subscribeFaulty(t *testing.T, h *Hub, fatal string, past Past) *faultySink {
	t.Helper()
	sink := &faultySink{stallingSink{events: make(chan string, 10), failed: make(chan error, 1)}, fatal}
	subscription, err := h.Subscribe(t.Context(), bridge.Topic{Name: "a", Private: true}, sink)
	require.NoError(t, err)
	t.Cleanup(subscription.Close)
	subscription.SetAccess(Access{Reads: authz.ReadBroadcast, Until: math.MaxInt64}, nil)
	_, err = subscription.Start(t.Context(), past)
	require.NoError(t, err)
	return sink
}

func next[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(pgtest.Patience):
		require.FailNow(t, "nothing came")
	}
	return value
}

func TestAPanicInASinkEndsOnlyItsSubscription(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	h := runHub(t, db)
	live, bystander := subscribeFaulty(t, h, "2", Past{}), subscribeFaulty(t, h, "", Past{})
	db.Exec("select realtime.send('{}', n::text, 'a') from generate_series(1, 3) n")
	for _, event := range []string{"1", "2", "3"} {
		require.Equal(t, event, next(t, bystander.events))
	}
	replaying := subscribeFaulty(t, h, "2", Past{Replay: &Replay{Since: time.Unix(0, 0), Limit: 10}})
	for _, sink := range []*faultySink{live, replaying} {
		require.ErrorIs(t, next(t, sink.failed), panics.ErrPanicked)
		require.Equal(t, "1", next(t, sink.events))
		require.Empty(t, sink.events)
	}
	db.Exec("select realtime.send('{}', '4', 'a')")
	require.Equal(t, "4", next(t, bystander.events))
}

func TestAfterAPanicTheTailReportsAGapAndGoesOn(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	h := runHub(t, db, faultyObserver{func(tail.Progress) {}})
	before := subscribeFaulty(t, h, "", Past{})
	db.Exec("select realtime.send('{}', 'poison', 'a')")
	require.ErrorIs(t, next(t, before.failed), bridge.ErrGap)

	after := subscribeFaulty(t, h, "", Past{})
	db.Exec("select realtime.send('{}', 'fine', 'a')")
	require.Equal(t, "fine", next(t, after.events))
}
