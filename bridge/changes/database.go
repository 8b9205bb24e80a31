package changes

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge/feed"
	"pgcast/internal/database"
	"pgcast/internal/metrics"
)

const (
	// judgeTimeout leaves a filter or the policies 2 s for one question: a call takes on none after its first 500 ms.
	judgeTimeout = 2500 * time.Millisecond
	queryTimeout = 10 * time.Second
	// A table may have thousands of partitions that need triggers.
	reconcileTimeout = time.Minute
)

// queries asks its questions in pipelines, and keeps no session state.
type queries struct {
	pool    *pgxpool.Pool
	feed    *feed.Feed
	metrics *metrics.Node
}

// view names a table, quoted and qualified, and a role that looks at it.
type view struct{ table, role string }

// describe fills in the tables. One that no longer exists stays nil.
func (d queries) describe(ctx context.Context, tables map[view]*table) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var batch pgx.Batch
	for v := range tables {
		batch.Queue("select realtime._describe_captured($1, $2)", v.table, v.role).QueryRow(func(row pgx.Row) error {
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

// judge answers every question, in one round trip unless that takes long.
func (d queries) judge(ctx context.Context, hearings ...*hearing) error {
	for {
		var batch pgx.Batch
		batch.Queue("begin isolation level read committed")
		batch.Queue(fmt.Sprintf("set local statement_timeout = %d", judgeTimeout.Milliseconds()))
		calls := 0
		for _, h := range hearings {
			if len(h.questions) == 0 {
				continue
			}
			arguments, err := h.arguments()
			if err != nil {
				return err
			}
			calls++
			batch.Queue("select realtime._evaluate_rows($1, $2, $3, $4::text::jsonb, $5, $6, $7, $8, $9)", arguments...).QueryRow(func(row pgx.Row) error {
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
	OID              uint32
	Identity, Layout string
	// Settled says that its triggers are as they should be, and that no pause has yet to be closed.
	Enabled, Settled bool
}

// find takes "*" for any schema or name.
func (d queries) find(ctx context.Context, schema, name string) ([]captured, error) {
	rows, _ := d.pool.Query(ctx, "select * from realtime._find_captured($1, $2)", schema, name)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[captured])
}

func (d queries) reconcile(ctx context.Context, t captured) error {
	return database.Transact(ctx, d.pool, reconcileTimeout, func(batch *pgx.Batch) { batch.Queue("select realtime._reconcile($1)", t.OID) })
}
