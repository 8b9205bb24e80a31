package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// mostSockets leaves file descriptors for a process's other files under a limit of 20,000.
const mostSockets = 19_000

// An offeredLoad is a load that keeps to its schedule, whatever the server does.
type offeredLoad struct {
	workload
	deliveries     int // a second
	senders, batch int
}

// supabaseScenarios have the shapes of Supabase Realtime's published benchmarks, at their rates and at twice those.
func supabaseScenarios() []scenario {
	const rowsPerCommit = 10
	inserts := offeredLoad{workload{in: byTrigger, private: true, sockets: mostSockets, topics: mostSockets}, 0, 8, rowsPerCommit}
	broadcasts := func(sockets, size int) offeredLoad {
		return offeredLoad{workload{in: byClients, echoAndRoom: true, sockets: sockets, size: size}, 0, 1, 1}
	}
	const inRooms = ", each socket on a topic of its own and in a room of 6"
	var all []scenario
	for _, shape := range []struct {
		name, load  string
		offeredLoad offeredLoad
		// What was published: deliveries a second, and milliseconds.
		rate     int
		p50, p99 float64
	}{
		{"inserts", fmt.Sprintf("INSERT and `broadcast_changes`, %d rows per commit, a private topic for each socket", rowsPerCommit), inserts, 10_000, 46, 159},
		{"broadcasts", "client broadcasts" + inRooms, broadcasts(mostSockets, payloadSize), 224_000, 6, 213},
		{"1kb", "client broadcasts of 1 KB" + inRooms, broadcasts(4000, 1000), 28_000, 13, 85},
		{"10kb", "client broadcasts of 10 KB" + inRooms, broadcasts(4000, 10_000), 28_000, 16, 93},
		{"50kb", "client broadcasts of 50 KB" + inRooms, broadcasts(2000, 50_000), 14_000, 19, 82},
	} {
		for _, times := range []int{1, 2} {
			shape.offeredLoad.deliveries = times * shape.rate
			all = append(all, shape.offeredLoad.scenario(fmt.Sprintf("%s-%dk", shape.name, times*shape.rate/1000), shape.load, shape.p50, shape.p99))
		}
	}
	return all
}

// scenario compares the latencies with the published ones, in milliseconds.
func (o offeredLoad) scenario(name, what string, publishedP50, publishedP99 float64) scenario {
	p50, p99 := row{"supabase-" + name + "-p50", "ms", atMost(1)}, row{"supabase-" + name + "-p99", "ms", atMost(1)}
	run := func(ctx context.Context, t *trial) (figures, error) {
		sorted, c, err := o.run(ctx, t)
		if err != nil {
			return nil, err
		}
		result := c.report(figures{}, p50.name)
		result[p50.name], result[p99.name] = sorted.percentile(50), sorted.percentile(99)
		return result, nil
	}
	return scenario{
		load:      fmt.Sprintf("%s; %d deliveries/s offered to %d sockets", what, o.deliveries, o.sockets),
		subject:   contender{"pgcast", pgcastProgram, run},
		baseline:  contender{label: "published"},
		published: figures{p50.name: publishedP50, p99.name: publishedP99},
		rows:      []row{p50, p99},
	}
}

func (o offeredLoad) run(ctx context.Context, t *trial) (latencies, cost, error) {
	s, err := o.start(ctx, t)
	if err != nil {
		return nil, cost{}, err
	}
	f, senders, err := s.join(ctx, paceTimed, o.senders)
	if err != nil {
		return nil, cost{}, err
	}
	interval := time.Duration(float64(time.Second) * float64(o.batch) * f.audience() / float64(o.deliveries))
	start := now()
	var warmUpDeliveries int64
	err = t.drive(ctx, senders, onSchedule(f.ledger, o.batch, start, interval, t.cfg.WarmUp+t.cfg.Duration),
		func() { warmUpDeliveries = f.delivered.Load() },
		func() error { return f.awaitBacklog(ctx, 0) })
	if err != nil {
		return nil, cost{}, err
	}
	finishErr := f.finish(ctx)
	since := start + t.cfg.WarmUp
	sorted, err := f.latencies(since)
	perSecond := float64(len(sorted)) / (f.lastArrivedAt() - since).Seconds()
	return sorted, cost{float64(f.delivered.Load() - warmUpDeliveries), perSecond, t.outcome.usage}, errors.Join(finishErr, err)
}

// onSchedule gives a batch for each interval of the span, however late it is asked for. A batch is
// stamped with the time that it was due, so a stalled server or sender cannot hide the delay.
func onSchedule(l *ledger, batch int, start, interval, span time.Duration) source {
	var given atomic.Int64
	return func(ctx context.Context) ([]outgoing, error) {
		due := start + time.Duration(given.Add(1)-1)*interval
		if due >= start+span {
			return nil, nil
		}
		if early := due - now(); early > 0 {
			if err := sleep(ctx, early); err != nil {
				return nil, err
			}
		}
		return l.nextAt(batch, due), nil
	}
}
