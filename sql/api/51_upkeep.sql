-- Upkeep: the tasks that keep partitions ahead of the clock and enforce retention, one step a transaction.
-- A task that cannot be done now is recorded in realtime.upkeep_waits, and holds up no other.

-- The tasks that are due, in the order to try them. Each locks its "locks" exclusively.
-- Days are dropped last, since that alone needs a moment when no sender is open.
create or replace function realtime._due_upkeep(cutoff timestamptz)
returns table (action text, task text, parent text, child regclass, day date, locks regclass[])
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' as $$
begin
  return query
    select t.action, format(t.task, p.name), p.name, t.child, t.day, t.locks
    from unnest(realtime._daily_tables()) p(name), to_regclass('realtime.' || p.name || '_default') default_partition, lateral (
      with expired as (select e.child, e.day, pg_relation_size(e.child) = 0 as is_empty from realtime._partitions(p.name) e where e.day + 1 <= cutoff)
      select 1, 'add', 'add a day to realtime.%s', null, d, array[default_partition]
      from realtime._missing_day(p.name) d where d is not null and realtime._publication_of_partitions(p.name) is null
      union all
      select 2, 'delete', 'delete expired rows of realtime.%s', default_partition, null, '{}'
      union all
      (select 3, 'empty', 'empty an expired day of realtime.%s', e.child, e.day, array[e.child] from expired e where not is_empty order by e.day limit 1)
      union all
      (select 4, 'drop', 'drop an empty day of realtime.%s', e.child, e.day, array[('realtime.' || p.name)::regclass, default_partition, e.child]
       from expired e where is_empty order by e.day limit 1)
    ) t(place, action, task, child, day, locks)
    order by t.place, p.name;
end $$;

-- Does a task and describes what it did, or gives NULL if there was nothing to do. Raises PC001 if it has to wait.
create or replace function realtime._do_upkeep(action text, parent text, child regclass, day date, cutoff timestamptz, force boolean) returns text
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' as $$
begin
  if action = 'add' then
    -- ATTACH scans the default partition, and holds up the sends that go there.
    if not force and not exists (select from realtime._partitions(parent) p where p.day = current_date)
       and pg_relation_size('realtime.' || parent || '_default') > 64 * 1024 * 1024 then
      raise exception 'it has no partition for today and a large default partition, so adding a day would hold up sends' using errcode = 'PC001';
    end if;
    perform realtime._add_day(parent, day);
    return format('added %s for %s', parent, to_char(day, 'YYYY-MM-DD'));
  elsif action = 'delete' then
    return case when realtime._delete_expired(child, cutoff) then format('deleted expired rows of %s_default', parent) end;
  elsif action = 'empty' then
    perform realtime._empty_day(child);
    return format('emptied %s', child);
  end if;
  execute format('drop table %s', child);
  return format('dropped an empty day of %s', parent);
end $$;

-- Whether a standby may be running a long query, such as pg_dump. It would replay our exclusive lock, wait for
-- that query, and then cancel it. Its feedback gives only its oldest transaction id, so this notes the present id,
-- and waits until every standby has passed one that was noted a moment ago. It waits for six hours at most.
create or replace function realtime._must_wait_for_standby() returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  oldest integer := (select max(age(held)) from (
    select backend_xmin from pg_stat_replication union all select xmin from pg_replication_slots where active) feedback(held));
  note realtime.upkeep_waits;
begin
  if oldest is null then
    return false;
  end if;
  select * into note from realtime.upkeep_waits where task = 'standby';
  -- A standby reports every 10 seconds by default.
  if note.noted_at > clock_timestamp() - interval '25 seconds' then
    return oldest >= age(note.awaited[1]::xid) and note.since > now() - interval '6 hours';
  end if;
  insert into realtime.upkeep_waits (task, reason, awaited, noted_at)
  values ('standby', '', array[pg_current_xact_id()::xid::text], clock_timestamp())
  on conflict (task) do update set awaited = excluded.awaited, noted_at = excluded.noted_at;
  return true;
end $$;

-- Whether a task has waited for ten minutes, or twice as long as at its last warning.
create or replace function realtime._is_overdue(wait realtime.upkeep_waits) returns boolean
language sql stable
return coalesce(now() - wait.since >= greatest(interval '10 minutes', 2 * (wait.warned_at - wait.since)), false);

create or replace function realtime._note_wait(task text, reason text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
declare
  wait realtime.upkeep_waits;
begin
  insert into realtime.upkeep_waits (task, reason) values (_note_wait.task, _note_wait.reason)
  on conflict (task) do update set reason = excluded.reason returning * into wait;
  if realtime._is_overdue(wait) then
    update realtime.upkeep_waits set warned_at = now() where task = wait.task;
    raise warning 'upkeep has been unable to % for % minutes: %', wait.task, round(extract(epoch from now() - wait.since) / 60), wait.reason
      using errcode = '01PC0', hint = 'pgcast doctor says what to do.';
  end if;
end $$;

-- Whether upkeep is this transaction's to do. The lock ends with it, so no node that dies keeps it.
create or replace function realtime._take_upkeep() returns boolean
language sql return pg_try_advisory_xact_lock(1885823859, 2);

-- Does the first task that can be done, and describes it in "step". Otherwise waits_for is 'lock' or 'standby' if a task met one.
-- A sender waits for a task as long as the task waits for its locks: 30 ms, or half a second for one that is overdue.
create or replace function realtime._upkeep_step(force boolean, out mine boolean, out step text, out waits_for text)
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '30ms' as $$
declare
  cutoff constant timestamptz := now() - (select retention from realtime.settings);
  due record;
  waiting text[] := '{}';
  reason text;
begin
  mine := realtime._take_upkeep();
  if not mine then
    return;
  end if;
  for due in select * from realtime._due_upkeep(cutoff) loop
    if due.locks <> '{}' and not force and realtime._must_wait_for_standby() then
      reason := 'a standby holds an old snapshot';
      waits_for := 'standby';
    else
      begin
        if force or exists (select from realtime.upkeep_waits w where task = due.task and realtime._is_overdue(w)) then
          perform realtime._lock_all(due.locks, attempts => 1);
        end if;
        step := realtime._do_upkeep(due.action, due.parent, due.child, due.day, cutoff, force);
        continue when step is null;
        return;
      exception
        when lock_not_available then
          reason := 'other transactions hold locks on it';
          waits_for := coalesce(waits_for, 'lock');
        when sqlstate 'PC001' then reason := sqlerrm;
      end;
    end if;
    perform realtime._note_wait(due.task, reason);
    waiting := waiting || due.task;
  end loop;
  delete from realtime.upkeep_waits
  where task <> all (waiting) and task <> 'retire' and (task <> 'standby' or waits_for is distinct from 'standby');
  step := coalesce(realtime._drop_retired(), realtime._tend_erasures(cutoff));
exception when lock_not_available then
  waits_for := 'lock'; -- Even looking at the partitions met one.
end $$;

-- Does one step and describes it, or returns NULL when there is none. On SQLSTATE 55P03, try again later.
create or replace function realtime.upkeep(force boolean default false) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  result record := realtime._upkeep_step(force);
begin
  if result.step is null and result.waits_for = 'lock' then
    raise exception 'upkeep gave way to other transactions'' locks' using errcode = 'lock_not_available',
      hint = 'Try again. With force => true it waits for up to half a second, and so may senders.';
  end if;
  return coalesce(result.step, case result.waits_for when 'standby' then 'waiting for a standby''s queries to end' end);
end $$;
