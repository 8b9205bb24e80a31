-- Copies messages into realtime.webhook_deliveries. The functions here and in the next file need
-- READ COMMITTED: each takes a lock and then relies on seeing what the lock's last holder did.
--
-- Deliveries with the same ordering key are sent one at a time, by id. The key is a hash of the
-- topic, or unique for a webhook that is not ordered. It is stored in the column named lane.
-- Exactly the first delivery of each key, its head, has a due_at.
--
-- A queue has two floors, which spare searches the sent deliveries that an old snapshot keeps. No head is due before
-- due_floor, and no enqueued delivery has an id below id_floor. Whoever adds a head lowers them under the queue's lock,
-- or leaves a nudge if the head has a key of its own. Recording attempts raises them.

create or replace function realtime._webhook_lease() returns interval
language sql immutable return interval '5 seconds';

-- A webhook's queue. An old snapshot keeps every version of that row, with the present one last.
-- BETWEEN makes the index be read backwards, which an equality would not.
create or replace function realtime._queue_of(webhook bigint) returns table (place tid, due_at timestamptz, id_floor bigint)
language sql stable
begin atomic
  select ctid, due_at, id_floor from realtime.webhook_queues where webhook_id between webhook and webhook order by webhook_id desc limit 1;
end;

-- Where the queues' rows are, for a caller that has locked them or only reads.
create or replace function realtime._queue_rows(webhooks bigint[]) returns tid[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(select place from unnest(webhooks) id, realtime._queue_of(id));
end $$;

-- Locks the queues in the order of their ids, so that no two nodes deadlock.
create or replace function realtime._lock_webhook_queues(webhooks bigint[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform from (select distinct unnest(webhooks) as id order by id) wanted,
    lateral (select from realtime.webhook_queues where webhook_id between id and id order by webhook_id desc limit 1 for update) locked;
end $$;

-- Makes the first delivery of each ordering key due, unless it is already scheduled. The caller has locked the queues,
-- and sees to their floors. A key has no delivery below its from_id, which may be NULL.
create or replace function realtime._advance_ordering_keys(webhooks bigint[], ordering_keys bigint[], from_ids bigint[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  update realtime.webhook_deliveries set due_at = now()
  where ctid = any (array(
    select first.ctid from (select distinct * from unnest(webhooks, ordering_keys, from_ids)) k(webhook_id, ordering_key, from_id),
      lateral (select ctid, due_at from realtime.webhook_deliveries d
               where d.webhook_id = k.webhook_id and d.lane = k.ordering_key and d.id >= coalesce(k.from_id, 0) order by id limit 1) first
    where first.due_at is null));
end $$;

-- Returns the enqueuer's cursor and lease. missed_messages is true if some expired while webhooks were off.
create or replace function realtime._webhook_cursor(node uuid, out version bigint, out held_elsewhere_ms integer,
  out any_webhook boolean, out missed_messages boolean,
  out window_start text, out window_end text, out last_seq bigint, out last_xid bigint, out last_at timestamptz)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
  select e.version,
    case when e.holder <> node and e.held_until > now()
      then ceil(date_part('epoch', least(e.held_until - now(), realtime._webhook_lease())) * 1000) else 0 end,
    exists (select from realtime.webhooks), e.switched_off and e.mark_seq < (select seq from realtime.expired),
    e.window_start, e.window_end, e.last_seq, e.last_xid, e.last_at
  into version, held_elsewhere_ms, any_webhook, missed_messages, window_start, window_end, last_seq, last_xid, last_at
  from realtime.webhook_enqueuer e;
end $$;

-- Copies one page of realtime._read_page to the webhooks that want it, and moves the cursor past it.
-- Returns how many deliveries that made, and whether the page was full; NULLs if the cursor is not
-- the one that the caller read. The lease only keeps nodes from repeating each other's work.
create or replace function realtime._enqueue_webhooks(node uuid, known_version bigint, start_text text, end_text text,
  from_seq bigint, late_first bigint[], late_end bigint[], late_after bigint[],
  to_seq bigint, to_at timestamptz, to_floor bigint, to_running int8multirange, is_partial boolean, max_rows integer,
  out queued bigint, out page_full boolean)
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set max_parallel_workers_per_gather = 0
as $$
declare
  numbered bigint;
  page_rows bigint := 0;
  last_row realtime.feed;
  touched bigint[];
  added bigint[];
  appended_webhooks bigint[];
  appended_keys bigint[];
begin
  select rows_read into numbered from realtime.webhook_enqueuer
  where only_row and version = known_version and (holder = node or held_until <= now()) for update skip locked;
  -- The snapshot may be from a server that has since failed over and lost it.
  if not found or not (to_seq <= (select seq from realtime.expired where only_row)
                       or exists (select from realtime.positions where seq = to_seq and inserted_at = to_at)) then
    return;
  end if;

  if exists (select from realtime.webhooks) then
    with page as (
      select p, row_number() over () as place
      from realtime._read_page(from_seq, late_first, late_end, late_after, to_seq, to_floor, to_running, null, null, max_rows) p),
    -- Webhooks are looked up once for each topic.
    topics as (
      select (p).topic, array_agg(p) as messages, array_agg(place) as places from page
      where (p).kind is null and (p).extension <> 'doctor' group by 1),
    inserted as (
      insert into realtime.webhook_deliveries
        (webhook_id, lane, id, due_at, sent_at, message_id, private, topic, event, sender, payload, binary_payload)
      select w.id, case when w.ordered then w.ordering_key else numbered + m.place end, numbered + m.place,
        case when not w.ordered or (m.is_first and not w.key_in_use) then now() end,
        m.inserted_at, m.id, m.private, t.topic, m.event, m.sender,
        case when m.binary_payload is null and large.bytes is null
          then coalesce(case when not realtime._numbers_too_large(m.payload) then m.payload::text end,
            large.json_text, '{"error":"payload_too_large"}') end,
        coalesce(m.binary_payload, large.bytes)
      from topics t,
        lateral (
          select id, ordered, events, client_messages, after_seq, hashtextextended(t.topic, 0) as ordering_key,
            ordered and (select d.id from realtime.webhook_deliveries d
                         where d.webhook_id = webhooks.id and d.lane = hashtextextended(t.topic, 0)
                           and d.id >= (select id_floor from realtime._queue_of(webhooks.id))
                         order by d.id desc limit 1) is not null as key_in_use
          from realtime.webhooks
          where prefix = any (realtime._topic_prefixes(t.topic)) and realtime._pattern_matches(channel, t.topic) offset 0) w,
        lateral (
          select m.*, m.place = min(m.place) over () as is_first
          from (select m.*, t.places[m.ordinality] as place from unnest(t.messages) with ordinality m) m
          where m.seq > w.after_seq and (m.sender is null or w.client_messages)
            and (cardinality(w.events) = 0 or m.event = any (w.events))) m
        left join lateral (
          select * from realtime._read_payload(m.seq, m.inserted_at)
          where m.payload is null and m.binary_payload is null offset 0) large on true
      returning webhook_id, lane as ordering_key, due_at),
    per_key as (select webhook_id, ordering_key, count(*) as size, count(due_at) = 0 as appended from inserted group by 1, 2)
    select (select count(*) from page),
      (select array_agg(webhook_id) from per_key where appended), (select array_agg(ordering_key) from per_key where appended),
      array_agg(webhook_id), array_agg(size), sum(size),
      (select (p).seq from page where place = max_rows), (select (p).xid from page where place = max_rows),
      (select (p).inserted_at from page where place = max_rows)
    into page_rows, appended_webhooks, appended_keys, touched, added, queued, last_row.seq, last_row.xid, last_row.inserted_at
    from (select webhook_id, sum(size)::bigint as size from per_key group by 1) totals;
  end if;
  page_full := page_rows = max_rows;

  if queued is null then
    queued := 0;
    -- No webhook wanted these rows, so if a crash loses this commit they are only read again.
    perform set_config('synchronous_commit', 'off', true);
  else
    perform realtime._lock_webhook_queues(touched);
    -- The earlier deliveries of a key that was in use may all have been sent meanwhile.
    perform realtime._advance_ordering_keys(appended_webhooks, appended_keys, array(
      select least(id_floor, numbered) from unnest(appended_webhooks) with ordinality a(id, number), realtime._queue_of(id) order by number));
    for i in 1..cardinality(touched) loop
      update realtime.webhook_queues
      set pending = pending + added[i], due_at = case when holder is null then least(due_at, now()) else due_at end,
        due_floor = least(due_floor, now()), id_floor = least(id_floor, numbered)
      where ctid = any (realtime._queue_rows(touched[i:i]));
    end loop;
  end if;

  update realtime.webhook_enqueuer set
    holder = node, held_until = clock_timestamp() + realtime._webhook_lease(), version = version + 1, switched_off = false,
    rows_read = numbered + page_rows, window_start = case when page_full then start_text end, window_end = end_text,
    last_seq = last_row.seq, last_xid = last_row.xid, last_at = last_row.inserted_at
  where only_row;
  if not page_full and not is_partial then
    update realtime.webhook_enqueuer
    set mark_seq = to_seq, mark_at = to_at, mark_floor = to_floor, mark_oldest_xid = coalesce(lower(to_running), 9223372036854775807)
    where only_row;
  end if;
end $$;

create or replace function realtime._release_webhook_cursor(node uuid) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
  update realtime.webhook_enqueuer set holder = null, held_until = 'epoch' where holder = node
$$;

-- Called by a node that has webhooks off. Messages then expire without waiting, until some node enqueues again.
create or replace function realtime._switch_webhooks_off() returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
  update realtime.webhook_enqueuer set switched_off = true where not switched_off
$$;

-- Whether realtime.expired now covers a message that may still have to be enqueued.
create or replace function realtime._webhooks_would_lose() returns boolean
language sql stable set search_path = pg_catalog, pg_temp as $$
  select exists (select from realtime.webhooks) and not switched_off
    and not realtime._cursor_is_valid(mark_seq, mark_at, mark_floor, -1, mark_oldest_xid)
  from realtime.webhook_enqueuer
$$;
