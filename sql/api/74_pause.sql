-- Pausing what is sent. None of this locks an application's table.

-- With NULL, pauses all sending.
create or replace function realtime.pause("table" regclass default null) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- The lock keeps _clear_pause_flag away until this transaction has ended.
  perform pg_advisory_xact_lock_shared(1885823861, 0), setval('realtime.pause_in_use', 1);
  if "table" is null then
    update realtime.settings set paused = true;
  elsif not exists (select from realtime.generated_triggers where relation = "table") then
    raise exception '% has no trigger that pgcast made', "table" using errcode = 'undefined_object',
      hint = 'For a partition, pause its parent. realtime.pause() stops the sends of your own triggers too.';
  else
    insert into realtime.paused_tables values ("table") on conflict do nothing;
  end if;
end $$;

-- Spares triggers their look for a pause once there is none.
create or replace function realtime._clear_pause_flag() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if pg_sequence_last_value('realtime.pause_in_use') = 1 and current_setting('transaction_isolation') = 'read committed' then
    if pg_try_advisory_xact_lock(1885823861, 0) then
      perform setval('realtime.pause_in_use', 0) from realtime.settings where not paused and not exists (select from realtime.paused_tables);
    end if;
  end if;
end $$;

-- With NULL, ends the pause of all sending; tables that were paused by name stay so.
create or replace function realtime.unpause("table" regclass default null) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  -- No other transaction has seen a pause that this one began.
  was_own boolean;
begin
  if "table" is null then
    update realtime.settings set paused = false where paused;
  else
    delete from realtime.paused_tables where relation = "table" returning xmin = pg_current_xact_id()::xid into was_own;
  end if;
  if found then
    perform realtime._signal_reload(realtime._identity_of(relation), d) from realtime.watch_definitions d
    where relation = coalesce("table", relation) and realtime._identity_of(relation) is not null;
    insert into realtime.ended_pauses
    select distinct relation from realtime.watch_definitions where relation = coalesce("table", relation) and was_own is not true;
  end if;
end $$;

-- Whether a table's last pause has ended, and has yet to be closed.
create or replace function realtime._has_ended_pause("table" regclass) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return exists (select from realtime.ended_pauses where relation = "table")
    and not exists (select from realtime.paused_tables where relation = "table") and not (select paused from realtime.settings);
end $$;

-- A write from a pause can commit after its end. So once no such write is open, subscribers
-- are told again. Nobody waits: while one is open, this is left for the next call.
create or replace function realtime._close_pause("table" regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if realtime._has_ended_pause("table") and pg_try_advisory_xact_lock(1885823861, "table"::oid::integer) then
    delete from realtime.ended_pauses where relation = "table";
    perform realtime._signal_reload(state ->> 'identity', d) from realtime.watch_definitions d where relation = "table";
  end if;
end $$;
