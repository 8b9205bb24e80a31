package changes

import (
	"fmt"
	"maps"
	"slices"
)

// projection numbers the images of rows in a hearing, cut down to some columns.
type projection struct {
	hearing *hearing
	columns []string
	// numbers has two places for each row: for its subject and its old image.
	numbers map[int]int32
}

func (p *projection) number(r *row, old bool) (int32, bool) {
	place, values := 2*r.place, r.subject()
	if old {
		place, values = place+1, r.old
	}
	number, known := p.numbers[place]
	if !known {
		projected, whole := values.project(p.columns)
		if !whole {
			return 0, false
		}
		number = p.hearing.number(projected)
		p.numbers[place] = number
	}
	return number, true
}

// include adds an image to a question. If it lacks a column, no answer could be trusted.
func (m *match) include(q *question, r *row, old bool) {
	if number, whole := m.images.number(r, old); whole {
		q.about(number)
	} else {
		m.subscription.fail(errReshaped)
	}
}

// passes must follow include and the answer.
func (m *match) passes(q *question, r *row, old bool) bool {
	number, whole := m.images.number(r, old)
	return whole && q.passes[number]
}

// askFilters asks once for each filter that the index has not settled.
func (b *batch) askFilters() []*hearing {
	type filterKey struct {
		view
		text string
	}
	hearings, first := map[view]*hearing{}, map[filterKey]*match{}
	for _, m := range b.matches {
		if len(m.conditions) == 0 || (len(m.conditions) == 1 && m.keys != nil) {
			continue
		}
		if hearings[m.view] == nil {
			hearings[m.view] = &hearing{oid: b.tables[m.view].OID, role: m.view.role}
		}
		if same := first[filterKey{m.view, m.Filter}]; same != nil {
			m.filter, m.images = same.filter, same.images
		} else {
			first[filterKey{m.view, m.Filter}] = m
			m.filter = hearings[m.view].ask(m.conditions, &Viewer{})
			m.images = &projection{hearing: hearings[m.view], numbers: map[int]int32{}}
			for _, c := range m.conditions {
				m.images.columns = append(m.images.columns, c.Column)
			}
		}
		for _, r := range m.rows {
			m.include(m.filter, r, false)
		}
	}
	return slices.Collect(maps.Values(hearings))
}

func (b *batch) applyFilters() {
	b.matches = slices.DeleteFunc(b.matches, func(m *match) bool {
		switch {
		case m.filter == nil:
		case m.filter.err != nil:
			m.subscription.fail(fmt.Errorf("filter rows of %s: %w", m.view.table, m.filter.err))
			return true
		default:
			m.rows = slices.DeleteFunc(slices.Clone(m.rows), func(r *row) bool { return !m.passes(m.filter, r, false) })
		}
		return len(m.rows) == 0
	})
}

// askPolicies asks once for each table and set of claims.
func (b *batch) askPolicies() (hearings []*hearing) {
	type policyKey struct {
		table string
		Viewer
	}
	projections, questions := map[view]*projection{}, map[policyKey]*question{}
	for _, m := range b.matches {
		t := b.tables[m.view]
		if !t.Secured {
			continue
		}
		if m.images = projections[m.view]; m.images == nil {
			m.images = &projection{hearing: &hearing{oid: t.OID, role: m.view.role, byPolicy: true}, numbers: map[int]int32{}}
			for _, c := range t.Columns {
				if c.Judged {
					m.images.columns = append(m.images.columns, c.Name)
				}
			}
			projections[m.view], hearings = m.images, append(hearings, m.images.hearing)
		}
		key := policyKey{m.view.table, *b.viewers[m.subscription]}
		if questions[key] == nil {
			questions[key] = m.images.hearing.ask(nil, &key.Viewer)
		}
		m.policy = questions[key]
		for _, r := range m.rows {
			m.include(m.policy, r, false)
			if m.shape.tellsOfOld(r) {
				m.include(m.policy, r, true)
			}
		}
	}
	return hearings
}
