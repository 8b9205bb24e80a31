-- The state of the whole installation. docs/monitoring.md describes the columns.

create or replace view realtime.node_status as
  select id, host, version, bus, started_at, last_seen, s.*
  from realtime.nodes, jsonb_to_record(stats) s(sockets bigint, messages_per_second float8, deliveries_per_second float8,
    refusals_per_second float8, drops_per_second float8, latency_p50_seconds float8, latency_p99_seconds float8, lag_seconds float8,
    broadcasts_per_second float8)
  where realtime._node_silence(last_seen, stats) < realtime._node_timeout();

-- One row. It is read every second while a dashboard is open, so no part of it may grow with the stored rows.
create or replace view realtime.status as
  select live.nodes, live.sockets, live.lag, settings.paused, settings.retention,
    (select inserted_at from realtime.messages order by seq limit 1) as oldest_message_at,
    (select inserted_at from realtime.messages order by seq desc limit 1) as newest_message_at,
    (select nullif(inserted_at, 'epoch') from realtime.expired) as expired_until,
    stored.partitions, stored.stored_bytes, health.partitions_ahead, health.retention_overdue,
    hooks.webhook_pending, hooks.webhook_overdue,
    coalesce(realtime._webhook_enqueue_lag() * (select 1 from realtime.webhooks limit 1), '0') as webhook_enqueue_lag,
    (select count(*) from (select from realtime.webhook_failures limit 100000) counted) as webhook_dead_letters,
    hooks.webhook_expired, hooks.webhooks_disabled,
    pg_notification_queue_usage() as notify_queue_usage,
    exists (select from realtime.webhook_senders where realtime._is_held_now(held, last_seen)) as webhooks_held
  from realtime.settings,
    (select count(*) as nodes, coalesce(sum(sockets), 0)::bigint as sockets, make_interval(secs => max(lag_seconds)) as lag
     from realtime.node_status) live,
    (select count(*) as partitions, sum(pg_total_relation_size(inhrelid))::bigint as stored_bytes
     from pg_inherits where inhparent in ('realtime.messages'::regclass, 'realtime.signals'::regclass)) stored,
    (select bool_and(has_default and (has_days_ahead or publication is not null)) as partitions_ahead,
       bool_or(is_stale) or exists (select from realtime.upkeep_waits where warned_at - since >= '1 hour') as retention_overdue
     from realtime._partition_health()) health,
    (select coalesce(sum(pending), 0)::bigint as webhook_pending,
       greatest(now() - min(next_due_at) filter (where state = 'active'), '0') as webhook_overdue,
       coalesce(sum(expired_total), 0)::bigint as webhook_expired, count(*) filter (where state = 'disabled') as webhooks_disabled
     from realtime.webhook_stats) hooks;
