-- Reading one topic's past, and what a node needs for the messages that clients send.

-- The newest messages of a private topic as of a snapshot, oldest first. It examines at most 1,000 rows
-- more than it returns: seq follows time closely, so rows before those are older than "since" too.
create or replace function realtime._replay(
  only_topic text, since timestamptz, to_seq bigint, to_floor bigint, to_running int8multirange, max_rows integer)
returns setof realtime.feed
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
begin
  perform realtime._require_primary();
  return query
    select * from (
      select * from (
        select * from realtime.feed
        where topic collate "C" between only_topic and only_topic and private and kind is null and extension = 'broadcast'
          and seq <= to_seq and (seq <= to_floor or not xid <@ to_running) and (expires_at > now()) is not false
        order by topic collate "C" desc, seq desc limit max_rows + 1000) recent
      where inserted_at between since and now() + interval '1 minute'
      limit max_rows) newest
    order by seq;
end $$;

-- Where a public topic's resumable past begins: the cut-off, and the topic's newest row before it.
create or replace function realtime._public_history_start(only_topic text, max_age interval, after_seq bigint, to_seq bigint,
  out cutoff timestamptz, out seq bigint, out inserted_at timestamptz)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
begin
  cutoff := now() - max_age;
  select f.seq, f.inserted_at into seq, inserted_at from realtime.feed f
  where f.topic collate "C" between only_topic and only_topic and not f.private and f.kind is null
    and f.seq > after_seq and f.seq <= to_seq and f.inserted_at < cutoff
  order by f.topic collate "C" desc, f.seq desc limit 1;
end $$;

-- Stores messages that clients sent to private topics, in order. The node has checked their rights.
create or replace function realtime._store(
  ids uuid[], topics text[], events text[], payloads text[], binary_payloads bytea[],
  senders text[], origins bigint[], lifetimes integer[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  insert into realtime.messages (id, topic, extension, event, payload, binary_payload, private, sender, origin, expires_at, direct)
  select m.id, m.topic, 'broadcast', m.event, m.payload::jsonb, m.bytes, true, m.sender, m.origin,
    clock_timestamp() + make_interval(secs => nullif(m.lifetime, 0)), not realtime._wake_once(m.id)
  from unnest(ids, topics, events, payloads, binary_payloads, senders, origins, lifetimes)
    m(id, topic, event, payload, bytes, sender, origin, lifetime);
end $$;
