-- The functions that a node calls to send. It leases a whole webhook, not single deliveries: the concurrency limit and
-- the order then hold across nodes, and a delivery is not rewritten just to be claimed.

-- Renews the node's leases and records its attempts. Those of a webhook that another node has taken
-- over are dropped, and so are any that were recorded before, so the call can be repeated.
create or replace function realtime._record_webhook_attempts(node uuid, held bigint[],
  webhooks bigint[], ordering_keys bigint[], ids bigint[], message_ids uuid[], numbers integer[], outcomes text[], retry_ms bigint[],
  times timestamptz[], durations real[], statuses integer[], errors text[], responses bytea[]) returns void
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set max_parallel_workers_per_gather = 0
as $$
declare
  tally record;
  max_heads bigint;
begin
  perform realtime._lock_webhook_queues(held);
  update realtime.webhook_queues set due_at = clock_timestamp() + realtime._webhook_lease()
  where ctid = any (realtime._queue_rows(held)) and holder = node and due_at - now() < realtime._webhook_lease() - interval '1 second';
  if cardinality(ids) = 0 then
    return;
  end if;

  for tally in
    with made as materialized (
      select d.*, a.number, a.outcome, a.retry, a.began, a.duration, nullif(a.status, 0) as status, nullif(a.error, '') as error, a.response
      from unnest(webhooks, ordering_keys, ids, message_ids, numbers, outcomes, retry_ms, times, durations, statuses, errors, responses)
          a(webhook_id, ordering_key, id, message_id, number, outcome, retry, began, duration, status, error, response),
        lateral (select ctid as place, * from realtime.webhook_deliveries d
                 where d.webhook_id = a.webhook_id and d.lane = a.ordering_key and d.id = a.id offset 0) d
      where d.message_id = a.message_id and d.attempts = a.number - 1
        and a.webhook_id = any (array(select webhook_id from realtime.webhook_queues where ctid = any (realtime._queue_rows(held)) and holder = node))),
    finished as (
      delete from realtime.webhook_deliveries where ctid = any (array(select place from made where outcome in ('delivered', 'dead')))),
    postponed as (
      update realtime.webhook_deliveries d set attempts = m.number, due_at = now() + m.retry * interval '1 ms'
      from made m where d.ctid = m.place and m.outcome in ('retry', 'gone')),
    dead_letters as (
      insert into realtime.webhook_failures
        (webhook_id, id, sent_at, message_id, attempts, status, error, private, topic, event, sender, payload, binary_payload)
      select webhook_id, id, sent_at, message_id, number, status, error, private, topic, event, sender, payload, binary_payload
      from made where outcome = 'dead'),
    logged as (
      insert into realtime.webhook_attempts
        (webhook_id, attempted_at, message_id, attempt, status, duration_ms, outcome, topic, event, error, response)
      select webhook_id, began, message_id, number, status, duration, outcome, topic, event, error, response from made)
    select webhook_id, count(*) as attempts, count(*) filter (where outcome = 'delivered') as delivered,
      count(*) filter (where outcome = 'dead') as dead, bool_or(outcome = 'gone') as gone,
      array_agg(webhook_id) filter (where due_at is not null) as head_webhooks,
      array_agg(lane) filter (where due_at is not null) as head_keys, array_agg(id) filter (where due_at is not null) as head_ids
    from made group by webhook_id
  loop
    perform realtime._advance_ordering_keys(tally.head_webhooks, tally.head_keys, tally.head_ids);
    -- The lowest id is known only if all heads were seen, and looking at many is worth it only after many attempts.
    max_heads := 16 + 2 * tally.attempts;
    update realtime.webhook_queues q set
      (due_floor, id_floor) = (
        select coalesce(min(due_at), 'infinity'), case when count(*) < max_heads then coalesce(min(id), 9223372036854775807) else q.id_floor end
        from (select d.due_at, d.id from realtime.webhook_deliveries d
              where d.webhook_id = q.webhook_id and d.due_at >= least(q.due_floor, now()) order by d.due_at limit max_heads) heads),
      pending = pending - tally.delivered - tally.dead, delivered = delivered + tally.delivered, dead = dead + tally.dead,
      failed = failed + tally.attempts - tally.delivered, gone_at = case when tally.gone then now() else gone_at end
    where ctid = any (realtime._queue_rows(array[tally.webhook_id]));
  end loop;
end $$;

-- Whether to look at each queue rather than at the index of due times, in which an old snapshot keeps every past lease.
create or replace function realtime._has_few_webhooks() returns boolean
language sql stable return not exists (select from realtime.webhooks offset 32);

-- Leases up to max_new webhooks that have something due, or whose lease has run out.
create or replace function realtime._lease_webhooks(node uuid, held bigint[], max_new integer) returns bigint[]
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
declare
  nudge record;
  leased bigint[];
begin
  for nudge in
    with seen as (
      delete from realtime.webhook_nudges where webhook_id = any (array(
        select webhook_id from realtime.webhook_queues
        where webhook_id = any (array(select webhook_id from realtime.webhook_nudges)) for update skip locked))
      returning *)
    select webhook_id, sum(added) as added from seen group by webhook_id
  loop
    update realtime.webhook_queues
    set pending = pending + nudge.added, due_at = case when holder is null then now() else due_at end, due_floor = '-infinity'
    where webhook_id = nudge.webhook_id;
  end loop;

  if realtime._has_few_webhooks() then
    leased := array(
      select id from (select id from realtime.webhooks, realtime._queue_of(id) where due_at <= now() and id <> all (held) offset 0) due,
        lateral (select due_at from realtime.webhook_queues where webhook_id between id and id
                 order by webhook_id desc limit 1 for update skip locked) locked
      where locked.due_at <= now() limit max_new);
  else
    leased := array(
      select webhook_id from realtime.webhook_queues where due_at <= now() and webhook_id <> all (held)
      order by due_at limit max_new for update skip locked);
  end if;
  update realtime.webhook_queues set holder = node, due_at = clock_timestamp() + realtime._webhook_lease()
  where ctid = any (realtime._queue_rows(leased));
  return leased;
