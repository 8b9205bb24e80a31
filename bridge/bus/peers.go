package bus

import (
	"math"
	"time"

	"github.com/google/uuid"
)

// unlistedLimit is how many lists in a row must lack a silent node before it is
// forgotten. One is not enough: after an outage, nodes come back in any order.
const unlistedLimit = 4

// Peer is another node that the database lists.
type Peer struct {
	ID   uuid.UUID
	Host string
	// Silence is the age of its last heartbeat.
	Silence time.Duration
}

// peer is what is known of another node and its stream.
type peer struct {
	Source
	host                     string
	metAt, listedAt, heardAt time.Time
	unlisted                 int
	// silent is set once its members have been removed, and left once it has said goodbye.
	silent, left bool
	// doubted is set from a failure of the transport until it is heard again.
	doubted bool

	serial, lastForAll uint64
	synced             uint64
	// repair is the open request, if its number is not 0, and repairing the one that is being answered.
	repair    repairRequest
	repairing uint64
}

// SetPeers takes the database's list of the other nodes. Only their packets are
// accepted, which keeps apart the copies of a database that share a NATS server.
func (b *Bus) SetPeers(listed []Peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, met := time.Now(), false
	for _, p := range b.peers {
		p.unlisted++
	}
	for _, l := range listed {
		p := b.peers[l.ID]
		if p == nil {
			p, met = &peer{Source: Source{l.ID, b.next()}, host: l.Host, metAt: now}, true
			b.peers[l.ID] = p
			b.log.Info("found another node", "node", l.ID, "host", l.Host)
		}
		p.unlisted, p.listedAt = 0, now.Add(-l.Silence)
	}
	for id, p := range b.peers {
		if p.unlisted >= unlistedLimit && (p.silent || p.left) {
			b.part(p)
			delete(b.peers, id)
		}
	}
	if b.updateShared(); met {
		signal(b.met)
		b.pulse()
	}
}

func (b *Bus) updateShared() { b.out.setShared(len(b.present()) > 0) }

func (b *Bus) present() (ids []uuid.UUID) {
	for id, p := range b.peers {
		if !p.left {
			ids = append(ids, id)
		}
	}
	return ids
}

// senders returns the nodes whose packets are wanted.
func (b *Bus) senders() []uuid.UUID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.present()
}

// part ends all dealings with a node. It can no longer say what was lost, so any doubt falls on every topic.
func (b *Bus) part(p *peer) {
	if p.left {
		return
	}
	b.log.Info("another node has gone", "node", p.Node, "host", p.host)
	b.handler.Forget(Source{p.Node, math.MaxUint64})
	if p.doubted || p.repair.missedBroadcasts() {
		b.handler.Missed(func(Topic) bool { return true })
	}
	p.left, p.repair = true, repairRequest{}
}

func (b *Bus) expire(now time.Time) {
	for _, p := range b.peers {
		if p.silent || p.left || min(now.Sub(p.heardAt), now.Sub(p.metAt)) < silentAfter {
			continue
		}
		p.silent = true
		b.handler.Forget(Source{p.Node, math.MaxUint64})
		if now.Sub(p.listedAt) < slowAfter {
			b.log.Error("another node is running but cannot be heard on the bus; do all nodes have the same PGCAST_NATS_URL?",
				"node", p.Node, "host", p.host)
		}
	}
}

// away is for a transport that cannot receive just now.
func (b *Bus) away() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.peers {
		p.doubted = p.doubted || (p.serial != 0 && !p.silent)
	}
}

// interrupted is for a routed transport that may have lost packets, since not all of those leave a hole.
func (b *Bus) interrupted() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.peers {
		if p.serial != 0 && !p.left {
			b.needRepair(p, true)
		}
	}
}

// accept handles a packet, and reports whether it was more than a pulse.
func (b *Bus) accept(sealed []byte) (busy bool) {
	plain, err := b.keys.open(sealed)
	if err != nil {
		b.log.Debug("ignored a packet that no node of this database wrote")
		return false
	}
	s := Scanner{Rest: plain}
	h := s.header()

	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.peers[h.sender]
	if p == nil || p.left || h.serial <= p.serial {
		return false
	}
	b.follow(p, h)
	for s.More() {
		if r := s.record(); !s.Broken && (r.to.node == uuid.Nil || r.to.node == b.id) {
			b.handle(p, r)
			busy = busy || r.kind != kindPulse
		}
	}
	return busy
}

// follow moves on in a node's stream, and looks for a hole.
func (b *Bus) follow(p *peer, h header) {
	// What was sent before this node had subscribers is no loss.
	hole := h.lastForAll != p.lastForAll && (p.serial != 0 || !b.greeting)
	missedBroadcasts := hole && h.lastBroadcast > p.lastForAll
	if missedBroadcasts || (hole && h.lastPresence > p.lastForAll) || p.silent {
		b.needRepair(p, missedBroadcasts)
		b.askForRepair(p)
	}
	if p.serial, p.lastForAll = h.serial, h.lastForAll; h.forAll {
		p.lastForAll = h.serial
	}
	p.heardAt, p.silent, p.doubted = time.Now(), false, false
}

func (b *Bus) handle(p *peer, r record) {
	s := Scanner{Rest: r.body}
	switch r.kind {
	case kindBroadcast:
		b.handler.Broadcast(r.to.topic, r.body)
	case kindPresence:
		b.handler.Presence(p.Source, r.to.topic, r.body)
	case kindGoodbye:
		b.part(p)
		b.updateShared()
		b.settleSyncs()
	case kindSync:
		b.out.add(control(kindSynced, p.Node, s.Number()))
	case kindSynced:
		p.synced = max(p.synced, s.Number())
		b.settleSyncs()
	case kindRepair:
		b.repairs[p.Node] = repairRequest{s.Number(), s.Number()}
		signal(b.repairsAsked)
	case kindRepairing:
		p.repairing, p.Era = s.Number(), b.next()
	case kindRepaired:
		b.finishRepair(p, s.Number(), s.Bytes())
	}
}
