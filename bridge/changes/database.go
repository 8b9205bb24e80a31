package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"pgcast/bridge"
	"pgcast/bridge/feed"
	"pgcast/internal/database"
	"pgcast/internal/metrics"
)

const (
	// checkTimeout leaves each check at least 2 s, because a call starts none after its first 500 ms.
	checkTimeout = 2500 * time.Millisecond
	// lockTimeout is how long a locked table may hold up the subscribers to other tables.
	lockTimeout  = 250 * time.Millisecond
	queryTimeout = 10 * time.Second
	// A table may have thousands of partitions that need triggers.
	reconcileTimeout = time.Minute

	lockNotAvailable = "55P03"
	queryCanceled    = "57014"
)

var (
	errTooSlow   = errors.New("it took over 2 seconds")
	errBadAnswer = errors.New("the check's answer does not fit its rows")
)

// isFinal reports whether a check would fail in the same way if it were run again.
func isFinal(err error) bool {
	if failure, ok := errors.AsType[*bridge.PolicyError](err); ok {
		return !failure.Temporary()
	}
	return errors.Is(err, errTooSlow) || errors.Is(err, errBadAnswer)
}

// source reads captured rows and has them checked, through one pool. It sends its queries in pipelines.
type source struct {
	pool       *database.Pool
	feed       *feed.Feed
	metrics    *metrics.Node
	runFilters filterRunner
}

func newSource(pool *database.Pool, m *metrics.Node, runFilters filterRunner) source {
	return source{pool, feed.New(pool, feed.PageRows), m, runFilters}
}

// describe fills in the tables. One that no longer exists stays nil.
func (s source) describe(ctx context.Context, tables map[view]*table) error {
	if len(tables) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var batch pgx.Batch
	for v := range tables {
		batch.Queue("select realtime._describe_captured($1, $2)", v.name, v.role).QueryRow(func(row pgx.Row) error {
			var described *table
			err := row.Scan(&described)
			tables[v] = described
			return err
		})
	}
	if err := s.pool.Send(ctx, &batch); err != nil {
		return fmt.Errorf("describe captured tables: %w", err)
	}
	return nil
}

// withTimeouts runs some calls that evaluate users' code, in one round trip.
func (s source) withTimeouts(ctx context.Context, calls int, each time.Duration, queue func(*pgx.Batch)) error {
	return database.Transact(ctx, s.pool, queryTimeout+time.Duration(calls)*each, func(batch *pgx.Batch) {
		batch.Queue(fmt.Sprintf("set local statement_timeout = %d", each.Milliseconds()))
		batch.Queue(fmt.Sprintf("set local lock_timeout = %d", lockTimeout.Milliseconds()))
		queue(batch)
	})
}

// runChecks gives every check its verdicts or an error, in one round trip unless that takes long.
func (s source) runChecks(ctx context.Context, batches []*checkBatch) {
	for {
		batches = slices.DeleteFunc(slices.Clone(batches), func(b *checkBatch) bool { return len(b.pending) == 0 })
		if len(batches) == 0 {
			return
		}
		s.callChecks(ctx, checkTimeout, batches)
	}
}

// callChecks answers at least the first pending check of each batch, in one round trip.
func (s source) callChecks(ctx context.Context, timeout time.Duration, batches []*checkBatch) {
	started, results := time.Now(), make([]struct {
		answers  []string
		timedOut bool
		found    successors
	}, len(batches))
	err := s.withTimeouts(ctx, len(batches), timeout, func(pipeline *pgx.Batch) {
		if slices.ContainsFunc(batches, func(b *checkBatch) bool { return b.versions != nil && b.versions.sharesSnapshot }) {
			pipeline.Queue("set transaction isolation level repeatable read")
		}
		for i, b := range batches {
			pipeline.Queue(checkQuery, b.arguments()).QueryRow(func(row pgx.Row) error {
				err := row.Scan(&results[i].answers)
				results[i].timedOut = timeout == checkTimeout && time.Since(started) >= checkTimeout
				return err
			})
			if b.versions != nil {
				results[i].found = b.versions.queue(pipeline, b.table)
			}
		}
	})
	for i, b := range batches {
		if err != nil {
			b.abandon(err)
		} else {
			b.takeAnswers(results[i].answers, results[i].timedOut, results[i].found)
		}
	}
}

// findOrphans reports, for each of some images, whether it refers to a row that is gone, or may do so.
func (s source) findOrphans(ctx context.Context, t *table, role string, images []string) (isOrphan func(i int) bool, err error) {
	var verdicts *string
	err = s.withTimeouts(ctx, 1, checkTimeout, func(pipeline *pgx.Batch) {
		pipeline.Queue("select realtime._find_orphans($1, $2, $3)", t.OID, role, "["+strings.Join(images, ",")+"]").
			QueryRow(func(row pgx.Row) error { return row.Scan(&verdicts) })
	})
	return func(i int) bool { return verdicts == nil || i >= len(*verdicts) || (*verdicts)[i] == passed }, err
}

// captured is a table that is captured, or should be.
type captured struct {
	// Source is the table that has the triggers, and Topic its qualified name, under which the rows are stored.
	Source uint32
	Topic  string
	// Identity is the table's own qualified name. It differs from Topic only for a partition.
	Identity string
	definition
	Enabled bool
	// Settled says that its triggers are as they should be, and that no pause has yet to be closed.
	Settled bool
}

// find takes "*" for any schema or name, and "" for no role.
func (s source) find(ctx context.Context, schema, name, role string) ([]captured, error) {
	return database.Collect[captured](ctx, s.pool, "select * from realtime._find_tables($1, $2, $3)", schema, name, pgtype.Text{String: role, Valid: role != ""})
}

func (s source) reconcile(ctx context.Context, t captured) error {
	return database.Transact(ctx, s.pool, reconcileTimeout, func(batch *pgx.Batch) { batch.Queue("select realtime._reconcile($1)", t.Source) })
}