end $$;

-- Returns the node's next deliveries, grouped by ordering key: up to wanted[i] for the webhook held[i],
-- or twice its concurrency if it was only just leased and so has no wanted[i]. The keys that the node is
-- still sending are skipped. busy_keys lists them, webhook after webhook, busy_counts[i] for each.
-- A webhook's first row has its settings. Call this in a transaction that holds no lock, because
-- Postgres would keep the lock for as long as a stalled node leaves the rows unread.
create or replace function realtime._claim_webhook_deliveries(node uuid, held bigint[], wanted integer[],
  busy_counts integer[], busy_keys bigint[], max_bytes_each integer, max_bytes bigint)
returns table (webhook bigint, ordering_key bigint, id bigint, attempts integer, message_id uuid, sent_at timestamptz,
  private boolean, topic text, event text, sender text, payload text, binary_payload bytea, settings jsonb)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
declare
  busy bigint[];
  busy_seen integer := 0;
  head_keys bigint[];
  head_ids bigint[];
  hook record;
  want integer;
  bytes bigint;
begin
  for i in 1..cardinality(held) loop
    webhook := held[i];
    busy := busy_keys[busy_seen + 1 : busy_seen + coalesce(busy_counts[i], 0)];
    busy_seen := busy_seen + cardinality(busy);
    continue when wanted[i] = 0;
    exit when max_bytes <= 0;
    select w.*, q.due_floor into hook from realtime.webhook_queues q join realtime.webhooks w on w.id = webhook
    where q.ctid = any (realtime._queue_rows(held[i:i])) and q.holder = node
      and realtime._webhook_state(w.paused, w.resumed_at, q.gone_at) = 'active';
    continue when not found;

    bytes := 0;
    want := coalesce(wanted[i], 2 * hook.concurrency);
    -- The overlap is compared with clock_timestamp(), since now() may precede a rotation that this statement sees.
    settings := jsonb_build_object('url', hook.url, 'headers', hook.headers, 'concurrency', hook.concurrency, 'envelope', hook.envelope,
      'secrets', array_remove(array[hook.secret, case when hook.old_secret_until > clock_timestamp() then hook.old_secret end], null),
      'retry_seconds', case when hook.retries is not null then array(select date_part('epoch', unnest(hook.retries))) end);
    select array_agg(head.lane), array_agg(head.id) into head_keys, head_ids from (
      select d.lane, d.id from realtime.webhook_deliveries d
      where d.webhook_id = webhook and d.due_at between hook.due_floor and statement_timestamp()
        and d.lane not in (select unnest(busy))
      order by d.due_at, d.id limit want) head;
    for ordering_key, id, attempts, message_id, sent_at, private, topic, event, sender, payload, binary_payload in
      select d.lane, d.id, d.attempts, d.message_id, d.sent_at, d.private, d.topic, d.event, d.sender, d.payload, d.binary_payload
      from unnest(head_keys, head_ids) with ordinality k(ordering_key, head_id, place),
        lateral (select * from realtime.webhook_deliveries d where d.webhook_id = webhook and d.lane = k.ordering_key and d.id >= k.head_id
                 order by d.id limit want / greatest(cardinality(head_keys), 1)) d
      order by k.place, d.id
    loop
      return next;
      settings := null;
      bytes := bytes + coalesce(octet_length(payload), octet_length(binary_payload)) + 1;
      exit when bytes >= max_bytes_each;
    end loop;
    max_bytes := max_bytes - bytes;
  end loop;
end $$;

-- Gives up leases. A webhook is due no earlier than now, which puts it behind those that have been waiting.
create or replace function realtime._release_webhooks(node uuid, idle bigint[]) returns void
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
begin
  -- If this commit is lost, the leases run out.
  perform set_config('synchronous_commit', 'off', true);
  perform realtime._lock_webhook_queues(idle);
  update realtime.webhook_queues q set holder = null, due_at = (
    select (select greatest(d.due_at, now()) from realtime.webhook_deliveries d
            where d.webhook_id = w.id and d.due_at >= q.due_floor order by d.due_at limit 1)
    from realtime.webhooks w
    where w.id = q.webhook_id and realtime._webhook_state(w.paused, w.resumed_at, q.gone_at) = 'active')
  where q.ctid = any (realtime._queue_rows(idle)) and q.holder = node;
end $$;

-- In how many milliseconds, up to max_ms, a webhook can next be leased.
create or replace function realtime._next_webhook_due(max_ms integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
  due constant timestamptz := case when realtime._has_few_webhooks()
    then (select min(due_at) from realtime.webhooks, realtime._queue_of(id)) else (select min(due_at) from realtime.webhook_queues) end;
begin
  return least(ceil(date_part('epoch', due - clock_timestamp()) * 1000), max_ms);
end $$;

-- An idle node seldom looks for nudges, so each wakes the nodes.
create or replace function realtime._after_nudge() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._send_marker();
  return null;
end $$;

select realtime._ensure_trigger('realtime.webhook_nudges', 'wake_nodes', 'realtime._after_nudge',
  'create trigger wake_nodes after insert on realtime.webhook_nudges for each row execute function realtime._after_nudge()');
