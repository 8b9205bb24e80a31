-- How nodes read the stored rows. bridge/cursor explains snapshots, late rows and fresh rows.
--
-- These are definer functions so that no user's policy can hide a row from a node. Their planner settings
-- force index scans, so that a plan that was cached while the partitions were empty suits full ones too.

create or replace view realtime.positions with (security_invoker) as
  select seq, xid, inserted_at from realtime.messages
  union all
  select seq, xid, inserted_at from realtime.signals;

-- Small values travel with their row. Others are fetched only if somebody wants them.
create or replace function realtime._is_small(value anyelement) returns boolean
language sql stable as $$
  select pg_catalog.pg_column_size(value) operator(pg_catalog.<=) 2048 and pg_catalog.pg_column_compression(value) is null
$$;

-- Every row. kind is NULL for a message. A direct INSERT can leave a row that is not deliverable.
create or replace view realtime.entries with (security_invoker) as
  select seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, expires_at,
    case when realtime._is_small(payload) then payload end as payload,
    case when realtime._is_small(binary_payload) then binary_payload end as binary_payload,
    extension, event is not null and private is not null and (payload is not null or binary_payload is not null) as deliverable
  from (
    select seq, xid, inserted_at, null::text as kind, topic, private, event, id, sender, origin, expires_at,
      payload, binary_payload, extension
    from realtime.messages
    union all
    select seq, xid, inserted_at, kind, topic, true, kind, null, null, null, null, payload, null, null
    from realtime.signals
  ) stored;

-- The filter stands outside the UNION ALL: a branch with a WHERE of its own is planned as a subquery.
create or replace view realtime.feed with (security_invoker) as
  select seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, expires_at, payload, binary_payload, extension
  from realtime.entries where deliverable;

-- A standby may lack rows that a snapshot covers, and a primary that was made read-only has been replaced.
create or replace function realtime._require_primary() returns void
language plpgsql stable as $$
begin
  if pg_catalog.current_setting('transaction_read_only') operator(pg_catalog.=) 'on' then
    raise exception 'the database is %, and pgcast needs the primary',
      case when pg_catalog.pg_is_in_recovery() then 'a standby' else 'read-only' end using errcode = 'read_only_sql_transaction';
  end if;
end $$;

-- A text that changes with a restart, a failover or a restore. It has no SET clause, so that it is inlined into its callers.
create or replace function realtime._server_identity() returns text
language sql stable as $$
  select pg_catalog.concat(pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time()), ' ', 'realtime.messages'::pg_catalog.regclass::pg_catalog.oid)
$$;

-- The parts of a cursor.Snapshot. assigned counts the transaction ids handed out from xmax on. The floor is
-- worked out only when the server is not the one that the caller knows, as after a failover or a restore.
create or replace function realtime._take_snapshot(known_server text,
  out snapshot text, out assigned integer, out seq bigint, out inserted_at timestamptz, out removals bigint,
  out server text, out floor bigint)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
declare
  seen pg_snapshot := pg_current_snapshot();
begin
  perform realtime._require_primary();
  snapshot := seen;
  assigned := age(pg_snapshot_xmax(seen)::xid);
  select case when newest.seq > e.seq then newest.seq else e.seq end,
         case when newest.seq > e.seq then newest.inserted_at else e.inserted_at end, e.removals
  into seq, inserted_at, removals
  from realtime.expired e
  left join (select p.seq, p.inserted_at from realtime.positions p order by p.seq desc limit 1) newest on true
  where e.only_row;

  server := realtime._server_identity();
  if server is distinct from known_server then
    -- A visible row of a transaction that has not ended was restored from another cluster.
    select coalesce(max(restored.seq), 0) into floor
    from (select x::text::bigint, x::text::bigint from pg_snapshot_xip(seen) x
          union all select pg_snapshot_xmax(seen)::text::bigint, 9223372036854775807) unended(first, last),
      lateral (select p.seq from realtime.positions p where p.xid between first and last order by p.xid offset 0) restored;
  end if;
end $$;

