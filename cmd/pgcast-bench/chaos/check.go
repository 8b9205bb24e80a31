package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
)

// A Violation is a kind of broken promise.
type Violation string

// The promises that are checked.
const (
	Lost        Violation = "lost"
	Uncommitted Violation = "uncommitted"
	OutOfOrder  Violation = "out of order"
	Repeated    Violation = "repeated"
	Forbidden   Violation = "without the right"
	// Gap is a violation because no fault here loses history.
	Gap Violation = "gaps reported"
	// WrongRows is a live table that shows part of a transaction, or ends unlike its table.
	WrongRows Violation = "wrong rows"
)

var violations = []Violation{Lost, Uncommitted, OutOfOrder, Repeated, Forbidden, Gap, WrongRows}

// A observer is what one client or receiver saw, over all its connections.
type observer struct {
	name   string
	topics []int
	// atLeastOnce allows repeats. The first arrivals of each topic must still be in order.
	atLeastOnce bool
	// losesRight is true if the observer loses access during the run, and so need not get the last messages.
	losesRight bool

	mu   sync.Mutex
	seen []number
	// forbidden is when the loss of the right had committed: no later message may arrive.
	forbidden number
	gaps      int
	// admitted counts the joins that should have been refused.
	admitted int
}

func (w *observer) saw(n number) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, n)
}

func (w *observer) forbidFrom(from number) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forbidden = from
}

// progress reports whether the observer has the last message of each topic that it may read.
func (w *observer) progress(last []number) (seen int, complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	missing := func(topic int) bool { return !slices.Contains(w.seen, last[topic]) }
	return len(w.seen), w.losesRight || !slices.ContainsFunc(w.topics, missing)
}

func (r *run) check(ctx context.Context, report *Report) error {
	rows, _ := r.pool.Query(ctx, "select first from committed")
	firsts, err := pgx.CollectRows(rows, pgx.RowTo[number])
	if err != nil {
		return fmt.Errorf("read what was committed: %w", err)
	}
	for _, first := range firsts {
		b := r.ledger.find(first)
		b.committed = true
		report.Committed += int(b.end - b.first)
	}
	report.RolledBack = int(r.ledger.next) - report.Committed
	for _, c := range r.clients {
		report.Deliveries += len(c.seen)
		report.Resumes += max(c.joins-1, 0)
		report.Refusals += c.refusals
		c.check(r.ledger, report)
	}
	for _, receiver := range r.receivers {
		report.Webhooks += len(receiver.seen)
		receiver.check(r.ledger, report)
	}
	report.Clients = len(r.clients)
	return nil
}

// check must follow the end of all writing and listening.
func (w *observer) check(l *ledger, report *Report) {
	violate := func(v Violation, n number) { report.violate(v, 1, "%s: message %d", w.name, n) }
	type orderingKey struct {
		topic       int
		transaction *transaction
	}
	got := make([]bool, l.next)
	newest, newestOf := map[int]number{}, map[orderingKey]number{}
	for _, n := range w.seen {
		switch b := l.find(n); {
		case b == nil || !b.committed:
			violate(Uncommitted, n)
		case n >= w.forbidden || !slices.Contains(w.topics, b.topic):
			violate(Forbidden, n)
		case got[n] && w.atLeastOnce:
			report.WebhookRepeats++
		case got[n]:
			violate(Repeated, n)
		default:
			// It must not follow a later message of its transaction, or one sent after its commit.
			own := orderingKey{b.topic, b.transaction}
			if n < newestOf[own] || b.transaction.acknowledged <= newest[b.topic] {
				violate(OutOfOrder, n)
			}
			got[n], newest[b.topic], newestOf[own] = true, max(newest[b.topic], n), max(newestOf[own], n)
		}
	}
	for _, b := range l.batches {
		// A client that lost access must still have got every message that precedes one that it did get.
		owed := !w.losesRight || b.transaction.acknowledged <= newest[b.topic]
		if b.committed && owed && slices.Contains(w.topics, b.topic) {
			for n := b.first; n < b.end; n++ {
				if !got[n] {
					violate(Lost, n)
				}
			}
		}
	}
	report.violate(Gap, w.gaps, "%s", w.name)
	report.violate(Forbidden, w.admitted, "%s: a join was accepted", w.name)
}
