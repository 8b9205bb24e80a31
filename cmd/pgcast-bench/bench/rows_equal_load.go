package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	equalLoadWriters = 8
	// CPU time is counted in steps of 10 ms, and these loads use little, so they last longer than the others.
	equalLoadStretch = 2
	corePercent      = "% of a core"
)

// An equalLoad is a rate of commits, one message each, that every server can carry. Its figures
// are named after it: the latencies "-p50" and "-p99", the server's "-cpu", and the CPU time of
// the server's own database connections, "-reader".
type equalLoad struct {
	name                       string
	perSecond, sockets, topics int
}

func equalLoadScenarios() []scenario {
	const allowedReaderPercent = 6
	steady, rooms, light := equalLoad{"steady", 1000, 1000, 1000}, equalLoad{"rooms", 500, 10_000, 100}, equalLoad{"light", 50, 1000, 1000}
	reader := steady.against("allowed", program{}, row{"steady-reader", corePercent, atMost(1)})
	reader.published = figures{"steady-reader": allowedReaderPercent}
	return []scenario{
		steady.against("the floor", floorProgram, row{"steady-p50", "ms", atMost(2)}),
		steady.against("Centrifugo", centrifugoProgram, row{"steady-p99", "ms", atMost(1.0 / 3)}, row{"steady-cpu", corePercent, atMost(1.0 / 4)}),
		reader,
		rooms.against("the floor", floorProgram, row{"rooms-cpu", corePercent, atMost(1.15)}),
		rooms.against("Centrifugo", centrifugoProgram, row{"rooms-p99", "ms", atMost(1.0 / 10)}),
		light.against("Centrifugo", centrifugoProgram, row{"light-p50", "ms", atMost(1)}),
	}
}

func (load equalLoad) against(label string, baseline program, rows ...row) scenario {
	return scenario{
		load:     fmt.Sprintf("%d commits/s, %d sockets on %d topics; latency is from send to socket", load.perSecond, load.sockets, load.topics),
		subject:  contender{"pgcast", pgcastProgram, load.run},
		baseline: contender{label, baseline, load.run},
		rows:     rows,
	}
}

func (load equalLoad) run(ctx context.Context, t *trial) (figures, error) {
	t.cfg.Duration *= equalLoadStretch
	s, f, err := t.subscribe(ctx, serverOptions{}, load.sockets, topicNames(load.topics), paceTimed)
	if err != nil {
		return nil, err
	}
	writers, err := t.writers(ctx, equalLoadWriters, s.sendSQL)
	if err != nil {
		return nil, err
	}

	// Messages are stamped on schedule and then queue, so the wait for a free
	// writer counts: a stalled server cannot hide by slowing the senders.
	interval := time.Second / time.Duration(load.perSecond)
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
	var backendsBefore map[int]float64
	var beforeErr error
	err = t.drive(ctx, writers,
		func(context.Context) ([]outgoing, error) { return <-due, nil },
		func() {
			measuredFrom = now()
			backendsBefore, beforeErr = t.cluster.nodeBackends(ctx)
		},
		func() error { return f.awaitBacklog(ctx, 0) })
	backends, afterErr := t.cluster.nodeBackends(ctx)
	if err := errors.Join(err, beforeErr, afterErr, scheduler.Wait()); err != nil {
		return nil, err
	}
	if err := f.finish(ctx); err != nil {
		return nil, err
	}
	sorted, err := f.latencies(measuredFrom)
	if err != nil {
		return nil, err
	}
	var readerSeconds float64
	for pid, seconds := range backends {
		readerSeconds += seconds - backendsBefore[pid]
	}
	used := t.outcome.usage
	return figures{
		load.name + "-p50": sorted.percentile(50), load.name + "-p99": sorted.percentile(99),
		load.name + "-cpu": 100 * used.server / used.wall, load.name + "-reader": 100 * readerSeconds / used.wall,
	}, nil
}
