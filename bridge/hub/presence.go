package hub

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

// MaxPresenceBytes bounds a topic's presence, since every member is sent all of it.
const MaxPresenceBytes = 4 << 20

// longListBytes is the size from which encoding the members keeps a processor busy for long.
const longListBytes = 64 << 10

// ErrPresenceFull refuses an entry past [MaxPresenceBytes].
var ErrPresenceFull = errors.New("the topic's presence is full")

// presence holds a topic's members by their subscriptions' origins. Changes are published, and
// sent to other nodes, under its lock, so that everybody sees snapshots and changes in one order.
type presence struct {
	// fetch asks the other nodes for their members, when somebody here first wants them.
	fetch sync.Once

	mu      sync.Mutex
	members map[int64]*entry
	remote  map[uuid.UUID]map[int64]*entry
	roster  roster
	// entries counts the entries of each person.
	entries map[bridge.Person]int
	bytes   int
	// asked is set when the other nodes are asked for their members, and fetched when they have answered.
	asked, fetched bool
}

func (r *room) presence() *presence {
	if r.present.Load() == nil {
		r.present.CompareAndSwap(nil, new(presence))
	}
	return r.present.Load()
}

// Track sets the subscription's entry. An unchanged state and subject change nothing.
func (s *Subscription) Track(key, subject string, state []byte) error {
	p := s.room.presence()
	p.mu.Lock()
	defer p.mu.Unlock()
	return s.trackLocked(&entry{Member: bridge.Member{Key: key, Subject: subject, State: state}})
}

// SetSubject gives the subscription's entry, if it has one, to the holder of a new token.
func (s *Subscription) SetSubject(subject string) error {
	p := s.room.present.Load()
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.members[s.origin]
	if previous == nil {
		return nil
	}
	return s.trackLocked(&entry{Member: bridge.Member{Key: previous.Key, Subject: subject, State: previous.State}})
}

func (s *Subscription) trackLocked(member *entry) error {
	p := s.room.presence()
	previous := p.members[s.origin]
	member.Ref, member.Since = rand.Text()[:16], time.Now()
	growth := member.member().Size() - previous.member().Size()
	switch {
	case s.follower.Closed(), previous != nil && previous.Subject == member.Subject && bytes.Equal(previous.State, member.State):
		return nil
	case growth > 0 && p.bytes+growth > MaxPresenceBytes:
		return ErrPresenceFull
	case previous != nil:
		member.PreviousRef, member.Since = previous.Ref, previous.Since
	case p.members == nil:
		p.members = map[int64]*entry{}
	}
	p.members[s.origin] = member
	s.announce(previous, member)
	return nil
}

// announce tells this node and the others that the subscription's entry was replaced. Either may be nil.
func (s *Subscription) announce(previous, member *entry) {
	change := &bridge.PresenceChange{}
	s.room.presence().replace(change, previous, member)
	s.room.publish(nil, &bridge.Message{Topic: s.room.topic, Presence: change})
	s.hub.shareMember(s.room.topic, s.origin, member)
}

// replace accounts for one entry taking another's place, and adds that to change.
func (p *presence) replace(change *bridge.PresenceChange, previous, member *entry) {
	p.bytes += member.member().Size() - previous.member().Size()
	p.roster.replace(previous, member)
	if member != nil {
		change.Joins = append(change.Joins, &member.Member)
		change.Arrived = append(change.Arrived, p.count(&member.Member, 1)...)
	}
	if previous != nil {
		change.Leaves = append(change.Leaves, &previous.Member)
		change.Departed = append(change.Departed, p.count(&previous.Member, -1)...)
	}
}

// count adds or removes an entry of a person, and returns it if it is the first or the last.
func (p *presence) count(member *bridge.Member, step int) []*bridge.Member {
	if p.entries == nil {
		p.entries = map[bridge.Person]int{}
	}
	who := member.Person()
	before := p.entries[who]
	if p.entries[who] += step; before+step == 0 {
		delete(p.entries, who)
	} else if before != 0 {
		return nil
	}
	return []*bridge.Member{member}
}

// Untrack removes the subscription's entry, if it has one.
func (s *Subscription) Untrack() {
	p := s.room.present.Load()
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if member := p.members[s.origin]; member != nil {
		delete(p.members, s.origin)
		s.announce(member, nil)
	}
}

// AwaitMembers drops changes of presence until the sink has had the list of members.
func (s *Subscription) AwaitMembers() { s.follower.IfOpen(func() { s.awaitsMembers = true }) }

// SendMembers delivers a snapshot of the topic's members to this subscription alone.
func (s *Subscription) SendMembers() {
	s.withMembers(func(list *bridge.Message) { s.offer(nil, time.Now().UnixMilli(), list) })
}

// AnswerWithMembers gives the sink a [bridge.KindMembers] for a client's request. Since the client waits
// for it, it comes even while delivery is closed, and with no members if the client may not see them.
func (s *Subscription) AnswerWithMembers(request string) {
	s.withMembers(func(list *bridge.Message) {
		s.follower.mu.Lock()
		defer s.follower.mu.Unlock()
		// Parked changes of presence are part of the list already.
		s.parked = slices.DeleteFunc(s.parked, func(m *bridge.Message) bool { return m.Presence != nil })
		list.Kind, list.ID, s.awaitsMembers = bridge.KindMembers, request, false
		if s.reads&authz.ReadPresence == 0 {
			list.Presence.Joins = nil
		}
		s.sink.Deliver(list)
	})
}

// withMembers calls use with a snapshot, oldest member first. No change is published until it has returned.
// The first call for a topic waits for the members on other nodes.
func (s *Subscription) withMembers(use func(list *bridge.Message)) {
	p := s.room.presence()
	fetched := false
	p.fetch.Do(func() {
		s.hub.fetchMembers(s.room.topic, p)
		fetched = true
	})
	// A join of a few bytes can ask for megabytes, so one sender's long lists take turns.
	if sender := s.sink.Account().Sender(); p.size() >= longListBytes {
		_ = s.hub.listing.Acquire(context.Background(), sender, 1)
		defer s.hub.listing.Release(sender, 1)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if fetched && len(p.remote) > 0 {
		// Otherwise joining and leaving a large topic would fill the bus at no cost to the client.
		s.hub.config.Bus.Charge(s.sink.Account().Sender(), p.bytes)
	}
	use(&bridge.Message{Topic: s.room.topic, Presence: &bridge.PresenceChange{Snapshot: true, Joins: p.roster.oldestFirst()}})
}

func (p *presence) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bytes
}
