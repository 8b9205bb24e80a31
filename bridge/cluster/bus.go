// Package cluster finds the other nodes of a database, and exchanges with them what is not
// stored: broadcasts and presence. The path that these take is called the bus.
//
// A node sends one numbered stream of encrypted packets, over a table or over
// NATS. After a short fault it sends again. Anything worse shows as a
// gap in the stream, and the receiver asks the sender to repair it: the sender
// repeats its presence, and names the topics whose subscribers must be told.
//
// Two nodes use NATS if both have it, and otherwise the table. So a node with
// NATS has two links, and the one over the table is idle while nobody needs it.
package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge"
	"pgcast/internal/panics"
)

// Source says which node sent a record. Epoch rises each time that node starts to send all of its presence again.
type Source struct {
	Node  uuid.UUID
	Epoch uint64
}

// Handler is the node's side of the bus. Its methods must not wait for the bus.
type Handler interface {
	// Broadcast and Presence take what another node sent, in its order.
	Broadcast(topic bridge.Topic, body []byte)
	Presence(from Source, topic bridge.Topic, body []byte)
	// Forget removes those members of before.Node that it last sent in an epoch below before.Epoch.
	Forget(before Source)
	// Missed says that broadcasts to the topics that match may have been lost.
	Missed(match func(bridge.Topic) bool)
	// Topics lists the topics that have subscribers on this node. SharePresence sends this node's members of one of them.
	Topics() []bridge.Topic
	SharePresence(topic bridge.Topic)
}

// listedNode is another node's row in realtime.nodes.
type listedNode struct {
	ID   uuid.UUID
	Host string
	// Silence is the age of its last heartbeat.
	Silence time.Duration
	HasNATS bool
}

// bus has one link for each transport that this node uses.
type bus struct {
	table, nats *link
	links       []*link
	quotas      quotas
}

// setPeers takes the database's list of the other nodes. Only their packets are
// accepted, which keeps apart the copies of a database that share a NATS server.
func (b *bus) setPeers(listed []listedNode) {
	byLink := map[*link][]listedNode{}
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

// Shared reports whether there are other nodes to send to. On a lone node, this check is all that the bus costs.
func (b *bus) Shared() bool { return slices.ContainsFunc(b.links, (*link).shared) }

// Broadcast sends what encode returns to the other nodes, if there are any. It waits only for the handshake.
func (b *bus) Broadcast(topic bridge.Topic, encode func() []byte) {
	var body []byte
	for _, l := range b.links {
		if l.out.wantsBroadcast() {
			if body == nil {
				body = encode()
			}
			<-l.handshakeDone
			l.out.add(record{kind: kindBroadcast, to: address{topic: topic}, body: body})
		}
	}
}

// Presence sends a record of a topic's presence. It never waits.
func (b *bus) Presence(topic bridge.Topic, body []byte) {
	for _, l := range b.links {
		if l.shared() {
			l.out.add(record{kind: kindPresence, to: address{topic: topic}, body: body})
		}
	}
}

// Listen returns once a topic's records are being received.
func (b *bus) Listen(topic bridge.Topic) (stop func()) {
	if b.nats == nil {
		return func() {}
	}
	return b.nats.listen(address{topic: topic})
}

// Sync returns once the other nodes have handled what was sent before, and what
// they sent in answer has been handled here; or after two seconds.
func (b *bus) Sync() { b.onEachLink((*link).sync) }

func (b *bus) onEachLink(work func(*link)) {
	var working sync.WaitGroup
	for _, l := range b.links {
		working.Go(func() { _ = panics.Catch("bus", func() { work(l) }) })
	}
	working.Wait()
}
