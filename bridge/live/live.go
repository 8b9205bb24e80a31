// Package live reads the present rows of a table that is watched with live => true.
//
// A page holds no transaction and no state on the node: the next one begins after a key. Its cursor is the
// position of the statement that read it. A client that loads every page, and then resumes from the first
// page's cursor, ends with the table's rows, because each event has the whole row.
package live

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"pgcast/bridge"
	"pgcast/internal/columnar"
	"pgcast/internal/database"
)

// MaxRows is the length of the longest page. A page's bytes are bounded too: see realtime._page_query.
const MaxRows = 16_000

const (
	// maxQueries leaves the rest of the pool to other work.
	maxQueries = 2
	maxWaiting = 1000
	maxWait    = 8 * time.Second
	// queryTimeout is enforced by Postgres, and replyTimeout by closing the connection.
	queryTimeout = "5s"
	replyTimeout = 10 * time.Second
)

// SQLSTATEs.
const queryCanceled, lockNotAvailable = "57014", "55P03"

// The reasons for which a page is refused, besides [bridge.ErrBusy].
var (
	ErrNotLive       = errors.New("the watch that sends the table to the topic is not live")
	ErrOtherTable    = errors.New("the topic's watches are of other tables")
	ErrPublicWatch   = errors.New("only the public topic of that name has a watch")
	ErrNoWatch       = errors.New("no watch sends to the topic")
	ErrNoPublicWatch = errors.New("no watch sends to the public topic")
	ErrAmbiguous     = errors.New("several watches send a table of that name to the topic")
	ErrAfter         = errors.New("the position is not one that a page of this table gave")
	// ErrUnreadable is wrapped with a detail that is for the log only.
	ErrUnreadable = errors.New("the watch cannot be read")
)

var refusals = map[string]error{
	"not_live": ErrNotLive, "other_table": ErrOtherTable, "public_watch": ErrPublicWatch, "no_watch": ErrNoWatch, "no_public_watch": ErrNoPublicWatch,
	"ambiguous": ErrAmbiguous, "bad_after": ErrAfter, "unreadable": ErrUnreadable,
}

// Request asks for a page of the rows that a table has in a topic.
type Request struct {
	Topic bridge.Topic
	Table string
	// After is the "next" of the page before, or empty.
	After string
	// Limit is from 1 to [MaxRows].
	Limit int
	// Columnar asks for "columns", as Postgres gives them, in place of "rows".
	Columnar bool
}

// Loader reads pages, a few at a time.
type Loader struct {
	pool    *database.Pool
	queries *semaphore.Weighted
	waiting atomic.Int32
}

// NewLoader returns a loader that shares a pool. The code of tables' owners runs on its connections,
// so they must have no named prepared statement, which such code could replace.
func NewLoader(pool *database.Pool) *Loader {
	return &Loader{pool: pool, queries: semaphore.NewWeighted(maxQueries)}
}

// Page returns a page as JSON. The caller has checked that its client may read the topic.
func (l *Loader) Page(ctx context.Context, request Request) ([]byte, error) {
	after, err := parseAfter(request.After)
	if err != nil {
		return nil, err
	}
	if err := l.awaitTurn(ctx); err != nil {
		return nil, err
	}
	defer l.queries.Release(1)

	var page []byte
	var refusal, detail string
	// A query goes on when its client has left, so that it still counts against the limit.
	err = database.Transact(context.WithoutCancel(ctx), l.pool, replyTimeout, func(batch *pgx.Batch) {
		batch.Queue("set local statement_timeout = '" + queryTimeout + "'")
		batch.Queue("select page, coalesce(refusal, ''), coalesce(detail, '') from realtime._read_rows($1, $2, $3, $4, $5)",
			request.Topic.Name, request.Topic.Private, request.Table, after, request.Limit,
		).QueryRow(func(row pgx.Row) error { return row.Scan(&page, &refusal, &detail) })
	})
	switch state := database.SQLState(err); {
	case state == queryCanceled || state == lockNotAvailable:
		return nil, fmt.Errorf("%w: read the rows of %s: %w", bridge.ErrBusy, request.Table, err)
	case err != nil:
		return nil, fmt.Errorf("read the rows of %s: %w", request.Table, err)
	case refusal != "":
		return nil, fmt.Errorf("table %s: %w: %s", request.Table, refusals[refusal], detail)
	case request.Columnar:
		return bridge.ValidText(page), nil
	default:
		return withRows(bridge.ValidText(page)), nil
	}
}

// withRows replaces a page's last member, "columns", with "rows".
func withRows(page []byte) []byte {
	head, columns := columnar.Cut(string(page))
	size := len(page)
	for _, column := range columns {
		size += len(column.Values) * len(column.Name+":{}")
	}
	result := append(make([]byte, 0, size), head+`,"rows":[`...)
	for i, row := range columnar.Rows(columns) {
		if i > 0 {
			result = append(result, ',')
		}
		result = append(result, row...)
	}
	return append(result, "]}"...)
}

func (l *Loader) awaitTurn(ctx context.Context) error {
	defer l.waiting.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if l.waiting.Add(1) > maxWaiting || l.queries.Acquire(ctx, 1) != nil {
		return bridge.ErrBusy
	}
	return nil
}

// parseAfter returns the text of each column of a key, or nil for the first page.
func parseAfter(text string) (key []string, err error) {
	if text == "" {
		return nil, nil
	}
	array, err := hex.DecodeString(text)
	hasNUL := func(value string) bool { return strings.ContainsRune(value, 0) }
	if err != nil || json.Unmarshal(array, &key) != nil || len(key) == 0 || slices.ContainsFunc(key, hasNUL) {
		return nil, ErrAfter
	}
	return key, nil
}
