package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
)

const (
	// maxBatchBytes bounds the large rows that are held at once.
	maxBatchBytes = 8 << 20
	// maxRowBytes bounds what one row becomes for one subscription, whose bindings may each select other columns.
	maxRowBytes = 8 << 20
)

var (
	errTooManyShapes = fmt.Errorf("one row came to over %d bytes for the entries of one channel", maxRowBytes)
	// errNobodyLeft spares the loading of a page's other payloads.
	errNobodyLeft = errors.New("no subscription is left")
)

// pass takes the rows of some topics, up to a snapshot, to the subscriptions of an index.
type pass struct {
	source source
	worker *worker
	index  *index
	topics []string
	// position is how far the pass has got. It is kept after an error, so that the pass can go on.
	position cursor.Cursor
	// horizon is a transaction id. All transactions before it had ended before any of the rows was committed.
	horizon uint64
	to      cursor.Snapshot
	// fellBehind is called with a subscription that has left the index, and the position to go on from. The error is
	// nil if its sink declined a row, and otherwise says why its rows could not be checked at present.
	fellBehind func(s *Subscription, from cursor.Cursor, err error)
}

// deliverPage delivers the next page of rows, and reports whether the pass is done.
func (p *pass) deliverPage(ctx context.Context) (done bool, err error) {
	page, err := p.source.feed.ReadCaptured(ctx, p.position, p.to, p.topics)
	if err != nil {
		return false, err
	}
	b, before, left := newBatch(p), p.position, len(page.Messages)
	err = p.source.feed.Each(ctx, page.Messages, func(m *bridge.Message) error {
		b.add(m, before)
		if before, left = m.Cursor(), left-1; left > 0 && b.bytes < maxBatchBytes {
			return nil
		}
		if err := b.run(ctx); err != nil {
			return err
		}
		if b, p.position = newBatch(p), before; len(p.index.subscriptions) == 0 {
			return errNobodyLeft
		}
		return nil
	})
	if errors.Is(err, errNobodyLeft) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	p.position = page.Next
	return page.Last, nil
}

// batch is the rows of a pass that are checked together.
type batch struct {
	*pass
	rows         map[string][]*row // by topic
	count, bytes int

	groups     map[groupKey]*group
	matches    []*match
	recipients map[*Subscription]*recipient
}

// group is what a batch's matches share if they are for the same table and role.
type group struct {
	groupKey
	// table is nil until it has been described, and then if it no longer exists.
	table *table
	// lastGap is the last of the topic's rows after which subscribers have to reload, or nil.
	lastGap *row
	// shapes are by selection.
	shapes map[string]*shape
	// policyChecks is nil where no policies apply.
	policyChecks, filterChecks *checkBatch
	// checkOf has the check of the policies for each principal.
	checkOf map[authz.Principal]*check
}

// groupKey has the table as subscribers name it, and the topic that its rows are stored under.
type groupKey struct {
	view
	topic string
	// accessIsNew says that the rows may be from before the present grants and policies.
	accessIsNew bool
}

// recipient is a subscription that some of a batch's rows may be for.
type recipient struct {
	// principal is whom the rows are checked for. If the subscriber has become another by then, its sink declines them.
	principal authz.Principal
	matches   []*match
	// postponed is why its rows could not be checked at present.
	postponed error
}

// match is an entry and the rows of one table that may be for it.
type match struct {
	*entry
	recipient *recipient
	group     *group
	shape     *shape
	// rows may be shared with other matches: replace the slice, never modify it.
	rows []*row
	// policy is nil where no policies apply.
	policy *check
	// pastPolicy is nil unless some of the rows have been replaced. It checks those as of the horizon.
	pastPolicy *check
	// deliveries are the rows that the subscriber is to get, in order.
	deliveries []delivery
}

type delivery struct {
	row *row
	// values is the change whose new values are sent: the row itself, or its successor.
	values *row
	form   form
}

func newBatch(p *pass) *batch {
	return &batch{pass: p, rows: map[string][]*row{}, groups: map[groupKey]*group{}, recipients: map[*Subscription]*recipient{}}
}

// parse gives a row the next place in the batch.
func (b *batch) parse(m *bridge.Message) *row {
	r := parseRow(m)
	r.place = b.count
	b.count++
	return r
}

func (b *batch) add(m *bridge.Message, before cursor.Cursor) {
	r := b.parse(m)
	r.before, b.bytes = before, b.bytes+m.Size()
	b.rows[m.Topic.Name] = append(b.rows[m.Topic.Name], r)
}

// run checks and delivers the rows. Each step that asks the database does so in one round trip
// for all subscribers. After an error nothing has been delivered, and the batch may be read again.
func (b *batch) run(ctx context.Context) error {
	for topic := range b.rows {
		b.findMatches(topic)
	}
	if err := b.describeTables(ctx); err != nil {
		return err
	}
	if err := b.noteChangesOfAccess(ctx); err != nil {
		return err
	}
	b.failStaleKeys()
	b.admitMatches()
	b.checkPolicies(ctx)
	b.chooseDeliveries(ctx)
	b.applyFilters(ctx)
	b.deliver()
	return nil
}

// checkFailed ends a match's part in the batch. Its subscription fails too, unless the error may pass.
func (m *match) checkFailed(action string, err error) {
	m.rows, m.deliveries = nil, nil
	if wrapped := fmt.Errorf("%s %s: %w", action, m.group.name, err); isFinal(err) {
		m.subscription.fail(wrapped)
	} else {
		m.recipient.postponed = wrapped
	}
}

func (b *batch) deliver() {
	var changes []Change
	taken := 0
	for s, to := range b.recipients {
		if to.postponed != nil {
			b.index.remove(s)
			b.fellBehind(s, b.position, to.postponed)
			continue
		}
		now := time.Now().UnixMilli()
		for r := nextRow(to.matches); r != nil; r = nextRow(to.matches) {
			var fits bool
			if changes, fits = takeRow(to.matches, r, changes[:0]); !fits {
				s.fail(errTooManyShapes)
				break
			}
			if !s.offer(changes, &to.principal, now) {
				b.index.remove(s)
				b.fellBehind(s, r.before, nil)
				break
			}
			taken++
		}
	}
	b.source.metrics.Deliveries.Add(float64(taken))
}

// nextRow returns the earliest row that any of the matches has yet to deliver.
func nextRow(matches []*match) (next *row) {
	for _, m := range matches {
		if len(m.deliveries) > 0 && (next == nil || m.deliveries[0].row.place < next.place) {
			next = m.deliveries[0].row
		}
	}
	return next
}

// takeRow moves the matches past a row, and appends what each may see of it. It gives up past maxRowBytes.
func takeRow(matches []*match, r *row, changes []Change) (_ []Change, fits bool) {
	size := 0
	for _, m := range matches {
		if len(m.deliveries) == 0 || m.deliveries[0].row != r {
			continue
		}
		data := m.shape.render(m.deliveries[0])
		m.deliveries = m.deliveries[1:]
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
