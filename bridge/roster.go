package bridge

import "slices"

// roster lists a topic's members, on all nodes. They arrive nearly in order, so
// a change takes constant time on average, and a snapshot little more than a copy.
type roster struct {
	// members has nil for those who have left since the last tidy.
	members []*Member
	gaps    int
}

// replace takes nil for either member.
func (r *roster) replace(previous, member *Member) {
	switch {
	case previous != nil && member != nil:
		member.place, r.members[previous.place] = previous.place, member
	case member != nil:
		member.place, r.members = len(r.members), append(r.members, member)
	case previous != nil:
		r.members[previous.place] = nil
		if r.gaps++; r.gaps > len(r.members)/2 {
			r.tidy()
		}
	}
}

func (r *roster) tidy() {
	r.members, r.gaps = slices.DeleteFunc(r.members, func(m *Member) bool { return m == nil }), 0
	slices.SortStableFunc(r.members, func(a, b *Member) int { return a.Since.Compare(b.Since) })
	for i, m := range r.members {
		m.place = i
	}
}

// oldestFirst returns a list that is the caller's own.
func (r *roster) oldestFirst() []*Member {
	r.tidy()
	return slices.Clone(r.members)
}
