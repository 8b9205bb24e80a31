package changes

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/internal/fair"
)

// checkBatch is one call of realtime._check_rows: checks on images of one table's rows, run as one role.
// All of them test the policies, or all test filters.
type checkBatch struct {
	table *table
	role  string
	// images are JSON objects with only the columns that a check uses, so that rows which are alike in those are tested once.
	images  []string
	numbers map[string]int
	// projections are by their columns.
	projections map[string]*projection
	// pending are the checks that have no answer yet.
	pending []*check
	// versions is nil unless each call must also find which rows have been replaced.
	versions *versionSearch
	// horizon, unless nil, hides from the policies the rows that are not older than it.
	horizon *uint64
}

func newCheckBatch(t *table, role string) *checkBatch {
	return &checkBatch{table: t, role: role, numbers: map[string]int{}, projections: map[string]*projection{}}
}

// projection cuts rows down to some columns, and numbers the results among a check batch's images.
type projection struct {
	batch   *checkBatch
	columns []string
	// numbers has two places for each row, one for each version. Numbers start at 1, as Postgres's subscripts do.
	numbers []int
}

func (b *checkBatch) project(columns []string) *projection {
	key := strings.Join(columns, "\x00")
	if b.projections[key] == nil {
		b.projections[key] = &projection{batch: b, columns: columns}
	}
	return b.projections[key]
}

// number returns 0 for an image that lacks one of the columns.
func (p *projection) number(r *row, v version) int {
	place := 2*r.place + int(v)
	if p.numbers = growTo(p.numbers, place+1); p.numbers[place] == 0 {
		p.numbers[place] = p.add(r, v)
	}
	return p.numbers[place]
}

func (p *projection) add(r *row, v version) int {
	b, text := p.batch, append(make([]byte, 0, 128), '{')
	for _, name := range p.columns {
		if name == "tableoid" {
			text = appendMember(text, name, strconv.FormatUint(uint64(r.tableoid), 10))
			continue
		}
		c := b.table.column(name)
		value, known := r.image(v).exact(name, c != nil && c.JSON)
		if !known {
			return 0
		}
		text = appendMember(text, name, value.Raw)
	}
	text = closeList(text, '}')
	if b.numbers[string(text)] == 0 {
		image := string(text)
		b.images = append(b.images, image)
		b.numbers[image] = len(b.images)
	}
	return b.numbers[string(text)]
}

func growTo[T any](s []T, length int) []T {
	return append(s, make([]T, max(0, length-len(s)))...)
}

// The verdicts on an image that a check is about. The database's answer has the same '1'.
const (
	unanswered = '?'
	passed     = '1'
)

// check asks which of some images pass a filter, or else are visible to a principal.
type check struct {
	images    *projection
	filter    []condition
	principal authz.Principal
	// sender pays for a filter. Of several with the same one, it is the first.
	sender fair.Sender
	// waiting are the subscriptions that a filter is tested for.
	waiting []*Subscription
	// verdicts has a byte for each image's number, which is 0 unless the check is about that image.
	verdicts []byte
	// successors were found after the verdicts, or in the same snapshot.
	successors successors
	err        error
}

// add makes a check part of the batch, and returns it.
func (b *checkBatch) add(c *check) *check {
	b.pending = append(b.pending, c)
	return c
}

// repeat makes a check pending again, with none of its verdicts.
func (b *checkBatch) repeat(c *check) {
	for number, verdict := range c.verdicts {
		if verdict != 0 {
			c.verdicts[number] = unanswered
		}
	}
	b.add(c)
}

// include makes the check be about an image too. It reports false if the image lacks a column, so that no answer could be trusted.
func (c *check) include(r *row, v version) bool {
	number := c.images.number(r, v)
	if number > 0 {
		c.verdicts = growTo(c.verdicts, number+1)
		c.verdicts[number] = unanswered
	}
	return number > 0
}

// includes reports whether the check is about an image.
func (c *check) includes(r *row, v version) bool {
	number := c.images.number(r, v)
	return number < len(c.verdicts) && c.verdicts[number] != 0
}

