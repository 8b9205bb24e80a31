package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"pgcast/internal/faultproxy"
)

// stallTimeout is short, so that some stalled clients are closed and others catch up.
const stallTimeout = 3 * time.Second

// A fault breaks something for a while, and returns once it works again.
type fault struct {
	name string
	// longest bounds how long the fault lasts.
	longest time.Duration
	// restarts is true if a node gets a new process, which would hide a leak.
	restarts bool
	cause    func(context.Context, *run, victim) error
}

// A victim is the target and duration that were chosen at random for one fault.
type victim struct {
	node   *node
	client *client
	lasts  time.Duration
}

var faults = []fault{
	{"kill a node", 3 * time.Second, true, killNode},
	{"restart the nodes in turn", time.Second, true, restartNodes},
	{"crash Postgres", 2 * time.Second, false, crashPostgres},
	{"cut a node's database connections", time.Second, false, func(_ context.Context, _ *run, v victim) error {
		v.node.back.Cut()
		return nil
	}},
	{"stall a node's database connections", 12 * time.Second, false, func(ctx context.Context, _ *run, v victim) error {
		return stall(ctx, v.node.back, v.lasts)
	}},
	{"swallow a node's database connections", 20 * time.Second, false, func(ctx context.Context, _ *run, v victim) error {
		defer v.node.back.Swallow()()
		return sleep(ctx, v.lasts)
	}},
	{"discard a node's notifications", 10 * time.Second, false, func(ctx context.Context, _ *run, v victim) error {
		v.node.back.DiscardNotifications(true)
		defer v.node.back.DiscardNotifications(false)
		return sleep(ctx, v.lasts)
	}},
	{"cut a node's clients", time.Second, false, func(_ context.Context, _ *run, v victim) error {
		v.node.front.Cut()
		return nil
	}},
	{"stall a node's clients", 2 * stallTimeout, false, func(ctx context.Context, _ *run, v victim) error {
		return stall(ctx, v.node.front, v.lasts)
	}},
	{"stall a client under a burst", 3 * stallTimeout, false, stallClient},
}

// injectFaults goes through the kinds in shuffled rounds, so that even a short run has them all. Faults may overlap.
func (r *run) injectFaults(ctx context.Context, counts map[string]int) error {
	random := r.random("faults", 0)
	deck := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.restarts && r.Soak > 0 })
	members := slices.DeleteFunc(slices.Clone(r.clients), func(c *client) bool { return c.membership != member })
	active, ctx := errgroup.WithContext(ctx)
	for i := range r.Faults {
		if i%len(deck) == 0 {
			random.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		f := deck[i%len(deck)]
		v := victim{r.nodes[random.IntN(len(r.nodes))], members[random.IntN(len(members))], upTo(random, f.longest)}
		if r.awaitShare(ctx, (float64(i)+random.Float64())/float64(r.Faults+1)) != nil {
			break
		}
		counts[f.name]++
		r.logf("%d messages; fault %d: %s (%s, %.1fs)", r.acknowledged.Load(), i+1, f.name, v.node.name, v.lasts.Seconds())
		active.Go(func() error {
			if err := f.cause(ctx, r, v); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			return nil
		})
	}
	return active.Wait()
}

func killNode(ctx context.Context, _ *run, v victim) error {
	v.node.restarting.Lock()
	defer v.node.restarting.Unlock()
	v.node.kill()
	if err := sleep(ctx, v.lasts); err != nil {
		return err
	}
	return v.node.start(ctx)
}

func restartNodes(ctx context.Context, r *run, v victim) error {
	for _, n := range r.nodes {
		n.restarting.Lock()
		err := n.stop()
		if err == nil {
			err = n.start(ctx)
		}
		n.restarting.Unlock()
		if err == nil {
			err = sleep(ctx, v.lasts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func crashPostgres(ctx context.Context, r *run, v victim) error {
	r.crashing.Lock()
	defer r.crashing.Unlock()
	if err := r.postgres.Crash(); err != nil {
		return err
	}
	if err := sleep(ctx, v.lasts); err != nil {
		return err
	}
	defer r.pool.Reset()
	// Some outgoing connection may have the port for a moment.
	return retry(ctx, func() error { return r.postgres.Restart(ctx) })
}

func stall(ctx context.Context, proxy *faultproxy.Proxy, lasts time.Duration) error {
	defer proxy.Stall()()
	return sleep(ctx, lasts)
}

// stallClient sends more than the sockets' buffers and the node's queues can hold.
func stallClient(ctx context.Context, r *run, v victim) error {
	const messages, size = 300, 60_000
	v.client.stalled.Lock()
	defer v.client.stalled.Unlock()
	if _, err := r.sendUntilCommitted(ctx, v.client.topics[0], messages, size); err != nil {
		return err
	}
	return sleep(ctx, v.lasts)
}
