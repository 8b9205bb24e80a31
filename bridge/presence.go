package bridge

import (
	"bytes"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
)

// MaxPresenceBytes bounds a topic's presence, since every member is sent all of it.
const MaxPresenceBytes = 4 << 20

// ErrPresenceFull refuses an entry past [MaxPresenceBytes].
var ErrPresenceFull = errors.New("the topic's presence is full")

// Member is one subscription's entry in a topic's presence. It never changes; a new state makes a new Member.
type Member struct {
	// Key groups the entries of one user.
	Key string
	// IsUser says that the key is the subject of the client's token, not just its own word.
	IsUser bool
	// Ref identifies this entry, and PreviousRef the one that it replaces.
	Ref, PreviousRef string
	// State is a JSON object.
	State []byte
	Since time.Time

	place int // in the roster; guarded by the lock of its presence
}

// PresenceChange is who came and went. With Snapshot set, Joins is everybody present.
type PresenceChange struct {
	Snapshot      bool
	Joins, Leaves []*Member
	// Arrived and Departed are for protocols that count people: a person's first entry, and the last.
	Arrived, Departed []*Member
}

// person is who an entry belongs to.
type person struct {
	key    string
	isUser bool
}

func (m *Member) person() person { return person{m.Key, m.IsUser} }

func (m *Member) size() int {
	if m == nil {
		return 0
	}
	return len(m.Key) + len(m.State) + 100
}

// presence holds a topic's members by their subscriptions' origins. Changes are published, and
// sent to other nodes, under its lock, so that everybody sees snapshots and changes in one order.
type presence struct {
	// fetch asks the other nodes for their members, when somebody here first wants them.
	fetch sync.Once

	mu             sync.Mutex
	members        map[int64]*Member
	remote         map[uuid.UUID]map[int64]remoteMember
	roster         roster
	entries        map[person]int
	bytes          int
	asked, fetched bool
}

// Track sets the subscription's entry. An unchanged state changes nothing.
func (s *Subscription) Track(key string, state []byte) error {
	return s.track(&Member{Key: key, State: state})
}

// TrackUser is Track under the subject of the client's token.
func (s *Subscription) TrackUser(subject string, state []byte) error {
	return s.track(&Member{Key: subject, IsUser: true, State: state})
}

func (s *Subscription) track(member *Member) error {
	p := &s.room.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	s.mu.Lock()
	isClosed := s.state == closed
	s.mu.Unlock()

	previous := p.members[s.origin]
	member.Ref, member.Since = rand.Text()[:16], time.Now()
	growth := member.size() - previous.size()
	switch {
	case isClosed, previous != nil && bytes.Equal(previous.State, member.State):
		return nil
	case growth > 0 && p.bytes+growth > MaxPresenceBytes:
		return ErrPresenceFull
	case previous != nil:
		member.PreviousRef, member.Since = previous.Ref, previous.Since
	case p.members == nil:
		p.members = map[int64]*Member{}
	}
	p.members[s.origin] = member
	s.announce(previous, member)
	return nil
}

// announce tells this node and the others that the subscription's entry was replaced. Either may be nil.
func (s *Subscription) announce(previous, member *Member) {
	change := &PresenceChange{}
	s.room.presence.replace(change, previous, member)
	s.room.publish(&Message{Topic: s.topic, Presence: change})
	s.bridge.hub.shareMember(s.topic, s.origin, member)
}

// replace accounts for one entry taking another's place, and adds that to change.
func (p *presence) replace(change *PresenceChange, previous, member *Member) {
	p.bytes += member.size() - previous.size()
	p.roster.replace(previous, member)
	if member != nil {
		change.Joins = append(change.Joins, member)
		change.Arrived = append(change.Arrived, p.count(member, 1)...)
	}
	if previous != nil {
		change.Leaves = append(change.Leaves, previous)
		change.Departed = append(change.Departed, p.count(previous, -1)...)
	}
}

// count adds or removes an entry of a person, and returns it if it is the first or the last.
func (p *presence) count(member *Member, step int) []*Member {
	if p.entries == nil {
		p.entries = map[person]int{}
	}
	who := member.person()
	before := p.entries[who]
	if p.entries[who] += step; before+step == 0 {
		delete(p.entries, who)
	} else if before != 0 {
		return nil
	}
	return []*Member{member}
}

// Untrack removes the subscription's entry, if it has one.
func (s *Subscription) Untrack() {
	p := &s.room.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	if member := p.members[s.origin]; member != nil {
		delete(p.members, s.origin)
		s.announce(member, nil)
	}
}

// SendPresence delivers a snapshot of the topic's members to this subscription alone.
func (s *Subscription) SendPresence() {
	s.WithPresence(func(snapshot *PresenceChange) {
		s.offer(time.Now().UnixMilli(), &Message{Topic: s.topic, Presence: snapshot})
	})
}

// WithPresence calls use with a snapshot, oldest member first. No change is published until it has returned.
// The first call for a topic waits for the members on other nodes.
func (s *Subscription) WithPresence(use func(snapshot *PresenceChange)) {
	p := &s.room.presence
	p.fetch.Do(func() { s.bridge.hub.fetchMembers(s.topic, p) })
	p.mu.Lock()
	defer p.mu.Unlock()
	use(&PresenceChange{Snapshot: true, Joins: p.roster.oldestFirst()})
}

// People returns the first entry of each person among members.
func People(members []*Member) []*Member {
	seen := make(map[person]bool, len(members))
	return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool {
		repeated := seen[m.person()]
		seen[m.person()] = true
		return repeated
	})
}
