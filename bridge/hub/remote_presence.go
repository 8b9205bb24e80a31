package hub

import (
	"bytes"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge"
	"pgcast/bridge/cluster"
)

// A record of presence starts with one of these. Entries follow the first two.
const (
	someMembers = iota
	allMembers
	askForMembers
)

// appendEntry writes a nil member as one that has left.
func appendEntry(f cluster.Fields, origin int64, m *entry) cluster.Fields {
	if f = f.Number(uint64(origin)).Flag(m != nil); m == nil {
		return f
	}
	return f.Text(m.Key).Text(m.Subject).Text(m.Ref).Text(m.PreviousRef).Bytes(m.State).Number(uint64(m.Since.UnixMicro()))
}

func scanEntry(s *cluster.Scanner) (origin int64, m *entry) {
	if origin = int64(s.Number()); s.Flag() {
		m = &entry{Member: bridge.Member{
			Key: s.Text(), Subject: s.Text(), Ref: s.Text(), PreviousRef: s.Text(),
			State: bytes.Clone(s.Bytes()), Since: time.UnixMicro(int64(s.Number())),
		}}
	}
	return origin, m
}

func (h *Hub) shareMember(topic bridge.Topic, origin int64, m *entry) {
	if h.config.Bus.Shared() {
		h.config.Bus.Presence(topic, appendEntry(cluster.Fields{someMembers}, origin, m))
	}
}

func (h *Hub) shareMembers(topic bridge.Topic, p *presence) {
	if len(p.members) == 0 {
		return
	}
	f := cluster.Fields{allMembers}
	for origin, m := range p.members {
		f = appendEntry(f, origin, m)
	}
	h.config.Bus.Presence(topic, f)
}

// fetchMembers asks the other nodes for the members who came before this node had the topic, and waits for them.
func (h *Hub) fetchMembers(topic bridge.Topic, p *presence) {
	p.mu.Lock()
	p.asked = true
	p.mu.Unlock()
	if h.config.Bus.Shared() {
		h.config.Bus.Presence(topic, []byte{askForMembers})
		h.config.Bus.Sync()
	}
	p.mu.Lock()
	p.fetched = true
	p.mu.Unlock()
}

// SharePresence also asks for the others' members again, since the request may be among what was lost.
func (o otherNodes) SharePresence(topic bridge.Topic) {
	o.change(topic, func(p *presence, _ *bridge.PresenceChange) {
		if o.hub.shareMembers(topic, p); p.asked {
			o.hub.config.Bus.Presence(topic, []byte{askForMembers})
		}
	})
}

func (o otherNodes) Presence(from cluster.Source, topic bridge.Topic, body []byte) {
	o.change(topic, func(p *presence, change *bridge.PresenceChange) {
		s := cluster.Scanner{Rest: body}
		what := s.Number()
		if what == askForMembers {
			o.hub.shareMembers(topic, p)
			return
		}
		named := map[int64]bool{}
		for s.More() {
			origin, m := scanEntry(&s)
			named[origin] = true
			p.setRemote(change, from, origin, m)
		}
		if what != allMembers {
			return
		}
		for origin := range p.remote[from.Node] {
			if !named[origin] {
				p.setRemote(change, from, origin, nil)
			}
		}
		// These members are not announced as new, because the first snapshot on this node is yet to be sent and will have them.
		if !p.fetched && change.Leaves == nil {
			change.Joins = nil
		}
	})
}

func (o otherNodes) Forget(before cluster.Source) {
	for _, topic := range o.Topics() {
		o.change(topic, func(p *presence, change *bridge.PresenceChange) {
			for origin, m := range p.remote[before.Node] {
				if m.epoch < before.Epoch {
					p.setRemote(change, before, origin, nil)
				}
			}
		})
	}
}

// change calls apply under the lock of a topic's presence, if anybody here has the topic, and publishes what it did.
func (o otherNodes) change(topic bridge.Topic, apply func(*presence, *bridge.PresenceChange)) {
	r := o.hub.room(topic)
	if r == nil {
		return
	}
	p := r.presence()
	p.mu.Lock()
	defer p.mu.Unlock()
	change := &bridge.PresenceChange{}
	if apply(p, change); change.Joins != nil || change.Leaves != nil {
		r.publish(nil, &bridge.Message{Topic: topic, Presence: change})
	}
}

// setRemote takes another node's entry even past [MaxPresenceBytes], so that all nodes agree. A nil member has left.
func (p *presence) setRemote(change *bridge.PresenceChange, from cluster.Source, origin int64, m *entry) {
	ofNode := p.remote[from.Node]
	previous := ofNode[origin]
	if m != nil && previous != nil && m.Ref == previous.Ref {
		m = previous
	} else {
		p.replace(change, previous, m)
	}
	if m == nil {
		if delete(ofNode, origin); len(ofNode) == 0 {
			delete(p.remote, from.Node)
		}
		return
	}
	if p.remote == nil {
		p.remote = map[uuid.UUID]map[int64]*entry{}
	}
	if ofNode == nil {
		ofNode = map[int64]*entry{}
		p.remote[from.Node] = ofNode
	}
	ofNode[origin], m.epoch = m, from.Epoch
}
