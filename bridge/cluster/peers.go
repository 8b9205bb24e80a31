package cluster

import (
	"math"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge"
	"pgcast/internal/panics"
)

// unlistedLimit is how many lists in a row must lack a silent node before it is
// forgotten. One is not enough: after an outage, nodes come back in any order.
const unlistedLimit = 4

// peer is what is known of another node and its stream.
type peer struct {
	Source
	host                     string
	metAt, listedAt, heardAt time.Time
	unlisted                 int
	// silent is set once its members have been removed, and left once it has left the cluster.
	silent, left bool
	// maybeMissed is set from a failure of the transport until it is heard again.
	maybeMissed bool
	// unheardFor is how long the database has shown it running since it was last heard, and
	// unheard is set once that has reached silentAfter.
	unheardFor time.Duration
	unheard    bool

	// serial and lastForAll say how far its stream has been read. synced is the last sync that it has answered.
	serial, lastForAll, synced uint64
	// repair is the open request to this peer, if its number is not 0. repairing is the number that the peer is answering.
	repair    repairRequest
	repairing uint64
}

func (l *link) setPeers(listed []listedNode) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, met := time.Now(), false
	for _, p := range l.peers {
		p.unlisted++
	}
	for _, entry := range listed {
		p := l.peers[entry.ID]
		if p == nil {
			p, met = &peer{Source: Source{entry.ID, l.next()}, host: entry.Host, metAt: now}, true
			l.peers[entry.ID] = p
			l.log.Info("found another node", "node", entry.ID, "host", entry.Host)
		}
		p.unlisted, p.listedAt = 0, now.Add(-entry.Silence)
	}
	for id, p := range l.peers {
		if p.unlisted >= unlistedLimit && (p.silent || p.left) {
			l.remove(p)
			delete(l.peers, id)
		}
	}
	if l.updateShared(); met {
		l.peerFound.Notify()
		l.heartbeat()
	}
}

func (l *link) updateShared() {
	count := len(l.present())
	l.presentPeers.Store(int32(count))
	l.out.setShared(count > 0)
}

func (l *link) present() (ids []uuid.UUID) {
	for id, p := range l.peers {
		if !p.left {
			ids = append(ids, id)
		}
	}
	return ids
}

// senders returns the nodes whose packets are wanted.
func (l *link) senders() []uuid.UUID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.present()
}

// remove forgets a node's members and ignores it from now on. It can no longer say which
// broadcasts were lost, so if any may have been, the subscribers of every topic are told.
func (l *link) remove(p *peer) {
	if p.left {
		return
	}
	l.handler.Forget(Source{p.Node, math.MaxUint64})
	if p.maybeMissed || p.unheard || p.repair.missedBroadcasts() {
		l.handler.Missed(func(bridge.Topic) bool { return true })
	}
	p.left, p.repair = true, repairRequest{}
	l.setUnheard(p, false)
	l.updateShared()
	// This is logged last, so that it is true by the time that anybody reads it.
	l.log.Info("another node has gone", "node", p.Node, "host", p.host)
}

func (l *link) setUnheard(p *peer, unheard bool) {
	switch {
	case unheard == p.unheard:
	case unheard:
		l.metrics.UnheardNodes.Inc()
		l.log.Error("another node is running but cannot be heard on the bus; do all nodes with PGCAST_NATS_URL reach the same NATS?",
			"node", p.Node, "host", p.host)
	default:
		l.metrics.UnheardNodes.Dec()
	}
	p.unheard = unheard
}

// expire runs at every heartbeat.
func (l *link) expire(now time.Time) {
	for _, p := range l.peers {
		if now.Sub(p.listedAt) < slowAfter {
			p.unheardFor += heartbeatInterval
		}
		if p.left || min(now.Sub(p.heardAt), now.Sub(p.metAt)) < silentAfter {
			continue
		}
		if !p.silent {
			p.silent = true
			l.handler.Forget(Source{p.Node, math.MaxUint64})
		}
		l.setUnheard(p, p.unheardFor >= silentAfter)
	}
}

// receiveFailed notes that the transport is down, so that packets from any peer may be lost.
func (l *link) receiveFailed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.peers {
		p.maybeMissed = p.maybeMissed || (p.serial != 0 && !p.silent)
	}
}

// interrupted asks every peer for a repair, after a loss that may have left no gap.
// On a routed transport, only a lost packet for all nodes leaves one.
func (l *link) interrupted() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.peers {
		if p.serial != 0 && !p.left {
			l.needRepair(p, true)
		}
	}
}

// accept handles a packet, and reports whether it was more than a heartbeat.
// After a panic the rest of the packet is lost, which is repaired like any other loss.
func (l *link) accept(sealed []byte) (busy bool) {
	if panics.Catch("bus", func() { busy = l.handlePacket(sealed) }) != nil {
		_ = panics.Catch("bus", l.interrupted)
	}
	return busy
}

func (l *link) handlePacket(sealed []byte) (busy bool) {
	plain, err := l.keys.open(sealed)
	if err != nil {
		l.log.Debug("ignored a packet that no node of this database wrote")
		return false
	}
	s := Scanner{Rest: plain}
	h := s.header()

	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.peers[h.sender]
	if p == nil || p.left || h.serial <= p.serial {
		return false
	}
	l.follow(p, h)
	for s.More() {
		if r := s.record(); !s.broken && (r.to.node == uuid.Nil || r.to.node == l.id) {
			l.handle(p, r)
			busy = busy || r.kind != kindHeartbeat
		}
	}
	return busy
}

// follow moves on in a node's stream, and looks for a gap.
func (l *link) follow(p *peer, h header) {
	// What was sent before this node had subscribers is no loss.
	gap := h.lastForAll != p.lastForAll && (p.serial != 0 || !l.inHandshake)
	missedBroadcasts := gap && h.lastBroadcast > p.lastForAll
	if missedBroadcasts || (gap && h.lastPresence > p.lastForAll) || p.silent {
		l.needRepair(p, missedBroadcasts)
		l.askForRepair(p)
	}
	if p.serial, p.lastForAll = h.serial, h.lastForAll; h.forAll {
		p.lastForAll = h.serial
	}
	p.heardAt, p.unheardFor, p.silent, p.maybeMissed = time.Now(), 0, false, false
	l.setUnheard(p, false)
}

func (l *link) handle(p *peer, r record) {
	s := Scanner{Rest: r.body}
	switch r.kind {
	case kindBroadcast:
		l.handler.Broadcast(r.to.topic, r.body)
	case kindPresence:
		l.handler.Presence(p.Source, r.to.topic, r.body)
	case kindGoodbye:
		l.remove(p)
		l.settleSyncs()
	case kindSync:
		l.out.add(control(kindSynced, p.Node, s.Number()))
	case kindSynced:
		p.synced = max(p.synced, s.Number())
		l.settleSyncs()
	case kindRepair:
		l.repairs[p.Node] = repairRequest{s.Number(), s.Number()}
		l.repairsAsked.Notify()
	case kindRepairing:
		p.repairing, p.Epoch = s.Number(), l.next()
	case kindRepaired:
		l.finishRepair(p, s.Number(), s.Bytes())
	}
}
