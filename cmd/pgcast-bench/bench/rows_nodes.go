package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
)

const (
	tableBus, natsBus = "table", "nats"
	// nodeTopics is also the number of sockets in each fleet.
	nodeTopics    = 1000
	nodePerSecond = 1000

	storedBaseline = "realtime.send on one node"
)

func nodeScenarios() (all []scenario) {
	for _, bus := range []string{tableBus, natsBus} {
		all = append(all, crossingRate(bus), crossingLatency(bus), databaseCost(bus, 2), databaseCost(bus, 4), busCost(bus, 2), busCost(bus, 4))
	}
	return all
}

// againstOneNode runs the same load on several nodes and on one.
func againstOneNode(load string, nodes int, run func(context.Context, *trial, int) (figures, error), rows ...row) scenario {
	on := func(label string, n int) contender {
		return contender{label, pgcastProgram, func(ctx context.Context, t *trial) (figures, error) { return run(ctx, t, n) }}
	}
	return scenario{load: load, subject: on("pgcast", nodes), baseline: on("one node", 1), rows: rows}
}

// startNodes runs NATS inside the benchmark, so its CPU counts as the load's.
func (t *trial) startNodes(ctx context.Context, bus string, count int) ([]*pgcastServer, error) {
	if err := migratePgcast(ctx, t); err != nil {
		return nil, err
	}
	var env []string
	if bus == natsBus {
		nats, err := natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, NoSigs: true, NoLog: true})
		if err != nil {
			return nil, err
		}
		nats.Start()
		if t.onEnd(nats.Shutdown); !nats.ReadyForConnections(stallTimeout) {
			return nil, errors.New("NATS did not start")
		}
		env = append(env, "PGCAST_NATS_URL="+nats.ClientURL())
	}
	nodes := make([]*pgcastServer, count)
	for i := range nodes {
		var err error
		if nodes[i], err = servePgcast(ctx, t, env...); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// A spread has one fleet on each of several nodes. Every fleet has a socket on every topic.
type spread struct {
	ledger *ledger
	fleets []*fleet
	// broadcast sends from the sockets of the first fleet.
	broadcast sender
}

func (t *trial) spreadOver(ctx context.Context, nodes []*pgcastServer, pace pace) (spread, error) {
	s := spread{ledger: newLedger(topicNames(nodeTopics))}
	for _, node := range nodes {
		f, err := t.join(ctx, node, s.ledger, s.ledger.members(nodeTopics), pace)
		if err != nil {
			return s, err
		}
		s.fleets = append(s.fleets, f)
	}
	s.broadcast = socketsInTurn(t, nodes[0], s.fleets[0])
	return s, nil
}

func (s spread) each(use func(*fleet) error) (err error) {
	for _, f := range s.fleets {
		err = errors.Join(err, use(f))
	}
	return err
}

func (s spread) finish(ctx context.Context) error {
	return s.each(func(f *fleet) error { return f.finish(ctx) })
}

// steadily sends nodePerSecond messages a second, and returns when the measured time began.
func (s spread) steadily(ctx context.Context, t *trial, senders []sender) (began time.Duration, err error) {
	due := now()
	next := t.forDuration(func(ctx context.Context) ([]outgoing, error) {
		due += time.Second / nodePerSecond
		if err := sleep(ctx, due-now()); err != nil {
			return nil, err
		}
		return s.ledger.next(1), nil
	})
	err = t.drive(ctx, senders, next, func() { began = now() },
		func() error { return s.each(func(f *fleet) error { return f.awaitBacklog(ctx, 0) }) })
	return began, err
}

// crossing has senders on the first node and receivers on the last, which may be the same.
func (t *trial) crossing(ctx context.Context, bus string, count int, pace pace) (spread, error) {
	nodes, err := t.startNodes(ctx, bus, count)
	if err != nil {
		return spread{}, err
	}
	return t.spreadOver(ctx, []*pgcastServer{nodes[0], nodes[count-1]}, pace)
}

func crossingRate(bus string) scenario {
	name, load := "cross-"+bus, flood{batch: 1, backlog: 2000}
	return againstOneNode(
		fmt.Sprintf("%d sockets broadcast in turn, each to itself and to one on a second node, backlog up to %d messages", nodeTopics, load.backlog), 2,
		func(ctx context.Context, t *trial, count int) (figures, error) {
			s, err := t.crossing(ctx, bus, count, paceRelaxed)
			if err != nil {
				return nil, err
			}
			result, err := load.run(ctx, t, s.fleets[1], []sender{s.broadcast})
			return figures{name: result.perSecond}, errors.Join(err, s.fleets[0].finish(ctx))
		}, row{name, "messages/s", atLeast(0.5)})
}

// crossingLatency compares a broadcast from another node with a stored message, which needs no bus.
func crossingLatency(bus string) scenario {
	p50, p99 := row{"cross-" + bus + "-p50", "ms", atMost(1.5)}, row{"cross-" + bus + "-p99", "ms", atMost(1.5)}
	s := againstOneNode(fmt.Sprintf("%d broadcasts/s, from a socket to one on a second node", nodePerSecond), 2,
		func(ctx context.Context, t *trial, count int) (figures, error) {
			if count == 1 {
				return equalLoad{"cross-" + bus, nodePerSecond, nodeTopics, nodeTopics}.run(ctx, t)
			}
			sorted, err := crossingLatencies(ctx, t, bus)
			if err != nil {
				return nil, err
			}
			return figures{p50.name: sorted.percentile(50), p99.name: sorted.percentile(99)}, nil
		}, p50, p99)
	s.baseline.label = storedBaseline
	return s
}

func crossingLatencies(ctx context.Context, t *trial, bus string) (latencies, error) {
	s, err := t.crossing(ctx, bus, 2, paceTimed)
	if err != nil {
		return nil, err
	}
	began, err := s.steadily(ctx, t, []sender{s.broadcast})
	if err := errors.Join(err, s.finish(ctx)); err != nil {
		return nil, err
	}
	return s.fleets[1].latencies(began)
}

// databaseCost has the target that each further node costs Postgres no more than the first.
func databaseCost(bus string, nodes int) scenario {
	idle, stored := costRow(bus, nodes, "idle", nodes), costRow(bus, nodes, "stored", nodes)
	return againstOneNode(
		fmt.Sprintf("Postgres's CPU with %d nodes of %d sockets, idle and at %d commits/s", nodes, nodeTopics, nodePerSecond), nodes,
		func(ctx context.Context, t *trial, count int) (figures, error) {
			s, writers, err := t.spreadWithWriters(ctx, bus, count)
			if err != nil {
				return nil, err
			}
			restErr := errors.Join(sleep(ctx, t.cfg.WarmUp), t.measure(ctx, func() error { return sleep(ctx, t.cfg.Duration) }))
			atRest := t.postgresShare()
			_, err = s.steadily(ctx, t, writers)
			return figures{idle.name: atRest, stored.name: t.postgresShare()}, errors.Join(restErr, err, s.finish(ctx))
		}, idle, stored)
}

// busCost has the target that passing broadcasts on costs Postgres less than storing them would.
func busCost(bus string, nodes int) scenario {
	cost := costRow(bus, nodes, "broadcast", 1)
	s := againstOneNode(
		fmt.Sprintf("Postgres's CPU with %d nodes of %d sockets, at %d client broadcasts/s", nodes, nodeTopics, nodePerSecond), nodes,
		func(ctx context.Context, t *trial, count int) (figures, error) {
			s, senders, err := t.spreadWithWriters(ctx, bus, count)
			if err != nil {
				return nil, err
			}
			if count > 1 {
				senders = []sender{s.broadcast}
			}
			_, err = s.steadily(ctx, t, senders)
			return figures{cost.name: t.postgresShare()}, errors.Join(err, s.finish(ctx))
		}, cost)
	s.baseline.label = storedBaseline
	return s
}

func costRow(bus string, nodes int, load string, maxRatio int) row {
	return row{fmt.Sprintf("nodes-%d-%s-%s", nodes, bus, load), "% of a core", atMost(float64(maxRatio))}
}

func (t *trial) postgresShare() float64 { return 100 * t.outcome.usage.postgres / t.outcome.usage.wall }

func (t *trial) spreadWithWriters(ctx context.Context, bus string, count int) (spread, []sender, error) {
	nodes, err := t.startNodes(ctx, bus, count)
	if err != nil {
		return spread{}, nil, err
	}
	s, spreadErr := t.spreadOver(ctx, nodes, paceRelaxed)
	writers, err := t.writers(ctx, equalLoadWriters, nodes[0].sendSQL)
	return s, writers, errors.Join(spreadErr, err)
}
