package cluster

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/internal/metrics"
)

// These tests are about when things happen, so they run on a fake clock, and over channels.

// end is a node of two, with its transport, its handler and its log.
type end struct {
	*link
	other *end
	inbox chan []byte
	// A deaf node receives nothing, and a mute one's packets vanish.
	deaf, mute atomic.Bool
	// While failure is set, sending returns it.
	failure atomic.Pointer[error]
	events  chan string
	onLog   func(line string)
}

func (*end) name() string                          { return "channels" }
func (*end) routed() bool                          { return false }
func (*end) batchPause() time.Duration             { return 0 }
func (*end) Presence(Source, bridge.Topic, []byte) {}
func (*end) SharePresence(bridge.Topic)            {}
func (*end) Topics() []bridge.Topic                { return nil }
func (*end) listen(string) func()                  { return func() {} }
func (e *end) Broadcast(_ bridge.Topic, b []byte)  { e.events <- string(b) }
func (e *end) Missed(func(bridge.Topic) bool)      { e.events <- "missed" }
func (e *end) Forget(Source)                       { e.events <- "forget" }

func (e *end) Write(line []byte) (int, error) {
	e.onLog(string(line))
	return len(line), nil
}

func (e *end) send(_ context.Context, packets []packet) error {
	if failure := e.failure.Load(); failure != nil {
		return *failure
	}
	for _, p := range packets {
		if !e.mute.Load() && !e.other.deaf.Load() {
			e.other.inbox <- p.sealed
		}
	}
	return nil
}

func (e *end) receive(ctx context.Context, l *link) {
	for {
		select {
		case sealed := <-e.inbox:
			l.accept(sealed)
		case <-ctx.Done():
			return
		}
	}
}

func (e *end) broadcast(text string) {
	(&bus{links: []*link{e.link}}).Broadcast(bridge.Topic{Name: "x"}, func() []byte { return []byte(text) })
}

func withTwoNodes(t *testing.T, test func(t *testing.T, a, b *end)) {
	synctest.Test(t, func(t *testing.T) {
		keys, err := newKeys([]byte("key"))
		require.NoError(t, err)
		a, b := &end{}, &end{}
		a.other, b.other = b, a
		for _, e := range []*end{a, b} {
			e.inbox, e.events, e.onLog = make(chan []byte, 100), make(chan string, 100), func(string) {}
			e.link = newLink(Config{Metrics: metrics.New(), Log: slog.New(slog.NewTextHandler(e, nil))}, uuid.New(), keys, e)
			e.handler = e
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer time.Sleep(leaveTimeout)
		defer running.Wait()
		defer stop()
		for _, e := range []*end{a, b} {
			e.setPeers([]listedNode{{ID: e.other.id}})
			running.Go(func() { e.run(ctx) })
			running.Go(func() { e.handshake(ctx) })
		}
		synctest.Wait()
		test(t, a, b)
	})
}

func TestASilentNodeIsForgottenWithinElevenSeconds(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		time.Sleep(heartbeatInterval / 10)
		a.broadcast("last")
		require.Equal(t, "last", <-b.events)
		a.mute.Store(true)
		died := time.Now()
		require.Equal(t, "forget", <-b.events)
		require.WithinRange(t, time.Now(), died.Add(10*time.Second), died.Add(11*time.Second))
	})
}

func TestARunningNodeThatIsNotHeardIsReportedThoughAHeartbeatIsLate(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		var reports atomic.Int32
		a.onLog = func(line string) { reports.Add(int32(strings.Count(line, "cannot be heard"))) }
		b.mute.Store(true)
		for second := range 16 {
			// The heartbeats are missing just when the node counts as silent.
			if second < 8 || second > 11 {
				a.setPeers([]listedNode{{ID: b.id}})
			}
			time.Sleep(time.Second)
		}
		require.EqualValues(t, 1, reports.Load())
	})
}

func TestANodeThatComesBackToTheDatabaseFirstIsNotReported(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		var reports atomic.Int32
		a.onLog = func(line string) { reports.Add(int32(strings.Count(line, "cannot be heard"))) }
		b.mute.Store(true)
		time.Sleep(silentAfter - time.Second)
		a.setPeers([]listedNode{{ID: b.id}})
		require.Equal(t, "forget", <-a.events)
		synctest.Wait()
		require.Zero(t, reports.Load())
	})
}

func TestAnOutageOfUnderFiveSecondsLosesNothing(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		a.failure.Store(new(context.DeadlineExceeded))
		a.broadcast("late")
		time.Sleep(5*time.Second - time.Millisecond)
		a.failure.Store(nil)
		require.Equal(t, "late", <-b.events)
	})
}

func TestABatchThatWasOvertakenIsReportedAsMissed(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		a.failure.Store(&errOvertaken)
		a.broadcast("perhaps lost")
		synctest.Wait()
		a.failure.Store(nil)
		require.Equal(t, "missed", <-b.events)
	})
}

func TestANodeIsAloneByTheTimeThatItSaysSo(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		b.mute.Store(true)
		require.Equal(t, "forget", <-a.events)
		var sharedAtEachLine []bool
		a.onLog = func(string) { sharedAtEachLine = append(sharedAtEachLine, a.shared()) }
		for range unlistedLimit {
			a.setPeers(nil)
		}
		require.Equal(t, []bool{false}, sharedAtEachLine)
	})
}

func TestQuestionsToADeafNodeDoNotPileUp(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, a, b *end) {
		b.deaf.Store(true)
		for range 3 {
			a.sync()
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		require.Empty(t, a.syncs)
	})
}
