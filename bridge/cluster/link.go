package cluster

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"pgcast/internal/metrics"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	// heartbeatInterval is how often a node renews its row in realtime.nodes, and how often
	// it tells the others on the bus that it is there and where its stream stands.
	heartbeatInterval = time.Second
	// A node that has been silent for slowAfter is not waited for, and after silentAfter its members leave.
	slowAfter   = 3 * time.Second
	silentAfter = 10 * time.Second
)

// A transport moves packets between nodes, each sender's in order. It may lose and repeat them.
type transport interface {
	// name appears in the log and in realtime.nodes.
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

// A link is this node's use of one transport: it sends the node's own stream, and reads the streams of its peers.
type link struct {
	id            uuid.UUID
	transport     transport
	handler       Handler
	keys          keys
	metrics       *metrics.Node
	log           *slog.Logger
	out           outbox
	presentPeers  atomic.Int32
	handshakeDone chan struct{}
	// repairsAsked wakes the goroutine that answers requests for repair.
	// peerFound wakes a transport that is idle while the node is alone.
	repairsAsked, peerFound wait.Wakeup

	// mu is held while the handler takes records, so never take it under the handler's locks.
	mu          sync.Mutex
	peers       map[uuid.UUID]*peer
	inHandshake bool
	// counter numbers epochs, repairs and syncs.
	counter uint64
	syncs   []syncWaiter
	repairs map[uuid.UUID]repairRequest
}

func newLink(config Config, id uuid.UUID, keys keys, t transport) *link {
	l := &link{
		id: id, transport: t, keys: keys, metrics: config.Metrics, log: config.Log.With("bus", t.name()),
		out:           outbox{filled: wait.NewWakeup(), metrics: config.Metrics},
		handshakeDone: make(chan struct{}), repairsAsked: wait.NewWakeup(), peerFound: wait.NewWakeup(),
		peers: map[uuid.UUID]*peer{}, repairs: map[uuid.UUID]repairRequest{}, inHandshake: true,
	}
	// Until its first heartbeat has listed the nodes, it must assume that there are others.
	l.out.shared.Store(true)
	return l
}

func (l *link) run(ctx context.Context) {
	defer l.listen(address{})()
	defer l.listen(address{node: l.id})()
	var running sync.WaitGroup
	receive := func(ctx context.Context) { l.transport.receive(ctx, l) }
	for _, job := range []func(context.Context){receive, l.sendQueued, l.answerRepairs} {
		running.Go(func() { panics.Restart(ctx, "bus", job) })
	}
	for wait.Sleep(ctx, heartbeatInterval) {
		_ = panics.Catch("bus", func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.expire(time.Now())
			l.heartbeat()
		})
	}
	running.Wait()
}

func (l *link) shared() bool { return l.out.shared.Load() }

func (l *link) listen(to address) (stop func()) { return l.transport.listen(l.keys.route(to)) }

// heartbeat also repeats the requests that are open, since they or their answers may have been lost.
func (l *link) heartbeat() {
	l.settleSyncs()
	if !l.shared() {
		return
	}
	l.out.add(control(kindHeartbeat, uuid.Nil))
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
