package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// readPause lets messages accumulate, so that one read takes many and the
	// server does not pay for waking the reader.
	readPause = 2 * time.Millisecond
	// duplicateGrace is how long sockets are still read after the last delivery.
	duplicateGrace = 50 * time.Millisecond
)

// A pace says how eagerly a fleet reads.
type pace int

const (
	paceRelaxed pace = iota // sleeps between rounds, for throughput
	pacePrompt              // reads at once
	paceTimed               // reads at once and keeps every latency
)

// A fleet is the subscribers of a run. One goroutine reads them all, and
// allocates nothing per message, so that the load costs as little as possible.
type fleet struct {
	ledger *ledger
	reader *reader
	// reach[n] is the deliveries that the first n messages of a round of the topics make.
	reach []int
	stop  func()

	// Written by the reader after each round, which it then signals on progress.
	joined      atomic.Int64
	delivered   atomic.Int64
	lastArrival atomic.Int64
	progress    chan struct{}

	startedAt, joinedAt time.Duration
}

// join connects members and returns when the server has confirmed them all.
func (t *trial) join(ctx context.Context, p protocol, l *ledger, members []member, pace pace) (*fleet, error) {
	r, err := newReader(p, t.tls, members, pace == paceTimed)
	if err != nil {
		return nil, err
	}
	f := &fleet{ledger: l, reader: r, reach: reach(l.topics, members), progress: make(chan struct{}, 1), startedAt: now()}
	readCtx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		if err := f.read(readCtx, pace); err != nil {
			t.fail(err)
		}
	})
	f.stop = sync.OnceFunc(func() {
		cancel()
		reading.Wait()
		r.close()
	})
	t.onEnd(f.stop)

	if err := f.await(ctx, &f.joined, len(members)); err != nil {
		return nil, fmt.Errorf("join: %w", err)
	}
	f.joinedAt = now()
	return f, nil
}

func reach(topics []string, members []member) []int {
	audience := map[string]int{}
	for _, m := range members {
		for _, topic := range m.topics() {
			audience[topic]++
		}
	}
	sums := make([]int, len(topics)+1)
	for i, topic := range topics {
		sums[i+1] = sums[i] + audience[topic]
	}
	return sums
}

// audience is the mean number of deliveries that a message makes.
func (f *fleet) audience() float64 {
	round := len(f.ledger.topics)
	return float64(f.reach[round]) / float64(round)
}

func (f *fleet) read(ctx context.Context, pace pace) error {
	r := f.reader
	for ctx.Err() == nil {
		joined, delivered := r.joined, r.delivered
		drained, err := r.round()
		if err != nil {
			return err
		}
		if r.delivered > delivered {
			f.lastArrival.Store(int64(now()))
		} else if r.joined == joined {
			continue
		}
		f.delivered.Store(int64(r.delivered))
		f.joined.Store(int64(r.joined))
		select {
		case f.progress <- struct{}{}:
		default:
		}
		if pace == paceRelaxed && drained && r.joined == len(r.members) {
			time.Sleep(readPause)
		}
	}
	return nil
}

// await returns once counter has reached goal. One caller may wait at a time.
func (f *fleet) await(ctx context.Context, counter *atomic.Int64, goal int) error {
	for counter.Load() < int64(goal) {
		select {
		case <-f.progress:
		case <-time.After(stallTimeout):
			return fmt.Errorf("%d of %d arrived, then nothing for %s", counter.Load(), goal, stallTimeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// awaitBacklog returns once at most backlog messages' worth of deliveries are outstanding.
func (f *fleet) awaitBacklog(ctx context.Context, backlog int) error {
	messages, round := max(0, f.ledger.sent()-backlog), len(f.ledger.topics)
	if err := f.await(ctx, &f.delivered, messages/round*f.reach[round]+f.reach[messages%round]); err != nil {
		return fmt.Errorf("messages lost: %w", err)
	}
	return nil
}

func (f *fleet) lastArrivedAt() time.Duration { return time.Duration(f.lastArrival.Load()) }

// latencies are those of the messages sent since a time, sorted. The fleet must have finished.
func (f *fleet) latencies(since time.Duration) (latencies, error) {
	var sorted latencies
	for _, timing := range f.reader.timings {
		if timing.sentAt >= since {
			sorted = append(sorted, timing.latency)
		}
	}
	if len(sorted) == 0 {
		return nil, errors.New("the duration is too short to hold a message")
	}
	slices.Sort(sorted)
	return sorted, nil
}

type latencies []time.Duration

// percentile is in milliseconds.
func (sorted latencies) percentile(rank int) float64 {
	return milliseconds(sorted[len(sorted)*rank/100])
}

// finish closes the sockets and fails unless each received exactly what was sent.
func (f *fleet) finish(ctx context.Context) error {
	err := errors.Join(f.awaitBacklog(ctx, 0), sleep(ctx, duplicateGrace))
	f.stop()
	for i, s := range f.reader.sockets {
		if mismatch := f.ledger.check(f.reader.members[i].topics(), s.received); mismatch != nil {
			return errors.Join(err, mismatch)
		}
	}
	return err
}