-- Whether everything after a cursor can still be read: its row is there, or was the last to
-- expire, and no row that it has not seen is gone. An expired xid from the future belongs to
-- a cluster that the data was restored from.
create or replace function realtime._cursor_is_valid(at_seq bigint, at_time timestamptz, floor bigint,
  known_removals bigint, oldest_late_xid bigint) returns boolean
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set max_parallel_workers_per_gather = 0
as $$
declare
  gone realtime.expired;
begin
  perform realtime._require_primary();
  select * into gone from realtime.expired where only_row;
  if at_seq < gone.seq or (gone.removals <> known_removals and gone.seq > floor and gone.xid >= oldest_late_xid
                           and gone.xid < pg_snapshot_xmax(pg_current_snapshot())::text::bigint) then
    return false;
  elsif at_seq = gone.seq then
    return at_time = gone.inserted_at;
  end if;
  return exists (select from realtime.positions where seq = at_seq and inserted_at = at_time);
end $$;

-- One page of the rows between a cursor and a snapshot: late rows by (xid, seq), then fresh rows
-- by seq. With a topic, only that topic's messages; with tables, only their captured rows,
-- where '' stands for all.
create or replace function realtime._read_page(
  after_seq bigint, late_first bigint[], late_end bigint[], late_after bigint[],
  to_seq bigint, to_floor bigint, to_running int8multirange,
  only_topic text, only_private boolean, max_rows integer, only_tables text[] default null) returns setof realtime.feed
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
declare
  late_rows integer := 0;
begin
  if cardinality(late_first) > 0 then
    return query
      select f.* from unnest(late_first, late_end, late_after) with ordinality ended(first_xid, end_xid, seen_seq, place),
        lateral (
          select * from realtime.feed
          where xid >= first_xid and xid < end_xid and seq > seen_seq and seq <= after_seq
            and (seq <= to_floor or not xid <@ to_running)
            and (only_topic is null or (topic = only_topic and private = only_private and kind is null))
            and (only_tables is null or (kind = 'change' and array[topic, ''] && only_tables))
          order by xid, seq limit max_rows) f
      order by ended.place, f.xid, f.seq limit max_rows;
    get diagnostics late_rows = row_count;
  end if;

  if to_seq <= after_seq or late_rows = max_rows then
    return;
  elsif only_tables is not null then
    return query
      select * from realtime.feed
      where kind = 'change' and array[topic, ''] && only_tables
        and seq > after_seq and seq <= to_seq and (seq <= to_floor or not xid <@ to_running)
      order by seq limit max_rows - late_rows;
  elsif only_topic is null then
    return query
      select * from realtime.feed
      where seq > after_seq and seq <= to_seq and (seq <= to_floor or not xid <@ to_running)
      order by seq limit max_rows - late_rows;
  else
    -- The topic is compared as a range, because with equality the planner may walk the seq index instead.
    return query
      select * from realtime.feed
      where topic collate "C" between only_topic and only_topic and private = only_private and kind is null
        and seq > after_seq and seq <= to_seq and (seq <= to_floor or not xid <@ to_running)
      order by topic collate "C", seq limit max_rows - late_rows;
  end if;
end $$;

-- A new snapshot and the rows up to it, in one call: the late rows, then the cursor's own row and those after it.
-- With only_recent, it reads only the partitions from the cursor's time until now, which costs half as much.
--
-- The last row of the result has only the last four columns: snapshot and assigned as _take_snapshot gives them, the
-- last number that any sender has taken, and whether the cursor's row was the last to expire. It is left out, and the
-- result is void, if the server or its settings have changed or rows have been removed.
create or replace function realtime._poll(known_server text, at_seq bigint, at_time timestamptz, floor bigint,
  known_removals bigint, was_running int8multirange, max_rows integer, only_recent boolean)
returns table (seq bigint, xid bigint, inserted_at timestamptz, kind text, topic text, private boolean, event text, id uuid,
  sender text, origin bigint, payload jsonb, binary_payload bytea, deliverable boolean,
  snapshot text, assigned integer, last_taken bigint, at_expired boolean)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
