package hub

import (
	"context"
	"log/slog"
	"math"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/bridge/tail"
	"pgcast/internal/budget"
	"pgcast/internal/database"
	"pgcast/internal/metrics"
	"pgcast/internal/pgtest"
)

// stallingSink takes as many messages as it has capacity for, and says when it is waited for without end.
type stallingSink struct {
	capacity int
	events   chan string
	declined weak.Pointer[byte]
	stalled  chan chan int
	failed   chan error
}

func (s *stallingSink) Deliver(m *bridge.Message) bool {
	if s.capacity == 0 {
		s.declined = weak.Make(&m.Payload[0])
		return false
	}
	s.capacity--
	s.events <- m.Event
	return true
}

var testAccount = budget.New(1<<40, 1<<40, nil).Open(nil)

func (*stallingSink) Cork()   {}
func (*stallingSink) Uncork() {}

func (*stallingSink) Account() *budget.Account { return testAccount }

func (s *stallingSink) WaitForCapacity(ctx context.Context) error {
	if _, impatient := ctx.Deadline(); impatient {
		<-ctx.Done()
		return ctx.Err()
	}
	capacity := make(chan int)
	s.stalled <- capacity
	s.capacity = <-capacity
	return nil
}

func (s *stallingSink) Revoke(*string) {}
func (s *stallingSink) Fail(err error) { s.failed <- err }

// alone is the bus of a node that has no others.
type alone struct{ Bus }

func (alone) Listen(bridge.Topic) func() { return func() {} }

// runHub returns a hub whose history has short pages.
func runHub(t *testing.T, db *pgtest.DB, others ...tail.Observer) *Hub {
	t.Helper()
	config, err := database.ParseURL("url", db.URL)
	require.NoError(t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: 2})
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	counts := metrics.New()
	reader, err := tail.New(t.Context(), tail.Config{
		Pool: pool, EchoPool: pool, Listen: config, ResetPools: pool.Reset, Metrics: counts, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	h := New(Config{Tail: reader, Bus: alone{}, History: feed.New(pool, 100), Cursors: cursor.NewCodec([]byte("key")), Metrics: counts})
	t.Cleanup(h.Close)
	var running sync.WaitGroup
	running.Go(func() { reader.Run(t.Context(), append(others, h)...) })
	t.Cleanup(running.Wait)
	return h
}

func TestAStalledBacklogIsLetGoAndReadAgain(t *testing.T) {
	t.Parallel()
	const count = 900
	db := pgtest.New(t)
	h := runHub(t, db)
	start, err := h.config.History.Snapshot(t.Context())
	require.NoError(t, err)
	// Some payloads travel with their rows, and some are loaded apart.
	db.Exec("select realtime.send(jsonb_build_object('x', repeat('x', n % 2 * 20000)), n::text, 'a') from generate_series(1, $1::int) n", count)

	for name, past := range map[string]Past{
		"resume": {Resume: true, After: h.config.Cursors.For("a", true).Encode(cursor.At(start))},
		"replay": {Replay: &Replay{Since: time.Unix(0, 0), Limit: count}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sink := &stallingSink{capacity: 150, events: make(chan string, 2*count), stalled: make(chan chan int), failed: make(chan error, 1)}
			subscription, err := h.Subscribe(t.Context(), bridge.Topic{Name: "a", Private: true}, sink)
			require.NoError(t, err)
			defer subscription.Close()
			subscription.SetAccess(Access{Reads: authz.ReadBroadcast, Until: math.MaxInt64}, nil)
			_, err = subscription.Start(t.Context(), past)
			require.NoError(t, err)

			for _, capacity := range []int{1, count} {
				goOn := <-sink.stalled
				runtime.GC()
				require.Nil(t, sink.declined.Value(), "the payload is still held")
				goOn <- capacity
			}
			for n := 1; n <= count; n++ {
				select {
				case event := <-sink.events:
					require.Equal(t, strconv.Itoa(n), event)
				case err := <-sink.failed:
					require.NoError(t, err)
				}
			}
		})
	}
}
