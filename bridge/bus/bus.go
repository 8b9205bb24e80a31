// Package bus carries what is not stored, broadcasts and presence, between the nodes of one database.
//
// A node sends one numbered stream of encrypted packets, over a table or over
// NATS. A short fault is outlasted by sending again. Anything worse shows as a
// hole in the stream, and the receiver asks the sender to repair it: the sender
// repeats its presence, and names the topics whose subscribers must be told.
//
// Two nodes use NATS if both have it, and otherwise the table. So a node with
// NATS has two links, and the one over the table rests while nobody needs it.
package bus

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/metrics"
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

// Peer is another node that the database lists.
type Peer struct {
	ID   uuid.UUID
	Host string
	// Silence is the age of its last heartbeat.
	Silence time.Duration
	HasNATS bool
}

// Config is what a bus is made of.
type Config struct {
	Node uuid.UUID
	// Key is the same on all nodes.
	Key []byte
	// Pool reaches the table, and needs two connections. NATS may be nil.
	Pool    *pgxpool.Pool
	NATS    *NATS
	Handler Handler
	Metrics *metrics.Node
	Log     *slog.Logger
}

// Bus is one node's end of the bus.
type Bus struct {
	table, nats *link
	links       []*link
}

// New returns a bus that does nothing until it is run.
func New(config Config) (*Bus, error) {
	keys, err := newKeys(config.Key)
	if err != nil {
		return nil, err
	}
	b := &Bus{table: newLink(config, keys, newTable(config.Pool, config.Node))}
	if b.links = []*link{b.table}; config.NATS != nil {
		b.nats = newLink(config, keys, config.NATS)
		b.links = append(b.links, b.nats)
	}
	return b, nil
}

// Run works until ctx ends, then sends what is left and takes its leave.
func (b *Bus) Run(ctx context.Context) { b.onEachLink(func(l *link) { l.run(ctx) }) }

// SetPeers takes the database's list of the other nodes. Only their packets are
// accepted, which keeps apart the copies of a database that share a NATS server.
func (b *Bus) SetPeers(listed []Peer) {
	byLink := map[*link][]Peer{}
	for _, p := range listed {
		l := b.table
		if p.HasNATS && b.nats != nil {
			l = b.nats
		}
		byLink[l] = append(byLink[l], p)
	}
	for _, l := range b.links {
		l.setPeers(byLink[l])
	}
}

// Greet follows the first call of [Bus.SetPeers], and returns once those nodes have answered:
// they then know that they are not alone. One that answers too late reports a hole instead.
func (b *Bus) Greet(ctx context.Context) { b.onEachLink(func(l *link) { l.greet(ctx) }) }

// Shared reports whether there are other nodes to send to. It is all that a lone node pays for a message.
func (b *Bus) Shared() bool { return slices.ContainsFunc(b.links, (*link).shared) }

// Broadcast sends what encode returns to the other nodes, if there are any. It waits only for [Bus.Greet].
func (b *Bus) Broadcast(topic Topic, encode func() []byte) {
	var body []byte
	for _, l := range b.links {
		if l.out.wantsBroadcast() {
			if body == nil {
				body = encode()
			}
			<-l.greeted
			l.out.add(record{kind: kindBroadcast, to: address{topic: topic}, body: body})
		}
	}
}

// Presence sends a record of a topic's presence. It never waits.
func (b *Bus) Presence(topic Topic, body []byte) {
	for _, l := range b.links {
		if l.shared() {
			l.out.add(record{kind: kindPresence, to: address{topic: topic}, body: body})
		}
	}
}

// Listen returns once a topic's records are being received.
func (b *Bus) Listen(topic Topic) (stop func()) {
	if b.nats == nil {
		return func() {}
	}
	return b.nats.listen(address{topic: topic})
}

// Sync returns once the other nodes have handled what was sent before, and what
// they sent in answer has been handled here; or after two seconds.
func (b *Bus) Sync() { b.onEachLink((*link).sync) }

func (b *Bus) onEachLink(work func(*link)) {
	var working sync.WaitGroup
	for _, l := range b.links {
		working.Go(func() { work(l) })
	}
	working.Wait()
}
