package webhooks

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/database"
)

// A deliveryKey tells one delivery from all others.
type deliveryKey struct {
	webhook, lane, id int64
	messageID         uuid.UUID
}

// A delivery is one message on its way to one webhook.
type delivery struct {
	deliveryKey
	// attempts is how many have been made before.
	attempts     int32
	sentAt       time.Time
	private      bool
	topic, event string
	// sender is the subject of the client that sent the message, and not valid for the database's.
	sender  pgtype.Text
	payload []byte
	binary  bool
}

// An exchange records attempts, renews and takes leases, claims deliveries, and releases the webhooks that had none.
type exchange struct {
	began    time.Time
	attempts []attempt
	// The arguments of realtime._lease_webhooks and realtime._claim_webhook_deliveries.
	held, busyLanes    []int64
	wanted, busyCounts []int32
	maxNew, maxBytes   int

	runs    []*run
	nextDue time.Duration
}

func (x *exchange) hold(webhook int64, want int, busy map[int64]struct{}) {
	x.held, x.wanted = append(x.held, webhook), append(x.wanted, int32(want))
	x.busyCounts = append(x.busyCounts, int32(len(busy)))
	x.busyLanes = slices.AppendSeq(x.busyLanes, maps.Keys(busy))
}

// run keeps the payloads out of the transactions that lock, so that a node that stalls amid them holds up no other.
func (x *exchange) run(ctx context.Context, pool *pgxpool.Pool, node uuid.UUID) error {
	var leased []int64
	err := database.Transact(ctx, pool, queryTimeout, func(batch *pgx.Batch) {
		if len(x.held) > 0 {
			x.queueRecord(batch, node)
		}
		batch.Queue("select realtime._lease_webhooks($1, coalesce($2::bigint[], '{}'), $3)", node, x.held, x.maxNew).
			QueryRow(func(row pgx.Row) error { return row.Scan(&leased) })
		x.queueNextDue(batch)
	})
	x.held = append(x.held, leased...)
	if err == nil && (len(leased) > 0 || slices.ContainsFunc(x.wanted, func(n int32) bool { return n > 0 })) {
		err = database.Transact(ctx, pool, queryTimeout, func(batch *pgx.Batch) {
			batch.Queue("select * from realtime._claim_webhook_deliveries($1, $2, $3, $4, coalesce($5::bigint[], '{}'), $6, $7)",
				node, x.held, x.wanted, x.busyCounts, x.busyLanes, maxWaitingBytes, x.maxBytes).Query(x.scanRuns)
		})
	}
	if idle := x.idle(); err == nil && len(idle) > 0 {
		err = database.Transact(ctx, pool, queryTimeout, func(batch *pgx.Batch) {
			batch.Queue("select realtime._release_webhooks($1, $2)", node, idle)
			x.queueNextDue(batch)
		})
	}
	return err
}

// idle returns the held webhooks that have no lane in use and got no delivery.
func (x *exchange) idle() (webhooks []int64) {
	served := map[int64]bool{}
	for _, r := range x.runs {
		served[r.webhook] = true
	}
	for i, webhook := range x.held {
		if busy := i < len(x.busyCounts) && x.busyCounts[i] > 0; !busy && !served[webhook] {
			webhooks = append(webhooks, webhook)
		}
	}
	return webhooks
}

func (x *exchange) queueNextDue(batch *pgx.Batch) {
	batch.Queue("select realtime._next_webhook_due($1)", idleInterval.Milliseconds()).QueryRow(func(row pgx.Row) error {
		var ms int64
		err := row.Scan(&ms)
		x.nextDue = time.Duration(ms) * time.Millisecond
		return err
	})
}

func column[T any](attempts []attempt, pick func(*attempt) T) []T {
	values := make([]T, len(attempts))
	for i := range attempts {
		values[i] = pick(&attempts[i])
	}
	return values
}

func (x *exchange) queueRecord(batch *pgx.Batch, node uuid.UUID) {
	batch.Queue("select realtime._record_webhook_attempts($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)", node, x.held,
		column(x.attempts, func(a *attempt) int64 { return a.webhook }),
		column(x.attempts, func(a *attempt) int64 { return a.lane }),
		column(x.attempts, func(a *attempt) int64 { return a.id }),
		column(x.attempts, func(a *attempt) [16]byte { return a.messageID }),
		column(x.attempts, func(a *attempt) int32 { return a.number }),
		column(x.attempts, func(a *attempt) string { return string(a.outcome) }),
		column(x.attempts, func(a *attempt) int64 { return a.retryIn.Milliseconds() }),
		column(x.attempts, func(a *attempt) time.Time { return a.began }),
		column(x.attempts, func(a *attempt) float32 { return float32(a.took.Microseconds()) / 1000 }),
		column(x.attempts, func(a *attempt) int32 { return int32(a.status) }),
		column(x.attempts, func(a *attempt) string { return a.problem }),
		column(x.attempts, func(a *attempt) []byte { return a.response }))
}

func (x *exchange) scanRuns(rows pgx.Rows) error {
	var t *target
	var r *run
	for rows.Next() {
		var d delivery
		var text, raw, settings []byte
		err := rows.Scan(&d.webhook, &d.lane, &d.id, &d.attempts, (*[16]byte)(&d.messageID), &d.sentAt,
			&d.private, &d.topic, &d.event, &d.sender, &text, &raw, &settings)
		if err != nil {
			return fmt.Errorf("read a delivery: %w", err)
		}
		if d.payload, d.binary = raw, raw != nil; !d.binary {
			d.payload = bytes.ToValidUTF8(text, []byte("\uFFFD")) // SQL_ASCII lets anything through.
		}
		if settings != nil {
			t = newTarget(settings)
		}
		if settings != nil || d.lane != r.lane {
			r = &run{webhook: d.webhook, lane: d.lane, target: t, askedAt: x.began}
			x.runs = append(x.runs, r)
		}
		r.deliveries = append(r.deliveries, d)
		r.bytes += len(d.payload) + len(d.topic) + len(d.event)
	}
	return rows.Err()
}
