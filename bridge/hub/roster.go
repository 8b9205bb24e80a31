package hub

import (
	"slices"

	"pgcast/bridge"
)

// entry is a member with what this node keeps about it. Those fields are guarded by the lock of its presence.
type entry struct {
	bridge.Member
	// place is the entry's index in the roster.
	place int
	// epoch is that in which another node last named the entry, if it is on one.
	epoch uint64
}

// member returns nil for a nil entry.
func (e *entry) member() *bridge.Member {
	if e == nil {
		return nil
	}
	return &e.Member
}

// roster lists a topic's members, on all nodes. They arrive nearly in order, so
// a change takes constant time on average, and a snapshot little more than a copy.
type roster struct {
	// members has nil for those who have left since the last call of compact.
	members []*entry
	gaps    int
}

// replace takes nil for either member.
func (r *roster) replace(previous, member *entry) {
	switch {
	case previous != nil && member != nil:
		member.place, r.members[previous.place] = previous.place, member
	case member != nil:
		member.place, r.members = len(r.members), append(r.members, member)
	case previous != nil:
		r.members[previous.place] = nil
		if r.gaps++; r.gaps > len(r.members)/2 {
			r.compact()
		}
	}
}

func (r *roster) compact() {
	r.members, r.gaps = slices.DeleteFunc(r.members, func(m *entry) bool { return m == nil }), 0
	slices.SortStableFunc(r.members, func(a, b *entry) int { return a.Since.Compare(b.Since) })
	for i, m := range r.members {
		m.place = i
	}
}

// oldestFirst returns a list that is the caller's own.
func (r *roster) oldestFirst() []*bridge.Member {
	r.compact()
	members := make([]*bridge.Member, len(r.members))
	for i, e := range r.members {
		members[i] = &e.Member
	}
	return members
}