// includeBoth includes the old and the new image, as far as the row has them.
func (c *check) includeBoth(r *row) bool {
	return (!r.has(oldVersion) || c.include(r, oldVersion)) && (!r.has(newVersion) || c.include(r, newVersion))
}

// wasCanceled reports whether the check was running when its call's time ran out.
func (c *check) wasCanceled() bool {
	failure, inCheck := errors.AsType[*bridge.PolicyError](c.err)
	return inCheck && failure.SQLState == queryCanceled
}

// passes returns the answer for an image, which is false unless it was included.
func (c *check) passes(r *row, v version) bool {
	number := c.images.number(r, v)
	return number < len(c.verdicts) && c.verdicts[number] == passed
}

// asked returns the numbers of a check's images as an array literal, or nil if it is about all.
func (b *checkBatch) asked(c *check) *string {
	if bytes.Count(c.verdicts, []byte{unanswered}) == len(b.images) {
		return nil
	}
	numbers := append(make([]byte, 0, 32), '{')
	for number, verdict := range c.verdicts {
		if verdict == unanswered {
			numbers = append(strconv.AppendInt(numbers, int64(number), 10), ',')
		}
	}
	return new(string(closeList(numbers, '}')))
}

const checkQuery = `select realtime._check_rows(relation => @relation, as_role => @role, path => pg_catalog.current_setting('search_path'),
	columns => @columns, images => @images, asked => @asked, filters => @filters, claims => @claims, subjects => @subjects, headers => @headers,
	horizon => @horizon, policies => @policies)`

// filter is encoded as one JSON object, where pgx would take a bare slice for another dimension of the array.
type filter struct {
	Conditions []condition `json:"conditions"`
}

// arguments are those of checkQuery, for the pending checks.
func (b *checkBatch) arguments() pgx.NamedArgs {
	var asked []*string
	var filters []filter
	var claims, subjects, headers []string
	for _, c := range b.pending {
		asked = append(asked, b.asked(c))
		if c.filter == nil {
			claims, subjects, headers = append(claims, c.principal.Claims), append(subjects, c.principal.Subject), append(headers, c.principal.Headers)
		} else {
			filters = append(filters, filter{c.filter})
		}
	}
	columns := []string{}
	var digests []string
	if filters == nil {
		columns, digests = append(columns, b.table.Policies.Columns...), b.table.Policies.Digests
	}
	return pgx.NamedArgs{
		"relation": b.table.OID, "role": b.role, "columns": columns, "images": append([]string{}, b.images...), "asked": asked,
		"filters": filters, "claims": claims, "subjects": subjects, "headers": headers, "horizon": b.horizon, "policies": digests,
	}
}

// takeAnswers gives the first pending checks their answers. timedOut says that the call ran into its statement timeout.
func (b *checkBatch) takeAnswers(answers []string, timedOut bool, found successors) {
	var lockError error
	for i, answer := range answers {
		c := b.pending[i]
		failure, failed := strings.CutPrefix(answer, "!")
		if !failed {
			c.takeVerdicts(answer)
			c.successors = found
			continue
		}
		state, message, _ := strings.Cut(failure, " ")
		c.err = &bridge.PolicyError{SQLState: state, Message: message}
		if state == queryCanceled && timedOut {
			c.err = errTooSlow
		} else if state == lockNotAvailable {
			lockError = c.err
		}
	}
	b.pending = b.pending[len(answers):]
	if lockError != nil {
		// The other checks would each wait for the same lock.
		b.abandon(lockError)
	}
}

// abandon gives the pending checks an error.
func (b *checkBatch) abandon(err error) {
	for _, c := range b.pending {
		c.err = err
	}
	b.pending = nil
}

func (c *check) takeVerdicts(answer string) {
	if len(answer) != bytes.Count(c.verdicts, []byte{unanswered}) {
		c.err = errBadAnswer
		return
	}
	for number, verdict := range c.verdicts {
		if verdict == unanswered {
			c.verdicts[number], answer = answer[0], answer[1:]
		}
	}
}
