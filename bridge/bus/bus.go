// Package bus carries what is not stored, broadcasts and presence, between the nodes of one database.
//
// A node sends one numbered stream of encrypted packets, over a table or over
// NATS. A short fault is outlasted by sending again. Anything worse shows as a
// hole in the stream, and the receiver asks the sender to repair it: the sender
// repeats its presence, and names the topics whose subscribers must be told.
package bus

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
)

const (
	// pulseInterval is how often a node shows that it is there, and where its stream stands.
	pulseInterval = time.Second
	// A node that has been silent for slowAfter is not waited for, and after silentAfter its members leave.
	slowAfter   = 3 * time.Second
	silentAfter = 10 * time.Second

	greetTimeout = 5 * time.Second
	syncTimeout  = 2 * time.Second
	retryPause   = 100 * time.Millisecond
)

// Topic is what records are about.
type Topic struct {
	Name    string
	Private bool
}

// Source says who sent a record. Era rises whenever that node begins to repeat its presence.
type Source struct {
	Node uuid.UUID
	Era  uint64
}

// Handler is the node's side of the bus. Its methods must not wait for the bus.
type Handler interface {
	// Broadcast and Presence take what another node sent, in its order.
	Broadcast(topic Topic, body []byte)
	Presence(from Source, topic Topic, body []byte)
	// Forget removes the members that a node has not named since before an era.
	Forget(before Source)
	// Missed says that broadcasts to the topics that match may have been lost.
	Missed(match func(Topic) bool)
	// Topics lists those with subscribers, and SharePresence sends this node's members of one.
	Topics() iter.Seq[Topic]
	SharePresence(topic Topic)
}

// Transport moves packets between nodes, each sender's in order. It may lose and repeat them.
type Transport interface {
	// routed is false if every node gets every packet, whatever its route.
	routed() bool
	// batchPause lets records gather on a busy bus. An idle one sends at once.
	batchPause() time.Duration
	// send returns nil once the packets have been taken.
	send(ctx context.Context, packets []packet) error
	// receive feeds b until ctx ends.
	receive(ctx context.Context, b *Bus)
	// listen returns once the packets of a route are being received.
	listen(route string) (stop func())
}

// Bus is one node's end of the bus.
type Bus struct {
	id        uuid.UUID
	transport Transport
	handler   Handler
	keys      keys
	log       *slog.Logger
	out       outbox
	greeted   chan struct{}
	// repairsAsked wakes the goroutine that answers.
	repairsAsked chan struct{}
	// met wakes a transport that rests while the node is alone.
	met chan struct{}

	// mu is held while the handler takes records, so never take it under the handler's locks.
	mu       sync.Mutex
	peers    map[uuid.UUID]*peer
	greeting bool
	// counter numbers eras, repairs and syncs.
	counter uint64
	syncs   []syncWaiter
	repairs map[uuid.UUID]repairRequest
}

// New returns a bus that does nothing until it is run. Nodes must share the key, of 32 bytes.
func New(id uuid.UUID, key []byte, transport Transport, handler Handler, log *slog.Logger) (*Bus, error) {
	keys, err := newKeys(key)
	b := &Bus{
		id: id, transport: transport, handler: handler, keys: keys, log: log,
		greeted: make(chan struct{}), repairsAsked: make(chan struct{}, 1), met: make(chan struct{}, 1),
		peers: map[uuid.UUID]*peer{}, repairs: map[uuid.UUID]repairRequest{}, greeting: true,
	}
	b.out.filled = make(chan struct{}, 1)
	// Until it knows better, a node must assume that there are others.
	b.out.shared.Store(true)
	return b, err
}

// Run works until ctx ends, then sends what is left and takes its leave.
func (b *Bus) Run(ctx context.Context) {
	defer b.transport.listen(b.keys.route(address{}))()
	defer b.transport.listen(b.keys.route(address{node: b.id}))()
	var running sync.WaitGroup
	running.Go(func() { b.transport.receive(ctx, b) })
	running.Go(func() { b.sendQueued(ctx) })
	running.Go(func() { b.answerRepairs(ctx) })
	for sleep(ctx, pulseInterval) {
		b.mu.Lock()
		b.expire(time.Now())
		b.pulse()
		b.mu.Unlock()
	}
	running.Wait()
}

// Shared reports whether there are other nodes to send to. It is all that a lone node pays for a message.
func (b *Bus) Shared() bool { return b.out.shared.Load() }

// Broadcast sends what encode returns to the other nodes, if there are any. It waits only for [Bus.Greet].
func (b *Bus) Broadcast(topic Topic, encode func() []byte) {
	if b.out.wantsBroadcast() {
		<-b.greeted
		b.out.add(record{kind: kindBroadcast, to: address{topic: topic}, body: encode()})
	}
}

// Presence sends a record of a topic's presence. It never waits.
func (b *Bus) Presence(topic Topic, body []byte) {
	b.out.add(record{kind: kindPresence, to: address{topic: topic}, body: body})
}

// Listen returns once a topic's records are being received.
func (b *Bus) Listen(topic Topic) (stop func()) {
	if !b.transport.routed() {
		return func() {}
	}
	return b.transport.listen(b.keys.route(address{topic: topic}))
}

// Greet follows the first call of [Bus.SetPeers], and returns once those nodes have answered:
// they then know that they are not alone. One that answers too late reports a hole instead.
func (b *Bus) Greet(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	for answered := b.startSync(); !closed(answered) && ctx.Err() == nil; {
		select {
		case <-answered:
		case <-time.After(retryPause):
			b.mu.Lock()
			b.pulse()
			b.mu.Unlock()
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.greeting = false
	close(b.greeted)
}

// Sync returns once the other nodes have handled what was sent before, and what
// they sent in answer has been handled here; or after two seconds.
func (b *Bus) Sync() {
	select {
	case <-b.startSync():
	case <-time.After(syncTimeout):
	}
}

type syncWaiter struct {
	number   uint64
	answered chan struct{}
}

func (b *Bus) startSync() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiter := syncWaiter{b.next(), make(chan struct{})}
	b.syncs = append(b.syncs, waiter)
	if b.settleSyncs(); len(b.syncs) > 0 {
		b.out.add(control(kindSync, uuid.Nil, waiter.number))
	}
	return waiter.answered
}

func (b *Bus) settleSyncs() {
	answered := b.counter
	for _, p := range b.peers {
		lastSign := p.heardAt
		if b.greeting {
			lastSign = p.listedAt
		}
		if !p.left && time.Since(lastSign) < slowAfter {
			answered = min(answered, p.synced)
		}
	}
	for len(b.syncs) > 0 && b.syncs[0].number <= answered {
		close(b.syncs[0].answered)
		b.syncs = b.syncs[1:]
	}
}

// pulse also repeats the questions that are open, since they or their answers may have been lost.
func (b *Bus) pulse() {
	b.settleSyncs()
	if !b.Shared() {
		return
	}
	b.out.add(control(kindPulse, uuid.Nil))
	if n := len(b.syncs); n > 0 {
		b.out.add(control(kindSync, uuid.Nil, b.syncs[n-1].number))
	}
	for _, p := range b.peers {
		b.askForRepair(p)
	}
}

func (b *Bus) next() uint64 {
	b.counter++
	return b.counter
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// signal wakes whoever waits on a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
