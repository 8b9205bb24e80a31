package changes

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"pgcast/bridge"
)

// hearing is the questions about one table's images that are asked as one role.
type hearing struct {
	oid      uint32
	role     string
	byPolicy bool
	// Images that are alike in the columns that matter are judged once.
	images    []string
	numbers   map[string]int
	questions []*question
}

// number returns an image's place in the hearing.
func (h *hearing) number(projected string) int {
	n, known := h.numbers[projected]
	if !known {
		if h.numbers == nil {
			h.numbers = map[string]int{}
		}
		n = len(h.images)
		h.numbers[projected], h.images = n, append(h.images, projected)
	}
	return n
}

// projection numbers the images of rows in a hearing, cut down to some columns.
type projection struct {
	hearing *hearing
	columns []string
	// numbers has two places for each row: for its subject and its old image.
	numbers map[int]int
}

func (h *hearing) project(columns []string) *projection {
	return &projection{h, columns, map[int]int{}}
}

// number reports false for an image that lacks a column.
func (p *projection) number(r *row, old bool) (int, bool) {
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

// The verdicts on an image that is asked about. The database's answer has the same '1'.
const (
	unanswered = '?'
	passed     = '1'
)

// question asks which images pass a filter, or are visible to a viewer.
type question struct {
	images *projection
	filter []condition
	viewer Viewer
	// verdicts has a byte for each image's number, which is 0 unless it is asked about.
	verdicts []byte
	err      error
}

func (p *projection) ask(filter []condition, viewer Viewer) *question {
	q := &question{images: p, filter: filter, viewer: viewer}
	p.hearing.questions = append(p.hearing.questions, q)
	return q
}

// about adds an image to the question, unless it lacks a column: then no answer could be trusted.
func (q *question) about(r *row, old bool) bool {
	number, whole := q.images.number(r, old)
	if whole {
		q.verdicts = append(q.verdicts, make([]byte, max(0, number+1-len(q.verdicts)))...)
		q.verdicts[number] = unanswered
	}
	return whole
}

// passes must follow about and the answer.
func (q *question) passes(r *row, old bool) bool {
	number, whole := q.images.number(r, old)
	return whole && q.verdicts[number] == passed
}

// asked lists the images of a question as realtime._evaluate_rows takes them.
func (h *hearing) asked(q *question) string {
	if bytes.Count(q.verdicts, []byte{unanswered}) == len(h.images) {
		return "all"
	}
	numbers := []byte{'{'}
	for number, verdict := range q.verdicts {
		if verdict == unanswered {
			numbers = append(strconv.AppendInt(numbers, int64(number+1), 10), ',')
		}
	}
	return string(closeObject(numbers))
}

// arguments are those of realtime._evaluate_rows.
func (h *hearing) arguments() ([]any, error) {
	var asked, filters, claims, subjects, headers []string
	for _, q := range h.questions {
		asked = append(asked, h.asked(q))
		claims, subjects, headers = append(claims, q.viewer.Claims), append(subjects, q.viewer.Subject), append(headers, q.viewer.Headers)
		if !h.byPolicy {
			filter, err := json.Marshal(q.filter)
			if err != nil {
				return nil, err
			}
			filters = append(filters, string(filter))
		}
	}
	return []any{h.oid, h.role, h.byPolicy, "[" + strings.Join(h.images, ",") + "]", asked, filters, claims, subjects, headers}, nil
}

// take gives the answers to the first questions, which leave the hearing.
func (h *hearing) take(answers []string) {
	for i, answer := range answers {
		q := h.questions[i]
		if failure, failed := strings.CutPrefix(answer, "!"); failed {
			state, message, _ := strings.Cut(failure, " ")
			q.err = &bridge.PolicyError{SQLState: state, Message: message}
			continue
		}
		for number, verdict := range q.verdicts {
			if verdict == unanswered {
				q.verdicts[number], answer = answer[0], answer[1:]
			}
		}
	}
	h.questions = h.questions[len(answers):]
}
