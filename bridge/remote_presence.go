package bridge

import (
	"bytes"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge/bus"
)

// A record of presence starts with one of these. Entries follow the first two.
const (
	someMembers = iota
	allMembers
	askForMembers
)

// remoteMember is an entry on another node, with the era in which that node last named it.
type remoteMember struct {
	*Member
	era uint64
}

// appendEntry writes a nil member as one that has left.
func appendEntry(f bus.Fields, origin int64, m *Member) bus.Fields {
	if f = f.Number(uint64(origin)).Flag(m != nil); m == nil {
		return f
	}
	return f.Text(m.Key).Flag(m.IsUser).Text(m.Ref).Text(m.PreviousRef).Bytes(m.State).Number(uint64(m.Since.UnixMicro()))
}

func scanEntry(s *bus.Scanner) (origin int64, m *Member) {
	if origin = int64(s.Number()); s.Flag() {
		m = &Member{
			Key: s.Text(), IsUser: s.Flag(), Ref: s.Text(), PreviousRef: s.Text(),
			State: bytes.Clone(s.Bytes()), Since: time.UnixMicro(int64(s.Number())),
		}
	}
	return origin, m
}

func (h *hub) shareMember(topic Topic, origin int64, m *Member) {
	if h.bus.Shared() {
		h.bus.Presence(bus.Topic(topic), appendEntry(bus.Fields{someMembers}, origin, m))
	}
}

func (h *hub) shareMembers(topic bus.Topic, p *presence) {
	if len(p.members) == 0 {
		return
	}
	f := bus.Fields{allMembers}
	for origin, m := range p.members {
		f = appendEntry(f, origin, m)
	}
	h.bus.Presence(topic, f)
}

// fetchMembers waits for those who were on other nodes before this one had the topic.
func (h *hub) fetchMembers(topic Topic, p *presence) {
	p.mu.Lock()
	p.asked = true
	p.mu.Unlock()
	if h.bus.Shared() {
		h.bus.Presence(bus.Topic(topic), []byte{askForMembers})
		h.bus.Sync()
	}
	p.mu.Lock()
	p.fetched = true
	p.mu.Unlock()
}

// SharePresence also asks again, since the question may be among what was lost.
func (o otherNodes) SharePresence(topic bus.Topic) {
	o.change(topic, func(p *presence, _ *PresenceChange) {
		if o.hub.shareMembers(topic, p); p.asked {
			o.hub.bus.Presence(topic, []byte{askForMembers})
		}
	})
}

func (o otherNodes) Presence(from bus.Source, topic bus.Topic, body []byte) {
	o.change(topic, func(p *presence, change *PresenceChange) {
		s := bus.Scanner{Rest: body}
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
		// Until the first snapshot here, these are no news: it will have them.
		if !p.fetched && change.Leaves == nil {
			change.Joins = nil
		}
	})
}

func (o otherNodes) Forget(before bus.Source) {
	for topic := range o.Topics() {
		o.change(topic, func(p *presence, change *PresenceChange) {
			for origin, m := range p.remote[before.Node] {
				if m.era < before.Era {
					p.setRemote(change, before, origin, nil)
				}
			}
		})
	}
}

// change calls apply under the lock of a topic's presence, if anybody here has the topic, and publishes what it did.
func (o otherNodes) change(topic bus.Topic, apply func(*presence, *PresenceChange)) {
	r := o.hub.room(Topic(topic))
	if r == nil {
		return
	}
	r.presence.mu.Lock()
	defer r.presence.mu.Unlock()
	change := &PresenceChange{}
	if apply(&r.presence, change); change.Joins != nil || change.Leaves != nil {
		r.publish(&Message{Topic: Topic(topic), Presence: change})
	}
}

// setRemote takes another node's entry even past [MaxPresenceBytes], so that all nodes agree. A nil member has left.
func (p *presence) setRemote(change *PresenceChange, from bus.Source, origin int64, m *Member) {
	ofNode := p.remote[from.Node]
	previous := ofNode[origin].Member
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
		p.remote = map[uuid.UUID]map[int64]remoteMember{}
	}
	if ofNode == nil {
		ofNode = map[int64]remoteMember{}
		p.remote[from.Node] = ofNode
	}
	ofNode[origin] = remoteMember{m, from.Era}
}
