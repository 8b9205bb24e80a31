package bridge

import (
	"bytes"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// MaxPresenceBytes bounds a topic's presence, since every member is sent all of it.
const MaxPresenceBytes = 4 << 20

// ErrPresenceFull refuses an entry past [MaxPresenceBytes].
var ErrPresenceFull = errors.New("the topic's presence is full")

// Member is one subscription's entry in a topic's presence. It never changes; a new state makes a new Member.
type Member struct {
	// Key groups the entries of one user.
	Key string
	// Ref identifies this entry, and PreviousRef the one that it replaces.
	Ref, PreviousRef string
	// State is a JSON object.
	State []byte
	Since time.Time
}

// PresenceChange is who came and went. With Snapshot set, Joins is everybody present.
type PresenceChange struct {
	Snapshot      bool
	Joins, Leaves []*Member
}

func (m *Member) size() int {
	if m == nil {
		return 0
	}
	return len(m.Key) + len(m.State) + 100
}

// presence holds a topic's members by their subscriptions' origins. Changes are
// published under its lock, so that subscribers see snapshots and changes in one order.
type presence struct {
	mu      sync.Mutex
	members map[int64]*Member
	bytes   int
}

// Track sets the subscription's entry. An unchanged state changes nothing.
func (s *Subscription) Track(key string, state []byte) error {
	p := &s.room.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	s.mu.Lock()
	isClosed := s.state == closed
	s.mu.Unlock()

	previous := p.members[s.origin]
	member := &Member{Key: key, Ref: rand.Text()[:16], State: state, Since: time.Now()}
	change := &PresenceChange{Joins: []*Member{member}}
	growth := member.size() - previous.size()
	switch {
	case isClosed, previous != nil && bytes.Equal(previous.State, state):
		return nil
	case p.bytes+growth > MaxPresenceBytes:
		return ErrPresenceFull
	case previous != nil:
		member.PreviousRef, member.Since, change.Leaves = previous.Ref, previous.Since, []*Member{previous}
	case p.members == nil:
		p.members = map[int64]*Member{}
	}
	p.members[s.origin] = member
	p.bytes += growth
	s.bridge.hub.publish(&Message{Topic: s.topic, Presence: change})
	return nil
}

// Untrack removes the subscription's entry, if it has one.
func (s *Subscription) Untrack() {
	p := &s.room.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	if member := p.members[s.origin]; member != nil {
		delete(p.members, s.origin)
		p.bytes -= member.size()
		s.bridge.hub.publish(&Message{Topic: s.topic, Presence: &PresenceChange{Leaves: []*Member{member}}})
	}
}

// SendPresence delivers a snapshot of the topic's members, oldest first, to this subscription alone.
func (s *Subscription) SendPresence() {
	p := &s.room.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	members := slices.SortedFunc(maps.Values(p.members), func(a, b *Member) int { return a.Since.Compare(b.Since) })
	s.offer(&Message{Topic: s.topic, Presence: &PresenceChange{Snapshot: true, Joins: members}}, time.Now().UnixMilli())
}
