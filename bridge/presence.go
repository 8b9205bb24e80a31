package bridge

import (
	"slices"
	"time"
)

// Member is one subscription's entry in a topic's presence. It never changes; a new state makes a new Member.
type Member struct {
	// Key groups the entries of one user.
	Key string
	// Subject is that of the client's token, or empty. Unlike the key, it is not the client's to choose.
	Subject string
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
	// Arrived and Departed are for protocols that count people: a person's first entry, and the last.
	Arrived, Departed []*Member
}

// Person is who an entry belongs to. One person may have several entries, as from several tabs.
type Person struct {
	key    string
	isUser bool
}

// IsUser reports whether the key is the subject of the client's token.
func (m *Member) IsUser() bool { return m.Subject != "" && m.Key == m.Subject }

func (m *Member) Person() Person { return Person{m.Key, m.IsUser()} }

// Size is about how much memory the entry holds. It is 0 for nil.
func (m *Member) Size() int {
	if m == nil {
		return 0
	}
	return len(m.Key) + len(m.Subject) + len(m.State) + 100
}

// People returns the first entry of each person among members.
func People(members []*Member) []*Member {
	seen := make(map[Person]bool, len(members))
	return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool {
		repeated := seen[m.Person()]
		seen[m.Person()] = true
		return repeated
	})
}
