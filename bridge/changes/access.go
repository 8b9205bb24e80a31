package changes

import (
	"cmp"
	"context"
)

// A wider grant or policy gives access just as a new membership does. Rows that may be
// from before one are therefore checked for later versions, as versions.go describes.

// noteChangesOfAccess tells the entries whose grants or policies have changed up to which row the earlier ones may have held.
func (b *batch) noteChangesOfAccess(ctx context.Context) error {
	changed := map[*group]struct{}{}
	for _, m := range b.matches {
		if m.hasOtherAccess(m.group) {
			changed[m.group] = struct{}{}
		}
	}
	if len(changed) == 0 {
		return nil
	}
	now, err := b.source.feed.Snapshot(ctx)
	if err != nil {
		return err
	}
	// Entries with no rows in this batch are told too. Otherwise each would distrust its next row, however late that came.
	for s := range b.index.subscriptions {
		role := s.sink.Principal().Role
		if to := b.recipients[s]; to != nil {
			role = to.principal.Role
		}
		for g := range changed {
			for _, e := range s.entries {
				if g.role == role && e.hasOtherAccess(g) {
					e.see(g.name, definition{e.seen[g.name].Layout, g.table.Access})
					e.accessSince = now.Seq
				}
			}
		}
	}
	return nil
}

func (e *entry) hasOtherAccess(g *group) bool {
	before, known := e.seen[g.name]
	return known && g.table != nil && before.Access != g.table.Access
}

// withNewAccess returns the group for those of g's matches whose rows may be from before a change of access.
// Its table always has policies, since the search for later versions is part of their check.
func (b *batch) withNewAccess(g *group) *group {
	key := groupKey{g.view, g.topic, true}
	if b.groups[key] == nil {
		t, p := *g.table, *cmp.Or(g.table.Policies, &policies{Lookups: noLookups})
		t.Policies, p.areNew = &p, true
		b.groups[key] = &group{groupKey: key, table: &t, shapes: map[string]*shape{}}
	}
	return b.groups[key]
}
