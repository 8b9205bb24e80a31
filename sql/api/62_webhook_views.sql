-- The views of webhooks. No view has a secret, a header's value or a whole URL.

-- pg_read_all_data may select from any view, so the views that show hosts, responses or payloads also check this.
create or replace function realtime._manages_webhooks() returns boolean
language sql stable return has_function_privilege('realtime.pause_webhook(bigint)', 'execute');

-- Counts only. The totals run from when the webhook was added.
create or replace view realtime.webhook_stats as
  select w.id as webhook_id, w.channel, realtime._webhook_state(w.paused, w.resumed_at, q.gone_at) as state,
    q.pending + (select coalesce(sum(added), 0)::bigint from realtime.webhook_nudges n where n.webhook_id = w.id) as pending,
    (select min(due_at) from realtime.webhook_deliveries d where d.webhook_id = w.id) as next_due_at,
    (select count(*) from realtime.webhook_failures f where f.webhook_id = w.id) as dead_letters,
    q.delivered as delivered_total, q.failed as failed_attempts_total, q.dead as dead_total, q.expired as expired_total
  from realtime.webhooks w join realtime.webhook_queues q on q.webhook_id = w.id;

create or replace view realtime.webhook_endpoints with (security_barrier) as
  select w.id, w.channel, realtime._webhook_origin(w.url) as origin, w.description, s.state, w.events,
    array(select jsonb_object_keys(w.headers)) as header_names, w.concurrency, w.ordered, w.envelope, w.client_messages,
    case when w.old_secret_until > now() then w.old_secret_until end as old_secret_until, w.created_at,
    s.pending, s.dead_letters, w.retries
  from realtime.webhooks w join realtime.webhook_stats s on s.webhook_id = w.id
  where realtime._manages_webhooks();

-- Returns a response as text, with escapes if it is not valid UTF-8.
create or replace function realtime._readable_response(response bytea) returns text
language plpgsql stable strict set search_path = pg_catalog, pg_temp as $$
begin
  return convert_from(response, 'UTF8');
exception when data_exception then
  return encode(response, 'escape');
end $$;

-- This view has no security barrier, because one would make a query for the latest 50 attempts read every row.
create or replace view realtime.webhook_log as
  select attempted_at, webhook_id, message_id, topic, event, attempt, outcome, status, duration_ms, error,
    realtime._readable_response(response) as response
  from realtime.webhook_attempts
  where realtime._manages_webhooks();

create or replace view realtime.webhook_dead_letters as
  select failed_at, webhook_id, message_id, topic, event, private, sender, sent_at, attempts, status, error,
    payload::jsonb as payload, binary_payload
  from realtime.webhook_failures f
  where realtime._manages_webhooks() and exists (select from realtime.webhooks w where w.id = f.webhook_id);
