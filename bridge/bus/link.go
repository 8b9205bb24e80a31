package bus

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"

	"pgcast/internal/metrics"
	"pgcast/internal/wait"
)

const (
	// pulseInterval is how often a node shows that it is there, and where its stream stands.
	pulseInterval = time.Second
	// A node that has been silent for slowAfter is not waited for, and after silentAfter its members leave.
	slowAfter   = 3 * time.Second
	silentAfter = 10 * time.Second
)

// A transport moves packets between nodes, each sender's in order. It may lose and repeat them.
type transport interface {
	// name is the transport's in the log.
	name() string
	// routed is false if every node gets every packet, whatever its route.
	routed() bool
	// batchPause lets records gather on a busy bus. An idle one sends at once.
	batchPause() time.Duration
	// send returns nil once the packets have been taken.
	send(ctx context.Context, packets []packet) error
	// receive feeds l until ctx ends.
	receive(ctx context.Context, l *link)
	// listen returns once the packets of a route are being received.
	listen(route string) (stop func())
}

// A link is a node's stream on one transport, and the peers whose streams it follows there.
type link struct {
	id        uuid.UUID
	transport transport
	handler   Handler
	keys      keys
	metrics   *metrics.Node
	log       *slog.Logger
	out       outbox
	greeted   chan struct{}
	// repairsAsked wakes the goroutine that answers, and met a transport that rests while the node is alone.
	repairsAsked, met wait.Bell

	// mu is held while the handler takes records, so never take it under the handler's locks.
	mu       sync.Mutex
	peers    map[uuid.UUID]*peer
	greeting bool
	// counter numbers eras, repairs and syncs.
	counter uint64
	syncs   []syncWaiter
	repairs map[uuid.UUID]repairRequest
}

func newLink(config Config, keys keys, t transport) *link {
	l := &link{
		id: config.Node, transport: t, handler: config.Handler, keys: keys, metrics: config.Metrics, log: config.Log.With("bus", t.name()),
		out:     outbox{filled: wait.NewBell(), metrics: config.Metrics},
		greeted: make(chan struct{}), repairsAsked: wait.NewBell(), met: wait.NewBell(),
		peers: map[uuid.UUID]*peer{}, repairs: map[uuid.UUID]repairRequest{}, greeting: true,
	}
	// Until it knows better, a node must assume that there are others.
	l.out.shared.Store(true)
	return l
}

func (l *link) run(ctx context.Context) {
	defer l.listen(address{})()
	defer l.listen(address{node: l.id})()
	var running sync.WaitGroup
	running.Go(func() { l.transport.receive(ctx, l) })
	running.Go(func() { l.sendQueued(ctx) })
	running.Go(func() { l.answerRepairs(ctx) })
	for wait.Sleep(ctx, pulseInterval) {
		l.mu.Lock()
		l.expire(time.Now())
		l.pulse()
		l.mu.Unlock()
	}
	running.Wait()
}

func (l *link) shared() bool { return l.out.shared.Load() }

func (l *link) listen(to address) (stop func()) { return l.transport.listen(l.keys.route(to)) }

// pulse also repeats the questions that are open, since they or their answers may have been lost.
func (l *link) pulse() {
	l.settleSyncs()
	if !l.shared() {
		return
	}
	l.out.add(control(kindPulse, uuid.Nil))
	if n := len(l.syncs); n > 0 {
		l.out.add(control(kindSync, uuid.Nil, l.syncs[n-1].number))
	}
	for _, p := range l.peers {
		l.askForRepair(p)
	}
}

func (l *link) next() uint64 {
	l.counter++
	return l.counter
}
