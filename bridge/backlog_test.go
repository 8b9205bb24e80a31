package bridge

import (
	"context"
	"log/slog"
	"runtime"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// stallingSink takes as many messages as it has room for, and says when it is waited for without end.
type stallingSink struct {
	room     int
	events   chan string
	declined weak.Pointer[byte]
	stalled  chan chan int
	failed   chan error
}

func (s *stallingSink) Deliver(m *Message, _ int64) bool {
	if s.room == 0 {
		s.declined = weak.Make(&m.Payload[0])
		return false
	}
	s.room--
	s.events <- m.Event
	return true
}

func (s *stallingSink) WaitForRoom(ctx context.Context) error {
	if _, impatient := ctx.Deadline(); impatient {
		<-ctx.Done()
		return ctx.Err()
	}
	room := make(chan int)
	s.stalled <- room
	s.room = <-room
	return nil
}

func (s *stallingSink) Revoke(*string) {}
func (s *stallingSink) Fail(err error) { s.failed <- err }

func runBridge(t *testing.T, db *pgtest.DB) *Bridge {
	t.Helper()
	b, err := Open(t.Context(), Config{DatabaseURL: db.URL, ProbeConnections: 1, HistoryConnections: 1}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	stopped := make(chan error, 1)
	go func() { stopped <- b.Run(t.Context()) }()
	t.Cleanup(func() {
		require.NoError(t, <-stopped)
		b.Close()
	})
	return b
}

func TestAStalledBacklogIsLetGoAndReadAgain(t *testing.T) {
	t.Parallel()
	const count = 900
	db := pgtest.New(t)
	b := runBridge(t, db)
	b.history.pageRows = 100
	start := newFollower(t, b.history, nil).position(t)
	// Some payloads travel with their rows, and some are loaded apart.
	db.Exec("select realtime.send(jsonb_build_object('x', repeat('x', n % 2 * 20000)), n::text, 'a') from generate_series(1, $1::int) n", count)

	for name, past := range map[string]Past{
		"resume": {Resume: true, After: b.Cursors.Encode(start)},
		"replay": {Replay: &Replay{Since: time.Unix(0, 0), Limit: count}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sink := &stallingSink{room: 150, events: make(chan string, 2*count), stalled: make(chan chan int), failed: make(chan error, 1)}
			subscription, err := b.Subscribe(t.Context(), Topic{"a", true}, sink)
			require.NoError(t, err)
			defer subscription.Close()
			require.NoError(t, subscription.Start(t.Context(), past, func(Start) {}))

			for _, room := range []int{1, count} {
				goOn := <-sink.stalled
				runtime.GC()
				require.Nil(t, sink.declined.Value(), "the payload is still held")
				goOn <- room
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
