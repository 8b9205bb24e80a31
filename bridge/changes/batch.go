package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"
)

// maxRowBytes bounds what one row becomes for one subscription, whose wishes may each select other columns.
const maxRowBytes = 8 << 20

var (
	errTooManyShapes = fmt.Errorf("one row came to over %d bytes for the entries of one channel", maxRowBytes)
	errNotCaptured   = errors.New("some changes were not captured")
	errReshaped      = errors.New("the table was dropped, renamed or altered, or a value that a filter or policy needs was too large")
)

// batch takes rows to the subscriptions of an index in a round trip each for the tables,
// the filters, the policies, and the filters that must follow those.
type batch struct {
	index   *index
	rows    map[string][]*row
	tables  map[view]*table
	matches []*match
	// viewers are as the batch found them. A subscription whose viewer has changed declines.
	viewers map[*Subscription]*Viewer
}

// match is the rows that are still in question for an entry. Matches share slices of rows.
type match struct {
	*entry
	view  view
	rows  []*row
	shape *shape
	// policy is set where policies apply.
	policy *question
}

// judge leaves the matches with the rows that pass their filters, and with the policies' answers.
func (b *batch) judge(ctx context.Context, db queries) error {
	for name, rows := range b.rows {
		b.findMatches(name, rows)
	}
	if err := db.describe(ctx, b.tables); err != nil {
		return fmt.Errorf("describe captured tables: %w", err)
	}
	b.failStaleKeys()
	b.admit()
	if err := b.applyFilters(ctx, db, false); err != nil {
		return err
	}
	if err := b.askPolicies(ctx, db); err != nil {
		return err
	}
	return b.applyFilters(ctx, db, true)
}

func (b *batch) viewOf(e *entry, table string) view {
	viewer := b.viewers[e.subscription]
	if viewer == nil {
		viewer = e.subscription.sink.Viewer()
		b.viewers[e.subscription] = viewer
	}
	v := view{table, viewer.Role}
	b.tables[v] = nil
	return v
}

func (b *batch) findMatches(table string, rows []*row) {
	byEvent := map[string][]*row{}
	for _, r := range rows {
		if isOperation(r.kind) {
			byEvent[r.kind] = append(byEvent[r.kind], r)
		} else {
			b.failAll(table, r)
		}
	}
	rows = slices.DeleteFunc(rows, func(r *row) bool { return !isOperation(r.kind) })
	byEvent[wildcard], b.rows[table] = rows, rows
	for _, e := range b.index.unindexed(table) {
		if len(byEvent[e.Event]) > 0 {
			b.matches = append(b.matches, &match{entry: e, view: b.viewOf(e, table), rows: byEvent[e.Event]})
		}
	}

	found := map[*entry]*match{}
	for column, byKey := range b.index.tables[table] {
		if column == (indexedColumn{}) {
			continue
		}
		for e := range entriesOf(byKey) {
			b.viewOf(e, table) // failStaleKeys needs some view of the table.
			break
		}
		for _, r := range rows {
			value, has := r.subject()[column.name]
			if !has {
				for e := range entriesOf(byKey) {
					e.subscription.missed(r, errReshaped)
				}
			}
			if value.Type == gjson.Null {
				continue
			}
			for e := range byKey[value.String()] {
				if e.Event != wildcard && e.Event != r.kind {
					continue
				}
				if found[e] == nil {
					found[e] = &match{entry: e, view: b.viewOf(e, table)}
					b.matches = append(b.matches, found[e])
				}
				found[e].rows = append(found[e].rows, r)
			}
		}
	}
}

// failAll tells a table's subscribers of a gap.
func (b *batch) failAll(table string, gap *row) {
	for _, byColumn := range []map[indexedColumn]map[string]entrySet{b.index.tables[table], b.index.tables[""]} {
		for _, byKey := range byColumn {
			for e := range entriesOf(byKey) {
				e.subscription.missed(gap, errNotCaptured)
			}
		}
	}
}