#variable_conflict use_column
declare
  seen pg_snapshot := pg_current_snapshot();
  earliest timestamptz := case when only_recent then at_time - interval '1 minute' else '-infinity' end;
  latest timestamptz := case when only_recent then now() + interval '1 minute' else 'infinity' end;
  late_first bigint[];
  late_end bigint[];
begin
  if realtime._server_identity() <> known_server or current_setting('transaction_read_only') = 'on'
     or current_setting('transaction_isolation') <> 'read committed' then
    return;
  end if;
  last_taken := coalesce(pg_sequence_last_value('realtime.message_seq'), 0);

  if not isempty(was_running) then
    select array_agg(lower(ended)), array_agg(upper(ended)) into late_first, late_end
    from unnest(was_running - int8multirange(int8range(pg_snapshot_xmax(seen)::text::bigint, null))
      - (select coalesce(range_agg(int8range(x::text::bigint, x::text::bigint, '[]')), '{}') from pg_snapshot_xip(seen) x)) ended;
  end if;
  if late_first is not null then
    return query
      select seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, payload, binary_payload, true,
        null::text, null::integer, null::bigint, null::boolean
      from realtime._read_page(after_seq => at_seq, late_first => late_first, late_end => late_end,
        late_after => array_fill(floor, array[cardinality(late_first)]), to_seq => at_seq, to_floor => floor, to_running => '{}',
        only_topic => null, only_private => null, max_rows => max_rows);
  end if;
  return query
    select seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, payload, binary_payload, deliverable,
      null::text, null::integer, null::bigint, null::boolean
    from realtime.entries where seq >= at_seq and inserted_at between earliest and latest order by seq limit max_rows;

  -- TRUNCATE removes rows from older snapshots too. One that came between the snapshot and the queries above has set xmax on this row.
  select (at_seq, at_time) = (gone.seq, gone.inserted_at) into at_expired
  from realtime.expired gone where only_row and removals = known_removals and gone.xmax = 0 and at_seq >= gone.seq;
  if found then
    snapshot := seen;
    assigned := age(pg_snapshot_xmax(seen)::xid);
    return next;
  end if;
end $$;

-- The payload of a feed row that came without it, or neither if it is too large or gone.
create or replace function realtime._read_payload(at_seq bigint, at_time timestamptz, out json_text text, out bytes bytea, out found_row boolean)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set enable_seqscan = off set jit = off
as $$
declare
  body jsonb;
begin
  select payload, binary_payload into body, bytes from realtime.messages where seq = at_seq and inserted_at = at_time;
  if not found then
    select payload into body from realtime.signals where seq = at_seq and inserted_at = at_time;
  end if;
  found_row := found;
  json_text := case when not realtime._numbers_too_large(body) then body::text end;
  -- The margin is for the id that send adds.
  if coalesce(octet_length(json_text), octet_length(bytes)) > realtime._max_payload_bytes() + 100 then
    json_text := null;
    bytes := null;
  end if;
exception when program_limit_exceeded then
  null; -- It cannot even be printed, and must not stop the nodes from reading on.
end $$;

-- Calls _read_payload for the rows in turn, and stops once it has returned max_bytes.
create or replace function realtime._read_payloads(seqs bigint[], times timestamptz[], max_bytes integer)
returns table (json_text text, bytes bytea, found_row boolean)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set work_mem = '16MB' as $$
declare
  loaded record;
begin
  for i in 1 .. cardinality(seqs) loop
    loaded := realtime._read_payload(seqs[i], times[i]);
    json_text := loaded.json_text;
    bytes := loaded.bytes;
    found_row := loaded.found_row;
    return next;
    max_bytes := max_bytes - coalesce(octet_length(json_text), octet_length(bytes), 0);
    exit when max_bytes <= 0;
  end loop;
end $$;

-- What a starting node needs: the key that signs cursors, and two numbers that show whether the sequence was set back.
create or replace function realtime._node_start(out cursor_key bytea, out next_seq bigint, out newest_seq bigint)
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  select cursor_key, (select last_value + is_called::integer from realtime.message_seq),
    (select coalesce(max(seq), 0) from realtime.positions)
  from realtime.settings;
end;
