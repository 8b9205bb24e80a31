package webhooks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"pgcast/bridge"
	"pgcast/internal/database"
)

const (
	recordAttempts = `select realtime._record_webhook_attempts(node => @node, held => @held,
		webhooks => @webhooks, ordering_keys => @ordering_keys, ids => @ids, message_ids => @message_ids,
		numbers => @numbers, outcomes => @outcomes, retry_ms => @retry_ms, times => @times, durations => @durations,
		statuses => @statuses, errors => @errors, responses => @responses)`
	leaseWebhooks = `select may_send, realtime._lease_webhooks(node => @node, held => coalesce(@held::bigint[], '{}'),
			max_new => case when may_send then @max_new else 0 end)
		from realtime._may_send_webhooks(server => @server, fingerprint => @fingerprint) may_send`
	claimDeliveries = `select * from realtime._claim_webhook_deliveries(node => @node, held => @held, wanted => @wanted,
		busy_counts => @busy_counts, busy_keys => coalesce(@busy_keys::bigint[], '{}'), max_bytes_each => @max_bytes_each, max_bytes => @max_bytes)`
)

// A deliveryKey tells one delivery from all others.
type deliveryKey struct {
	webhook, orderingKey, id int64
	messageID                uuid.UUID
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

// An exchange is one round of the dispatcher's work in the database. It records attempts, renews and
// takes leases, claims deliveries, and releases the webhooks that had none.
type exchange struct {
	began    time.Time
	attempts []attempt
	// The arguments of realtime._lease_webhooks and realtime._claim_webhook_deliveries.
	leased, busyKeys   []int64
	wanted, busyCounts []int32
	maxNew, maxBytes   int

	// maySend is false while webhooks are held, because the database looks like a copy.
	maySend bool
	runs    []*run
	nextDue time.Duration
}

// renew keeps a webhook's lease, and asks for more of its deliveries, except those of the busy ordering keys.
func (x *exchange) renew(webhook int64, want int, busy map[int64]struct{}) {
	x.leased, x.wanted = append(x.leased, webhook), append(x.wanted, int32(want))
	x.busyCounts = append(x.busyCounts, int32(len(busy)))
	x.busyKeys = slices.AppendSeq(x.busyKeys, maps.Keys(busy))
}

// run reads the payloads in a transaction of their own, which takes no lock. A node that stalls while reading them then blocks no other.
func (x *exchange) run(ctx context.Context, pool *database.Pool, node uuid.UUID, self identity) error {
	var newlyLeased []int64
	err := database.Transact(ctx, pool, database.QueryTimeout, func(batch *pgx.Batch) {
		if len(x.leased) > 0 {
			x.queueRecord(batch, node)
		}
		batch.Queue(leaseWebhooks, pgx.StrictNamedArgs{
			"node": node, "held": x.leased, "max_new": x.maxNew, "server": self.server, "fingerprint": self.fingerprint,
		}).QueryRow(func(row pgx.Row) error { return row.Scan(&x.maySend, &newlyLeased) })
		x.queueNextDue(batch)
	})
	x.leased = append(x.leased, newlyLeased...)
	if err == nil && (len(newlyLeased) > 0 || slices.ContainsFunc(x.wanted, func(n int32) bool { return n > 0 })) {
		err = database.Transact(ctx, pool, database.QueryTimeout, func(batch *pgx.Batch) {
			batch.Queue(claimDeliveries, pgx.StrictNamedArgs{
				"node": node, "held": x.leased, "wanted": x.wanted, "busy_counts": x.busyCounts, "busy_keys": x.busyKeys,
				"max_bytes_each": maxWaitingBytes, "max_bytes": x.maxBytes,
			}).Query(x.scanRuns)
		})
	}
	if idle := x.idle(); err == nil && len(idle) > 0 {
		err = database.Transact(ctx, pool, database.QueryTimeout, func(batch *pgx.Batch) {
			batch.Queue("select realtime._release_webhooks($1, $2)", node, idle)
			x.queueNextDue(batch)
		})
	}
	return err
}

// idle returns the leased webhooks that have no ordering key in use and got no delivery.
func (x *exchange) idle() (webhooks []int64) {
	served := map[int64]bool{}
	for _, r := range x.runs {
		served[r.webhook] = true
	}
	for i, webhook := range x.leased {
		if busy := i < len(x.busyCounts) && x.busyCounts[i] > 0; !busy && !served[webhook] {
			webhooks = append(webhooks, webhook)
		}
	}
	return webhooks
}

func (x *exchange) queueNextDue(batch *pgx.Batch) {
	batch.Queue("select realtime._next_webhook_due($1)", quietInterval.Milliseconds()).QueryRow(func(row pgx.Row) error {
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
	batch.Queue(recordAttempts, pgx.StrictNamedArgs{
		"node":          node,
		"held":          x.leased,
		"webhooks":      column(x.attempts, func(a *attempt) int64 { return a.webhook }),
		"ordering_keys": column(x.attempts, func(a *attempt) int64 { return a.orderingKey }),
		"ids":           column(x.attempts, func(a *attempt) int64 { return a.id }),
		"message_ids":   column(x.attempts, func(a *attempt) [16]byte { return a.messageID }),
		"numbers":       column(x.attempts, func(a *attempt) int32 { return a.number }),
		"outcomes":      column(x.attempts, func(a *attempt) string { return string(a.outcome) }),
		"retry_ms":      column(x.attempts, func(a *attempt) int64 { return a.retryIn.Milliseconds() }),
		"times":         column(x.attempts, func(a *attempt) time.Time { return a.began }),
		"durations":     column(x.attempts, func(a *attempt) float32 { return float32(a.took.Microseconds()) / 1000 }),
		"statuses":      column(x.attempts, func(a *attempt) int32 { return int32(a.status) }),
		"errors":        column(x.attempts, func(a *attempt) string { return a.problem }),
		"responses":     column(x.attempts, func(a *attempt) []byte { return a.response }),
	})
}

func (x *exchange) scanRuns(rows pgx.Rows) error {
	var t *target
	var r *run
	for rows.Next() {
		var d delivery
		var text, raw, settings []byte
		err := rows.Scan(&d.webhook, &d.orderingKey, &d.id, &d.attempts, (*[16]byte)(&d.messageID), &d.sentAt,
			&d.private, &d.topic, &d.event, &d.sender, &text, &raw, &settings)
		if err != nil {
			return fmt.Errorf("read a delivery: %w", err)
		}
		if d.payload, d.binary = raw, raw != nil; !d.binary {
			d.payload = bridge.ValidText(text)
		}
		if settings != nil {
			t = newTarget(settings)
		}
		if settings != nil || d.orderingKey != r.orderingKey {
			r = &run{webhook: d.webhook, orderingKey: d.orderingKey, target: t, askedAt: x.began}
			x.runs = append(x.runs, r)
		}
		r.deliveries = append(r.deliveries, d)
		r.bytes += len(d.payload) + len(d.topic) + len(d.event)
	}
	return rows.Err()
}
