package authz

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/fair"
)

// rowsPerCheck is how many stored messages the policies must evaluate within [ProbeTimeout].
const rowsPerCheck = 200

// RowFilter applies the read policies to single stored messages.
type RowFilter struct{ pool *database.Pool }

// NewRowFilter returns a filter that queries through pool. Its connections must have no named
// prepared statements, because a policy could replace them.
func NewRowFilter(pool *database.Pool) *RowFilter {
	return &RowFilter{pool.Share(1)} // The pool's other connections are left to joins.
}

// Readable returns those of one private topic's stored messages that a principal could SELECT, in their order.
func (f *RowFilter) Readable(ctx context.Context, who Principal, messages []*bridge.Message) ([]*bridge.Message, error) {
	readable := make([]*bridge.Message, 0, len(messages))
	for chunk := range slices.Chunk(messages, rowsPerCheck) {
		var seqs []int64
		err := fair.InTurn(ctx, func() (err error) {
			seqs, err = f.check(ctx, who, chunk)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("apply the policies to stored messages: %w", err)
		}
		for _, m := range chunk {
			if slices.Contains(seqs, m.Seq) {
				readable = append(readable, m)
			}
		}
	}
	return readable, nil
}

func (f *RowFilter) check(ctx context.Context, who Principal, messages []*bridge.Message) (readable []int64, err error) {
	seqs, times := make([]int64, len(messages)), make([]time.Time, len(messages))
	for i, m := range messages {
		seqs[i], times[i] = m.Seq, m.Time
	}
	err = database.Transact(ctx, f.pool, database.QueryTimeout, func(batch *pgx.Batch) {
		batch.Queue(fmt.Sprintf("set local statement_timeout = %d", ProbeTimeout.Milliseconds()))
		batch.Queue("select realtime._readable_rows($1, $2, $3, $4, $5, $6, $7)",
			who.Role, who.Claims, who.Subject, who.Headers, messages[0].Topic.Name, seqs, times,
		).QueryRow(func(row pgx.Row) error { return row.Scan(&readable) })
		// The commit keeps only the connection's sandbox, so it need not wait for the disk.
		batch.Queue("set local synchronous_commit = off")
	})
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.SeverityUnlocalized == "ERROR" {
		return nil, &bridge.PolicyError{SQLState: failure.Code, Message: failure.Message}
	}
	return readable, err
}
