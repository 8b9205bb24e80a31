package changes

import (
	"context"
	"slices"
)

// mayBeLeaving reports whether a delivery is also for a subscriber whose filter only the old row matches. One that keeps a copy of
// the rows would otherwise keep the old values. It gets the update as it is, since a DELETE would say that the row is gone.
func (m *match) mayBeLeaving(d delivery) bool {
	return m.keepsRows && d.kind() == kindUpdate && d.form != withoutOld
}

// tests reports whether the filter has to be tested on a version of a delivery's row.
func (m *match) tests(d delivery, v version) bool {
	if !m.hasKeyOf(d.row, v) {
		return false
	}
	if v == oldVersion {
		return d.kind() == kindDelete || m.mayBeLeaving(d)
	}
	return d.kind() != kindDelete || d.form == asRemovalFromFilter
}

// isFilteredOut takes the check that tested the filter, which is nil if the index settles it.
func (m *match) isFilteredOut(d delivery, c *check) bool {
	matches := func(v version) bool { return m.tests(d, v) && (c == nil || c.passes(d.row, v)) }
	if d.form == asRemovalFromFilter {
		return !matches(oldVersion) || matches(newVersion)
	}
	return !matches(newVersion) && !matches(oldVersion)
}

// applyFilters has Postgres test the filters that the index does not settle. A filter is tested only on rows that its
// subscriber may read, and shares a check only with the same filter on the same rows. Otherwise an error, or the
// time taken, would tell the subscriber what a hidden row holds.
func (b *batch) applyFilters(ctx context.Context) {
	type checkKey struct {
		*group
		filter, images string
	}
	var batches []*checkBatch
	checks, checkOf := map[checkKey]*check{}, map[*match]*check{}
	for _, m := range b.matches {
		if !m.filtersInDatabase() || len(m.deliveries) == 0 {
			continue
		}
		g := m.group
		if g.filterChecks == nil {
			g.filterChecks = newCheckBatch(g.table, g.role)
			batches = append(batches, g.filterChecks)
		}
		c := &check{images: g.filterChecks.project(m.filtered), filter: m.conditions, sender: m.recipient.principal.Sender()}
		if !m.includeDeliveries(c) {
			m.subscription.fail(errReshaped)
			m.deliveries = nil
			continue
		}
		key := checkKey{g, m.Filter, string(c.verdicts)}
		if checks[key] == nil {
			checks[key] = g.filterChecks.add(c)
		}
		checkOf[m], checks[key].waiting = checks[key], append(checks[key].waiting, m.subscription)
	}
	b.source.runFilters(ctx, b.source, batches)
	for _, m := range b.matches {
		c := checkOf[m]
		if c != nil && c.err != nil {
			m.checkFailed("filter rows of", c.err)
		}
		m.deliveries = slices.DeleteFunc(m.deliveries, func(d delivery) bool { return m.isFilteredOut(d, c) })
	}
}

// includeDeliveries reports false if an image lacks one of the filter's columns.
func (m *match) includeDeliveries(c *check) bool {
	for _, d := range m.deliveries {
		for _, v := range versions {
			if m.tests(d, v) && !c.include(d.row, v) {
				return false
			}
		}
	}
	return true
}
