package changes

import (
	"context"
	"errors"
	"maps"
	"slices"

	"pgcast/bridge/authz"
)

var errCannotTell = errors.New("a row was deleted along with what its policies look up, so they can no longer tell who could read it")

// checkPolicies runs one check for each table and principal, on both versions of its rows.
func (b *batch) checkPolicies(ctx context.Context) {
	var batches []*checkBatch
	for _, g := range b.groups {
		if g.table != nil && g.table.Policies != nil {
			g.policyChecks, g.checkOf = newCheckBatch(g.table, g.role), make(map[authz.Principal]*check, len(b.recipients)/len(b.groups))
			g.policyChecks.versions = b.newVersionSearch(g)
			batches = append(batches, g.policyChecks)
		}
	}
	for _, m := range b.matches {
		g, principal := m.group, m.recipient.principal
		if g.policyChecks == nil {
			continue
		}
		if m.policy = g.checkOf[principal]; m.policy == nil {
			m.policy = g.policyChecks.add(&check{images: g.policyChecks.project(g.table.Policies.Columns), principal: principal})
			g.checkOf[principal] = m.policy
		}
		if slices.ContainsFunc(m.rows, func(r *row) bool { return !m.policy.includeBoth(r) }) {
			m.subscription.fail(errReshaped)
			m.rows = nil
		}
	}
	b.source.runChecks(ctx, batches)
	b.checkAtHorizon(ctx)
	b.checkSuccessors(ctx, batches)
	for _, m := range b.matches {
		if m.policy != nil && m.policy.err != nil {
			m.checkFailed("check the policies of", m.policy.err)
		}
	}
}

// chooseDeliveries decides what each subscriber is told of each row, if anything.
func (b *batch) chooseDeliveries(ctx context.Context) {
	// suspects has the matches that must reload if an old row's parent is gone, by the number of that row's image.
	suspects := map[*checkBatch]map[int][]*match{}
	for _, m := range b.matches {
		for _, r := range m.rows {
			if d, visible := m.deliveryOf(r); visible {
				if m.wants(d.kind()) {
					m.deliveries = append(m.deliveries, d)
				}
				continue
			}
			switch m.doubtAbout(r) {
			case noDoubt:
			case cannotTell:
				m.subscription.fail(errCannotTell)
			case dependsOnParent:
				byImage, number := ensure(suspects, m.group.policyChecks), m.policy.images.number(r, oldVersion)
				if listed := byImage[number]; len(listed) == 0 || listed[len(listed)-1] != m {
					byImage[number] = append(listed, m)
				}
			}
		}
	}
	for checks, byImage := range suspects {
		b.failIfOrphaned(ctx, checks, byImage)
	}
}

// deliveryOf returns how much of a change the policies let the subscriber see, or false for nothing.
func (m *match) deliveryOf(r *row) (d delivery, visible bool) {
	d = delivery{r, r, withOldValues}
	if m.policy == nil {
		return d, true
	}
	t := m.group.table
	could, passes := r.has(oldVersion) && m.policy.passes(r, oldVersion), r.has(newVersion) && m.policy.passes(r, newVersion)
	can := passes
	if passes {
		d.values, can = m.readableValues(r)
	}
	switch {
	case r.kind == kindInsert:
		return d, can
	case !could:
		d.form = withoutOld
		return d, can
	case passes && !can && r.old.primaryKey(t) == r.new.primaryKey(t):
		d.form = asRemovalFromFilter
	case r.kind == kindUpdate && !can:
		d.form = asRemoval
	case t.Policies.mayHaveWidened():
		// The subscriber may have been given the row only after its values were replaced.
		d.form = withOldKey
	}
	return d, true
}

// doubt says whether a subscriber may have been able to read an old row that the policies now hide from it.
// Policies read other tables as they are now, and what gave access to a row is often deleted with it.
type doubt int

const (
	noDoubt doubt = iota
	// dependsOnParent means that the verdict stands if the rows that the old row referred to still exist.
	dependsOnParent
	cannotTell
)

func (m *match) doubtAbout(r *row) doubt {
	p := m.group.table.Policies
	if p.Lookups == noLookups || len(p.Columns) == 0 || r.kind == kindInsert || !m.wants(kindDelete) || !m.hasKeyOf(r, oldVersion) {
		return noDoubt
	}
	if r.kind == kindUpdate && m.policy.images.number(r, oldVersion) == m.policy.images.number(r, newVersion) {
		return noDoubt // The update changed nothing that the policies use.
	}
	if r.kind == kindDelete {
		// What is looked up by the row's own key goes with the row, and without a foreign key there is no parent to look for.
		if p.Lookups == "row" && (p.NamesRow || !p.HasParents) {
			return cannotTell
		}
		// The row may be the subscriber's own membership.
		if r.old.mentions(m.recipient.principal.Subject) {
			return cannotTell
		}
	}
	if p.HasParents {
		return dependsOnParent
	}
	return noDoubt
}

func (b *batch) failIfOrphaned(ctx context.Context, checks *checkBatch, byImage map[int][]*match) {
	numbers := slices.Collect(maps.Keys(byImage))
	images := make([]string, len(numbers))
	for i, number := range numbers {
		images[i] = checks.images[number-1]
	}
	isOrphan, err := b.source.findOrphans(ctx, checks.table, checks.role, images)
	for i, number := range numbers {
		for _, m := range byImage[number] {
			if err != nil {
				m.checkFailed("look for the parents of deleted rows of", err)
			} else if isOrphan(i) {
				m.subscription.fail(errCannotTell)
			}
		}
	}
}
