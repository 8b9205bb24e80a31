-- What keeps a huge transaction from delaying the topics that it does not touch. bridge/tail/branch.go is the other half.

-- A reader walks over every uncommitted row above its cursor at each poll. So when many numbers have been
-- drawn and none has been committed, this commits a marker for the cursor to move to.
-- The rows below it are then late rows, which are not looked at until their transaction ends.
create or replace function realtime._mark_progress(at_seq bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if pg_sequence_last_value('realtime.message_seq') >= at_seq + 2000 then
    perform realtime._send_marker();
  end if;
end $$;

-- The highest number, up to to_seq, among a transaction's rows.
create or replace function realtime._last_seq_of_transaction(of_xid bigint, to_seq bigint) returns bigint
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
begin
  -- A range on the xid, because with equality the planner may walk the seq index instead.
  return coalesce((select seq from realtime.positions where xid between of_xid and of_xid and seq <= to_seq order by xid desc, seq desc limit 1), 0);
end $$;

-- The places, from 1, of the topics to which a transaction sent a message in a range of numbers.
create or replace function realtime._topics_of_transaction(of_xid bigint, after_seq bigint, to_seq bigint, topics text[], privates boolean[])
returns setof bigint
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
begin
  -- Adding 0 keeps the planner from the index on xid, which would go through the whole transaction for each topic.
  return query
    select place from unnest(topics, privates) with ordinality wanted(name, is_private, place), lateral (
      select from realtime.messages
      where topic collate "C" between name and name and private = is_private and seq > after_seq and seq <= to_seq and xid + 0 = of_xid
      order by topic collate "C", seq limit 1) sent;
end $$;

-- A transaction's signals in brief: a row with no payload for each table that it changed, up
-- to max_rows of its revocations after a number, and its signals of other kinds after that.
create or replace function realtime._signals_of_transaction(of_xid bigint, after_seq bigint, max_rows integer)
returns table (kind text, topic text, payload text)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set max_parallel_workers_per_gather = 0
as $$
declare
  this_kind text := '';
begin
  -- Each step jumps through the index to the next value.
  loop
    this_kind := (select s.kind from realtime.signals s where xid = of_xid and s.kind > this_kind order by s.kind limit 1);
    exit when this_kind is null;
    if this_kind = 'change' then
      kind := this_kind;
      topic := '';
      loop
        topic := (select s.topic from realtime.signals s
          where xid = of_xid and s.kind = this_kind and s.topic > _signals_of_transaction.topic order by s.topic limit 1);
        exit when topic is null;
        return next;
      end loop;
    else
      return query select s.kind, s.topic, s.payload::text from realtime.signals s
        where xid = of_xid and s.kind = this_kind and seq > after_seq limit case this_kind when 'revoke' then max_rows end;
    end if;
  end loop;
end $$;
