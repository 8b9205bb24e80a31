package diagnose

import (
	"context"
	"time"
)

const (
	// heldWALBytes is well above what a consumer that keeps up holds.
	heldWALBytes = 1 << 30
	// webhookBacklogAge is how long a delivery may be due before that counts as a backlog.
	webhookBacklogAge = time.Minute
)

func (d *doctor) partitions(ctx context.Context) ([]Finding, error) {
	const upkeep = "A running node sees to this every minute, and its log says what stops it. " +
		"Or, at a quiet moment, repeat this until it gives NULL: select realtime.upkeep(force => true);"
	type table struct {
		Name                                      string
		HasDefault, HasToday, HasDaysAhead, Stale bool
		Publication                               *string
	}
	findings, err := each(ctx, d, "select * from realtime._partition_health()", func(t table) (findings []Finding) {
		switch {
		case t.Publication != nil:
			findings = append(findings, warning("realtime.%s gets no new partitions, since publication %s would send them to a subscriber that lacks them. "+
				"Nothing is lost: rows go to the default one, where removing them costs more.", t.Name, *t.Publication).
				fix("If the subscribers can take every partitioned table's rows under its parent's name: "+
					"alter publication %s set (publish_via_partition_root);", identifier(*t.Publication)))
		case !t.HasDaysAhead:
			findings = append(findings, warning("realtime.%s has no partition for the days to come. Nothing is lost: rows go to the default one.", t.Name).fix(upkeep))
		case !t.HasToday:
			findings = append(findings, warning("realtime.%s has no partition for today. Nothing is lost: rows go to the default one.", t.Name).
				fix("Keep a node running. The days to come have partitions, and upkeep deletes these rows when they expire."))
		}
		if t.Stale {
			findings = append(findings, warning("realtime.%s has rows that expired over a day ago.", t.Name).
				fix("Rows stay while webhooks have yet to get them, or while a long transaction locks their partition. %s", upkeep))
		}
		return findings
	})
	if err != nil {
		return nil, err
	}

	type wait struct {
		Task, Reason string
		Waited       time.Duration
	}
	waits, err := each(ctx, d, "select * from realtime._overdue_upkeep()", func(w wait) []Finding {
		return []Finding{warning("Upkeep has been unable to %s for %s: %s.", w.Task, w.Waited.Round(time.Minute), w.Reason).fix("%s", upkeep)}
	})
	return orFine(append(findings, waits...), err, "Partitions are ready, and expired rows are gone.")
}

func (d *doctor) webhooks(ctx context.Context) ([]Finding, error) {
	type webhook struct {
		ID                   int64
		Channel, State       string
		Pending, DeadLetters int64
		Due                  *time.Duration
		// LastFailure is nil unless the latest attempt failed.
		LastFailure *string
	}
	var count, pending int64
	findings, err := each(ctx, d, `
		with recent as (select webhook_id, attempted_at, outcome, status, error from realtime.webhook_log order by attempted_at desc limit 100000),
		latest as (select distinct on (webhook_id) * from recent order by webhook_id, attempted_at desc)
		select webhook_id, channel, state, pending, dead_letters, now() - next_due_at,
			case when outcome <> 'delivered' then coalesce(error, 'status ' || status) end
		from realtime.webhook_stats left join latest using (webhook_id) order by webhook_id`, func(w webhook) (findings []Finding) {
		count, pending = count+1, pending+w.Pending
		switch {
		case w.State != "active":
			findings = append(findings, warning("Webhook %d, for %q, is %s, with %d pending.", w.ID, w.Channel, w.State, w.Pending).
				fix("Once its endpoint is ready: select realtime.resume_webhook(%d);", w.ID))
		case w.Pending > 0 && w.LastFailure != nil:
			findings = append(findings, warning("Webhook %d, for %q, has %d pending, and failed at its last attempt: %s", w.ID, w.Channel, w.Pending, *w.LastFailure).
				fix("For the endpoint's answers: select * from realtime.webhook_log where webhook_id = %d order by attempted_at desc limit 10;", w.ID))
		case w.Due != nil && *w.Due > webhookBacklogAge:
			findings = append(findings, warning("Webhook %d, for %q, is %s behind, with %d pending.", w.ID, w.Channel, w.Due.Round(time.Second), w.Pending).
				fix("Check that a node runs with webhooks on. If the endpoint is slow, raise the webhook's concurrency."))
		}
		if w.DeadLetters > 0 {
			findings = append(findings, warning("Webhook %d, for %q, has dead letters: %d.", w.ID, w.Channel, w.DeadLetters).
				fix("realtime.webhook_dead_letters says why. To send them again: select realtime.redeliver(webhook => %d);", w.ID))
		}
		return findings
	})
	if err != nil {
		return nil, err
	} else if count == 0 {
		return one(fine("There are no webhooks."))
	}

	var waiting *time.Duration
	var held bool
	if err := d.QueryRow(ctx, "select realtime._webhook_enqueue_lag(), webhooks_held from realtime.status").Scan(&waiting, &held); err != nil {
		return findings, err
	}
	if held {
		findings = append(findings, warning("Webhooks are held: a node's keys and its address for this database both differ from those that last sent, as on a copy of production.").
			fix("Remove the webhooks that this database must not call, and then run: select realtime.release_webhook_hold();"))
	}
	if waiting != nil && *waiting > webhookBacklogAge {
		findings = append(findings, warning("Messages have waited %s to be queued for webhooks.", waiting.Round(time.Second)).
			fix("Start a node with webhooks on: PGCAST_WEBHOOKS must not be false on all of them."))
	}
	return orFine(findings, nil, "Webhooks keep up: %d active, with %d pending.", count, pending)
}

// slots warns of other systems' slots, since a disk full of WAL stops pgcast too.
func (d *doctor) slots(ctx context.Context) ([]Finding, error) {
	type slot struct {
		Name   string
		Active bool
		Held   int64
	}
	findings, err := each(ctx, d, `select slot_name, active, (pg_current_wal_lsn() - restart_lsn)::bigint
		from pg_replication_slots where restart_lsn is not null order by slot_name`, func(s slot) []Finding {
		switch {
		case !s.Active:
			return []Finding{warning("Replication slot %s has no consumer and holds %d MB of WAL, which grows with every write. pgcast uses no slot.", s.Name, s.Held>>20).
				fix("Start its consumer or, if that is gone for good: select pg_drop_replication_slot(%s);", literal(s.Name))}
		case s.Held > heldWALBytes:
			return []Finding{warning("The consumer of replication slot %s is %d MB of WAL behind. pgcast uses no slot.", s.Name, s.Held>>20).
				fix("Find out what slows it. max_slot_wal_keep_size bounds what a slot can hold.")}
		}
		return nil
	})
	return orFine(findings, err, "No replication slot holds back WAL.")
}
