package changes

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge"
	"pgcast/internal/metrics"
)

const (
	// judgeTimeout leaves a filter or the policies 2 s for one question: a call takes on none after its first 500 ms.
	judgeTimeout = 2500 * time.Millisecond
	queryTimeout = 10 * time.Second
)

// database asks its questions in pipelines, and keeps no session state.
type database struct {
	pool    *pgxpool.Pool
	feed    *bridge.Feed
	metrics *metrics.Node
}

// view names a table, quoted and qualified, and a role that looks at it.
type view struct{ table, role string }

// describe fills in the tables. One that no longer exists stays nil.
func (d database) describe(ctx context.Context, tables map[view]*table) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var batch pgx.Batch
	for v := range tables {
		batch.Queue("select realtime.describe_captured($1, $2)", v.table, v.role).QueryRow(func(row pgx.Row) error {
			var described *table
			err := row.Scan(&described)
			tables[v] = described
			return err
		})
	}
	if batch.Len() == 0 {
		return nil
	}
	return d.pool.SendBatch(ctx, &batch).Close()
}

// hearing is the questions about one table's images that are asked as one role.
type hearing struct {
	oid      uint32
	role     string
	byPolicy bool
	// Images that are alike in the columns that matter are judged once.
	images    []json.RawMessage
	numbers   map[string]int32
	questions []*question
}

// number returns an image's place in the hearing.
func (h *hearing) number(projected string) int32 {
	n, known := h.numbers[projected]
	if !known {
		if h.numbers == nil {
			h.numbers = map[string]int32{}
		}
		n = int32(len(h.images))
		h.numbers[projected], h.images = n, append(h.images, json.RawMessage(projected))
	}
	return n
}

// question asks which images pass a filter, or are visible with some claims.
type question struct {
	Filter  []condition `json:"filter,omitempty"`
	Claims  string      `json:"claims"`
	Subject string      `json:"subject"`
	Headers string      `json:"headers"`
	Rows    string      `json:"rows"`

	// passes has a key for each image that is asked about.
	passes map[int32]bool
	asked  []int32
	err    error
}

func (h *hearing) ask(filter []condition, viewer *Viewer) *question {
	q := &question{Filter: filter, Claims: viewer.Claims, Subject: viewer.Subject, Headers: viewer.Headers, passes: map[int32]bool{}}
	h.questions = append(h.questions, q)
	return q
}

func (q *question) about(number int32) {
	if _, asked := q.passes[number]; !asked {
		q.passes[number], q.asked = false, append(q.asked, number)
	}
}

func (h *hearing) request() (string, error) {
	for _, q := range h.questions {
		if len(q.asked) == len(h.images) {
			q.Rows = "all"
			for i := range q.asked {
				q.asked[i] = int32(i)
			}
			continue
		}
		rows := []byte{'{'}
		for _, number := range q.asked {
			rows = fmt.Appendf(rows, "%d,", number+1)
		}
		q.Rows = string(closeObject(rows))
	}
	text, err := json.Marshal(map[string]any{"images": append([]json.RawMessage{}, h.images...), "questions": h.questions})
	return string(text), err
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
		for j, number := range q.asked {
			q.passes[number] = answer[j] == '1'
		}
	}
	h.questions = h.questions[len(answers):]
}

// judge answers every question, in one round trip unless that takes long.
func (d database) judge(ctx context.Context, hearings ...*hearing) error {
	for {
		var batch pgx.Batch
		batch.Queue("begin isolation level read committed")
		batch.Queue(fmt.Sprintf("set local statement_timeout = %d", judgeTimeout.Milliseconds()))
		calls := 0
		for _, h := range hearings {
			if len(h.questions) == 0 {
				continue
			}
			request, err := h.request()
			if err != nil {
				return err
			}
			calls++
			batch.Queue("select realtime.judge_images($1, $2, $3, $4)", h.oid, h.role, request, h.byPolicy).QueryRow(func(row pgx.Row) error {
				var answers []string
				err := row.Scan(&answers)
				h.take(answers)
				return err
			})
		}
		if calls == 0 {
			return nil
		}
		batch.Queue("rollback")
		callCtx, cancel := context.WithTimeout(ctx, queryTimeout+time.Duration(calls)*judgeTimeout)
		err := d.pool.SendBatch(callCtx, &batch).Close()
		cancel()
		if err != nil {
			return fmt.Errorf("judge captured rows: %w", err)
		}
	}
}

// captured is a table that is captured, or should be.
type captured struct {
	OID      uint32
	Identity string
	// Settled says that its triggers are as they should be.
	Enabled, Settled bool
}

// find takes "*" for any schema or name.
func (d database) find(ctx context.Context, schema, name string) ([]captured, error) {
	rows, _ := d.pool.Query(ctx, "select * from realtime.find_captured($1, $2)", schema, name)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[captured])
}

func (d database) reconcile(ctx context.Context, t captured) error {
	var batch pgx.Batch
	batch.Queue("begin isolation level read committed")
	batch.Queue("select realtime.reconcile($1)", t.OID)
	batch.Queue("commit")
	return d.pool.SendBatch(ctx, &batch).Close()
}
