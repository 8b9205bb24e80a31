package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

func steady() scenario {
	return latencyScenario(1000,
		percentile{row{"steady-p50", "ms", atMost(1.0 / 3)}, 50},
		percentile{row{"steady-p99", "ms", atMost(1.0 / 3)}, 99})
}

func idle() scenario {
	return latencyScenario(50, percentile{row{"idle-p50", "ms", atMost(1)}, 50})
}

type percentile struct {
	row
	rank int
}

const latencySockets, latencyWriters = 1000, 8

func latencyScenario(perSecond int, percentiles ...percentile) scenario {
	run := func(ctx context.Context, t *trial) (figures, error) {
		sorted, err := measureLatencies(ctx, t, perSecond)
		if err != nil {
			return nil, err
		}
		result := figures{}
		for _, p := range percentiles {
			result[p.name] = sorted.percentile(p.rank)
		}
		return result, nil
	}
	s := againstCentrifugo(fmt.Sprintf("%d commits/s, %d sockets on a topic each, from send to socket", perSecond, latencySockets), run)
	for _, p := range percentiles {
		s.rows = append(s.rows, p.row)
	}
	return s
}

// measureLatencies returns the sorted latencies of messages sent after the warm-up.
func measureLatencies(ctx context.Context, t *trial, perSecond int) (latencies, error) {
	s, f, err := t.subscribe(ctx, serverOptions{}, latencySockets, topicNames(latencySockets), paceTimed)
	if err != nil {
		return nil, err
	}
	writers, err := t.writers(ctx, latencyWriters, s.sendSQL)
	if err != nil {
		return nil, err
	}

	// Messages are stamped on schedule and then queue, so the wait for a free
	// writer counts: a stalled server cannot hide by slowing the senders.
	interval := time.Second / time.Duration(perSecond)
	due := make(chan []outgoing, (t.cfg.WarmUp+t.cfg.Duration)/interval)
	var scheduler errgroup.Group
	scheduler.Go(func() error {
		defer close(due)
		for at, left := now(), cap(due); left > 0; at, left = at+interval, left-1 {
			if err := sleep(ctx, at-now()); err != nil {
				return err
			}
			due <- f.ledger.next(1)
		}
		return nil
	})
	var measuredFrom time.Duration
	err = t.drive(ctx, writers,
		func(context.Context) ([]outgoing, error) { return <-due, nil },
		func() { measuredFrom = now() },
		func() error { return f.awaitBacklog(ctx, 0) })
	if err := errors.Join(err, scheduler.Wait()); err != nil {
		return nil, err
	}
	if err := f.finish(ctx); err != nil {
		return nil, err
	}
	return f.latencies(measuredFrom)
}
