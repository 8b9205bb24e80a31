package changes

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
)

// A policy that looks things up reads them as they are when a change is checked. If the row has changed again by then, the
// subscriber may have been given it only after that, as when a text is redacted and then shared. A replaced version is
// therefore sent only if what grants the access is older than it. Otherwise its event carries the row's present values.

// maxSuccessorRounds bounds the checks of a row whose policy columns keep changing. Its later changes then deliver it.
const maxSuccessorRounds = 2

var errVersionUnknown = errors.New("a row may have been replaced by a change that was not captured, or that is too far ahead")

// successors maps each replaced change to the last change of its row. That is nil if the row is gone,
// and is no operation if the database cannot tell whether the change was replaced.
type successors map[*row]*row

// versionSearch looks for the successors of a batch's rows of one table.
type versionSearch struct {
	batch *batch
	topic string
	bySeq map[int64]*row
	seqs  []int64
	// sharesSnapshot makes the search see the same commits as the checks before it. A search that sees more still shows
	// that a row was the present version when it was checked, but does not show that of a successor.
	sharesSnapshot bool
}

// newVersionSearch returns nil where the policies give the same verdict on a version at any time.
func (b *batch) newVersionSearch(g *group) *versionSearch {
	if !g.table.Policies.mayHaveWidened() {
		return nil
	}
	s := &versionSearch{batch: b, topic: g.topic, bySeq: make(map[int64]*row, len(b.rows[g.topic]))}
	for _, r := range b.rows[g.topic] {
		s.bySeq[r.message.Seq], s.seqs = r, append(s.seqs, r.message.Seq)
	}
	return s
}

// queue adds the search to a pipeline, and returns the map that its results fill.
func (s *versionSearch) queue(pipeline *pgx.Batch, t *table) successors {
	found := successors{}
	const query = "select * from realtime._find_successors($1, $2, $3, $4, $5)"
	pipeline.Queue(query, t.OID, t.Layout, t.Source, s.topic, s.seqs).Query(func(rows pgx.Rows) error {
		var replaced []int64
		var payload []byte
		_, err := pgx.ForEachRow(rows, []any{&replaced, &payload}, func() error {
			var successor *row
			if payload != nil {
				successor = s.batch.parse(&bridge.Message{Payload: bridge.ValidText(payload)})
			}
			for _, seq := range replaced {
				found[s.bySeq[seq]] = successor
			}
			return nil
		})
		return err
	})
	return found
}

// replacedRows yields the match's rows whose new values pass the policies only as they are now, each with its successor.
func (m *match) replacedRows(yield func(r, successor *row) bool) {
	if m.policy == nil || m.policy.err != nil || len(m.policy.successors) == 0 {
		return
	}
	for _, r := range m.rows {
		if successor, replaced := m.policy.successors[r]; replaced && r.has(newVersion) && m.policy.passes(r, newVersion) && !m.couldAlwaysRead(r) && !yield(r, successor) {
			return
		}
	}
}

func (m *match) couldAlwaysRead(r *row) bool {
	return m.pastPolicy != nil && m.pastPolicy.passes(r, newVersion)
}

// checkSuccessors repeats each check that may have to send a successor's values, in one snapshot with the search for it.
func (b *batch) checkSuccessors(ctx context.Context, batches []*checkBatch) {
	for round := range maxSuccessorRounds {
		unchecked := map[*check][]*row{}
		for _, m := range b.matches {
			for _, successor := range m.replacedRows {
				if successor != nil && isOperation(successor.kind) && (round == 0 || !m.policy.includes(successor, newVersion)) {
					unchecked[m.policy] = append(unchecked[m.policy], successor)
				}
			}
		}
		if len(unchecked) == 0 {
			return
		}
		for c, rows := range unchecked {
			for _, successor := range rows {
				c.include(successor, newVersion)
			}
			c.images.batch.versions.sharesSnapshot = true
			c.images.batch.repeat(c)
		}
		b.source.runChecks(ctx, batches)
	}
}

// checkAtHorizon asks whether subscribers could read the replaced rows even before these were written. An error counts as a no.
func (b *batch) checkAtHorizon(ctx context.Context) {
	var batches []*checkBatch
	projections, checks := map[*group]*projection{}, map[*check]*check{}
	for _, m := range b.matches {
		for r := range m.replacedRows {
			g := m.group
			if g.accessIsNew {
				break // The earlier grants and policies are gone, and cannot be asked.
			}
			if projections[g] == nil {
				past := newCheckBatch(g.table, g.role)
				past.horizon, projections[g], batches = &b.horizon, past.project(g.table.Policies.Columns), append(batches, past)
			}
			if checks[m.policy] == nil {
				checks[m.policy] = projections[g].batch.add(&check{images: projections[g], principal: m.policy.principal})
			}
			m.pastPolicy = checks[m.policy]
			m.pastPolicy.include(r, newVersion)
		}
	}
	b.source.runChecks(ctx, batches)
}

// readableValues returns the change whose new values may be sent for one that passes the policies, or false if there is none.
func (m *match) readableValues(r *row) (values *row, found bool) {
	successor, replaced := m.policy.successors[r]
	switch {
	case !replaced || m.couldAlwaysRead(r):
		return r, true
	case successor == nil:
		return r, false
	case !isOperation(successor.kind):
		m.subscription.fail(errVersionUnknown)
		return r, false
	case m.policy.passes(successor, newVersion):
		return successor, true
	}
	return r, false
}
