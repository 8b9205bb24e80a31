package changes

import (
	"context"
	"errors"
	"slices"
)

var (
	errNotCaptured = errors.New("some changes were not captured")
	errReshaped    = errors.New("the table was dropped, renamed or altered, or a value that a filter or policy needs was too large")
)

// groupOf returns the group in which an entry looks at the rows of a topic.
func (b *batch) groupOf(e *entry, topic string) (*group, *recipient) {
	to := b.recipients[e.subscription]
	if to == nil {
		to = &recipient{principal: e.subscription.sink.Principal()}
		b.recipients[e.subscription] = to
	}
	key := groupKey{view: view{e.identity, to.principal.Role}, topic: topic}
	if e.isWild() {
		key.name = topic
	}
	g := b.groups[key]
	if g == nil {
		g = &group{groupKey: key, shapes: map[string]*shape{}}
		b.groups[key] = g
	}
	return g, to
}

func (b *batch) newMatch(e *entry, topic string, rows []*row) *match {
	m := &match{entry: e, rows: rows}
	m.group, m.recipient = b.groupOf(e, topic)
	b.matches, m.recipient.matches = append(b.matches, m), append(m.recipient.matches, m)
	return m
}

// findMatches pairs a topic's rows with the entries that they may be for, without asking the database.
func (b *batch) findMatches(topic string) {
	byEvent := map[string][]*row{}
	for _, e := range b.index.unindexed(topic) {
		rows, known := byEvent[e.Event]
		if !known {
			rows = slices.DeleteFunc(slices.Clone(b.rows[topic]), func(r *row) bool { return !e.mayWant(r) })
			byEvent[e.Event] = rows
		}
		if len(rows) > 0 {
			b.newMatch(e, topic, rows)
		}
	}
	for column, byKey := range b.index.topics[topic] {
		if column != (indexedColumn{}) {
			b.lookUpMatches(topic, column, byKey)
		}
	}
}

// lookUpMatches finds the entries that have a row's old or new value of a column among their keys.
func (b *batch) lookUpMatches(topic string, column indexedColumn, byKey map[string]entrySet) {
	found := map[*entry]*match{}
	offer := func(e *entry, r *row) {
		if !e.mayWant(r) {
			return
		}
		if m := found[e]; m == nil {
			found[e] = b.newMatch(e, topic, []*row{r})
		} else if m.rows[len(m.rows)-1] != r {
			m.rows = append(m.rows, r)
		}
	}
	for e := range entriesOf(byKey) {
		b.groupOf(e, topic) // failStaleKeys needs some description of the table.
		break
	}
	for _, r := range b.rows[topic] {
		for _, v := range versions {
			if !r.has(v) {
				continue
			}
			key, isSet, known := column.keyOf(r.image(v))
			if !known {
				// A gap has no values, and neither has a row from before the column was added.
				for e := range entriesOf(byKey) {
					e.subscription.missed(r, reasonToReload(r))
				}
			} else if isSet {
				for e := range byKey[key] {
					offer(e, r)
				}
			}
		}
	}
}

func reasonToReload(r *row) error {
	if isOperation(r.kind) {
		return errReshaped
	}
	return errNotCaptured
}

func (b *batch) describeTables(ctx context.Context) error {
	tables := map[view]*table{}
	for _, g := range b.groups {
		tables[g.view] = nil
	}
	if err := b.source.describe(ctx, tables); err != nil {
		return err
	}
	for _, g := range b.groups {
		g.table = tables[g.view]
		g.lastGap = lastGap(b.rows[g.topic], g.table)
		if g.table != nil {
			b.worker.noteHorizon(g.table.Horizon)
		}
	}
	return nil
}

// failStaleKeys ends the subscriptions whose keys were spelled for a type that the column no longer has.
func (b *batch) failStaleKeys() {
	for _, g := range b.groups {
		t := g.table
		if t == nil {
			continue
		}
		for indexed, byKey := range b.index.topics[g.topic] {
			if c := t.column(indexed.name); indexed.name != "" && (c == nil || c.IndexAs != indexed.as) {
				for e := range entriesOf(byKey) {
					e.subscription.fail(errReshaped)
				}
			}
		}
	}
}

// admitMatches keeps the matches whose roles may read their tables, gives them their
// shapes, and fails the subscriptions to tables that events can no longer describe.
func (b *batch) admitMatches() {
	b.matches = slices.DeleteFunc(b.matches, func(m *match) bool { return !b.admit(m) })
}

func (b *batch) admit(m *match) bool {
	g, t := m.group, m.group.table
	if t != nil && m.isWild() && !m.covers(t) {
		return false
	}
	if (g.lastGap != nil && m.subscription.missed(g.lastGap, reasonToReload(g.lastGap))) || t == nil || !t.Enabled {
		return false
	}
	if err := m.checkColumns(t, g.view); err != nil {
		m.subscription.fail(err)
		return false
	}
	if !m.follows(g.name, t) {
		m.subscription.fail(errReshaped)
		return false
	}
	if slices.ContainsFunc(m.rows, func(r *row) bool { return r.message.Seq <= m.accessSince }) {
		g = b.withNewAccess(g)
		m.group = g
	}
	if m.shape = g.shapes[m.selection]; m.shape == nil {
		m.shape = newShape(g.table, m.Select)
		g.shapes[m.selection] = m.shape
	}
	unwanted := func(r *row) bool { return m.subscription.hasSeen(r) || !isOperation(r.kind) || !t.holds(r) }
	if slices.ContainsFunc(m.rows, unwanted) {
		m.rows = slices.DeleteFunc(slices.Clone(m.rows), unwanted)
	}
	return len(m.rows) > 0
}

// lastGap returns the last row that marks a gap, or that is of a table which is gone or has been replaced.
func lastGap(rows []*row, t *table) *row {
	for _, r := range slices.Backward(rows) {
		// Triggers from an earlier release do not say which partition a row is in.
		if t == nil || r.oid != t.Source || !isOperation(r.kind) || (t.Partitions != nil && r.tableoid == r.oid) {
			return r
		}
	}
	return nil
}
