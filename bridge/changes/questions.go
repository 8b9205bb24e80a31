package changes

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

func (m *match) include(q *question, r *row, old bool) {
	if !q.about(r, old) {
		m.subscription.fail(errReshaped)
	}
}

// keep leaves a match the rows that pass a question.
func (m *match) keep(q *question) {
	var kept []*row
	for _, r := range m.rows {
		if q.passes(r, false) {
			kept = append(kept, r)
		}
	}
	m.rows = kept
}

// asksDatabase reports whether the wish has a filter that the index does not settle.
func (w *plannedWish) asksDatabase() bool {
	return len(w.conditions) > 1 || (len(w.conditions) == 1 && w.keys == nil)
}

// filtersLast reports whether a filter must see only rows that the policies allow. How long a
// pattern takes, or whether it fails, would tell the subscriber what a hidden row holds.
func (b *batch) filtersLast(m *match) bool {
	return b.tables[m.view].Secured && slices.ContainsFunc(m.conditions, condition.isPattern)
}

// applyFilters asks once for each filter that the index has not settled, of those that come before
// the policies or else of those that come last.
func (b *batch) applyFilters(ctx context.Context, db queries, last bool) error {
	type filterKey struct {
		view
		text string
	}
	hearings, questions := map[view]*hearing{}, map[filterKey]*question{}
	asking := map[*match]*question{}
	for _, m := range b.matches {
		if !m.asksDatabase() || b.filtersLast(m) != last {
			continue
		}
		if hearings[m.view] == nil {
			hearings[m.view] = &hearing{oid: b.tables[m.view].OID, role: m.view.role}
		}
		key := filterKey{m.view, m.Filter}
		if questions[key] == nil {
			questions[key] = hearings[m.view].project(columnsOf(m.conditions)).ask(m.conditions, Viewer{})
		}
		asking[m] = questions[key]
		if last {
			m.keep(m.policy)
		}
		for _, r := range m.rows {
			m.include(asking[m], r, false)
		}
	}
	if err := db.judge(ctx, slices.Collect(maps.Values(hearings))...); err != nil {
		return err
	}
	for m, q := range asking {
		if q.err != nil && len(m.rows) > 0 {
			m.subscription.fail(fmt.Errorf("filter rows of %s: %w", m.view.table, q.err))
		}
		m.keep(q)
	}
	b.matches = slices.DeleteFunc(b.matches, func(m *match) bool { return len(m.rows) == 0 })
	return nil
}

// askPolicies asks once for each table and set of claims.
func (b *batch) askPolicies(ctx context.Context, db queries) error {
	type policyKey struct {
		table string
		Viewer
	}
	var hearings []*hearing
	projections, questions := map[view]*projection{}, make(map[policyKey]*question, len(b.viewers))
	for _, m := range b.matches {
		t := b.tables[m.view]
		if !t.Secured {
			continue
		}
		if projections[m.view] == nil {
			h := &hearing{oid: t.OID, role: m.view.role, byPolicy: true}
			projections[m.view], hearings = h.project(t.judgedColumns()), append(hearings, h)
		}
		key := policyKey{m.view.table, *b.viewers[m.subscription]}
		if m.policy = questions[key]; m.policy == nil {
			m.policy = projections[m.view].ask(nil, key.Viewer)
			questions[key] = m.policy
		}
		for _, r := range m.rows {
			m.include(m.policy, r, false)
			if m.shape.tellsOfOld(r) {
				m.include(m.policy, r, true)
			}
		}
	}
	if err := db.judge(ctx, hearings...); err != nil {
		return err
	}
	for _, m := range b.matches {
		if m.policy != nil && m.policy.err != nil {
			m.subscription.fail(fmt.Errorf("try the policies of %s: %w", m.view.table, m.policy.err))
		}
	}
	return nil
}