// failStaleKeys ends the subscriptions whose keys were spelled for a type that the column no longer has.
func (b *batch) failStaleKeys() {
	for v, t := range b.tables {
		for indexed, byKey := range b.index.tables[v.table] {
			if t == nil || indexed.name == "" {
				continue
			}
			if c := t.column(indexed.name); c == nil || c.IndexAs != indexed.as {
				for e := range entriesOf(byKey) {
					e.subscription.fail(errReshaped)
				}
			}
		}
	}
}

// admit keeps the matches whose roles may read the table, and gives them their shapes.
func (b *batch) admit() {
	// lastStray is the last row that came from another table of the same name, or from one that is gone.
	lastStray := map[view]*row{}
	for v, t := range b.tables {
		for _, r := range b.rows[v.table] {
			if t == nil || r.oid != t.OID {
				lastStray[v] = r
			}
		}
	}
	type shapeKey struct {
		view
		selection string
	}
	shapes := map[shapeKey]*shape{}
	b.matches = slices.DeleteFunc(b.matches, func(m *match) bool {
		t := b.tables[m.view]
		if t != nil && (!m.covers(t) || (m.isWild() && !t.Readable)) {
			return true
		}
		if stray := lastStray[m.view]; stray != nil && (m.subscription.missed(stray, errReshaped) || t == nil) {
			return true
		}
		if err := m.checkColumns(t, m.view.role); err != nil {
			m.subscription.fail(err)
			return true
		}
		if !m.follows(m.view.table, t) {
			m.subscription.fail(errReshaped)
			return true
		}
		key := shapeKey{m.view, m.selection}
		if shapes[key] == nil {
			shapes[key] = newShape(t, m.Select)
		}
		m.shape, m.rows = shapes[key], m.subscription.unseen(m.rows)
		return len(m.rows) == 0
	})
}

// deliver calls declined with each subscription that could not take a row, and that row. It returns how many were taken.
func (b *batch) deliver(declined func(*Subscription, *row)) (taken int) {
	bySubscription := make(map[*Subscription][]*match, len(b.viewers))
	for _, m := range b.matches {
		bySubscription[m.subscription] = append(bySubscription[m.subscription], m)
	}
	var changes []Change
	for s, matches := range bySubscription {
		viewer, now := b.viewers[s], time.Now().UnixMilli()
		for r := nextRow(matches); r != nil; r = nextRow(matches) {
			var fits bool
			if changes, fits = takeRow(matches, r, changes[:0]); !fits {
				s.fail(errTooManyShapes)
				break
			}
			if len(changes) > 0 && !s.offer(changes, viewer, now) {
				declined(s, r)
				break
			}
			taken += min(len(changes), 1)
		}
	}
	return taken
}

// takeRow moves the matches past a row, and appends what each may see of it. It gives up past maxRowBytes.
func takeRow(matches []*match, r *row, changes []Change) (_ []Change, fits bool) {
	size := 0
	for _, m := range matches {
		if len(m.rows) == 0 || m.rows[0] != r {
			continue
		}
		if m.rows = m.rows[1:]; m.policy != nil && !m.policy.passes(r, false) {
			continue
		}
		data := m.shape.render(r, m.policy == nil || !m.shape.tellsOfOld(r) || m.policy.passes(r, true))
		if !slices.ContainsFunc(changes, func(c Change) bool { return c.Data == data }) {
			size += len(data.JSON)
		}
		if size > maxRowBytes {
			return changes, false
		}
		changes = append(changes, Change{m.place, data})
	}
	return changes, true
}

// nextRow returns the earliest row that any of the matches has left.
func nextRow(matches []*match) (next *row) {
	for _, m := range matches {
		if len(m.rows) > 0 && (next == nil || m.rows[0].place < next.place) {
			next = m.rows[0]
		}
	}
	return next
}
