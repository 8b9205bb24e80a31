-- Daily partitions and retention.

create or replace function realtime._daily_tables() returns text[]
language sql immutable return array['messages', 'signals'];

-- Roles that ALTER DEFAULT PRIVILEGES gives rights on whatever the owner makes in this schema.
create or replace function realtime._default_grantees() returns setof text
language sql stable
begin atomic
  select 'public'
  union
  select a.grantee::regrole::text from pg_default_acl d, aclexplode(d.defaclacl) a, pg_namespace n
  where n.nspname = 'realtime' and d.defaclrole = n.nspowner and d.defaclnamespace in (0, n.oid)
    and a.grantee not in (0, n.nspowner);
end;

-- Made apart and then attached: PARTITION OF would queue every sender behind an open one.
create or replace function realtime._add_day(parent text, day date) returns void
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' set datestyle = 'ISO' as $$
declare
  child text := parent || to_char(day, '_YYYY_MM_DD');
begin
  execute format('create table realtime.%I (like realtime.%I including constraints including defaults including compression)', child, parent);
  execute format('alter table realtime.%I enable row level security, replica identity full', child);
  execute format('revoke all on realtime.%I from %s', child, (select string_agg(g, ', ') from realtime._default_grantees() g));
  execute format('alter table realtime.%I attach partition realtime.%I for values from (%L) to (%L)', parent, child, day, day + 1);
end $$;

-- Attaches one missing day to come. Never today, or a day about to start: that fails
-- the sends that are being routed to the default partition.
create or replace function realtime._add_next_day(parent text, force boolean) returns text
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' as $$
declare
  day date;
  taken boolean;
begin
  for ahead in 1..2 loop
    day := (clock_timestamp() + interval '10 minutes')::date + ahead;
    continue when to_regclass('realtime.' || parent || to_char(day, '_YYYY_MM_DD')) is not null;
    -- ATTACH scans the default partition and holds up the sends that go there.
    if not force and to_regclass('realtime.' || parent || to_char(now(), '_YYYY_MM_DD')) is null
       and pg_relation_size('realtime.' || parent || '_default') > 64 * 1024 * 1024 then
      raise warning 'realtime.% has no partition for today and a large default partition, so adding days would hold up sends', parent
        using errcode = '01PC0', hint = 'At a quiet moment, run this until it returns NULL: select realtime.upkeep(force => true);';
      return null;
    end if;
    execute format('select exists (select from realtime.%I where inserted_at >= $1 and inserted_at < $1 + 1)', parent || '_default')
      into taken using day;
    continue when taken;
    perform realtime._add_day(parent, day);
    return format('added %s for %s', parent, to_char(day, 'YYYY-MM-DD'));
  end loop;
  return null;
end $$;

-- Tells cursors what is gone. An xid from the future belongs to a cluster that the data was restored from.
-- Raises PC001, to undo the removal, if webhooks have yet to get some of it.
create or replace function realtime._note_expired(newest_seq bigint, newest_at timestamptz, highest_xid bigint) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  update realtime.expired set
    removals = removals + 1,
    seq = greatest(seq, newest_seq),
    inserted_at = case when newest_seq > seq then newest_at else inserted_at end,
    xid = (select coalesce(max(x), 0) from unnest(array[xid, highest_xid]) x where x < pg_current_xact_id()::text::bigint);
  if realtime._webhooks_would_lose() then
    raise sqlstate 'PC001';
  end if;
end $$;

-- Removes some of what has expired: rows of the default partition, or else the oldest day.
create or replace function realtime._remove_expired(parent text, cutoff timestamptz) returns text
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' as $$
declare
  child regclass;
  gone record;
begin
  -- seq follows time, so the expired rows are found without scanning the rest.
  execute format($q$
    with removed as (
      delete from realtime.%1$I
      where inserted_at < $1 and ctid = any (array(select ctid from realtime.%1$I order by seq limit 10000))
      returning seq, inserted_at, xid)
    select seq, inserted_at, max(xid) over () as xid from removed order by seq desc limit 1$q$, parent || '_default')
    into gone using cutoff;
  if gone.seq is not null then
    perform realtime._note_expired(gone.seq, gone.inserted_at, gone.xid);
    return format('deleted expired rows of %s_default', parent);
  end if;

  -- Days with rows first: an open sender blocks DROP, but not TRUNCATE.
  select inhrelid into child from pg_inherits
  where inhparent = ('realtime.' || parent)::regclass
    and to_date(substring(inhrelid::regclass::text from '\d{4}_\d\d_\d\d$'), 'YYYY_MM_DD') + 1 <= cutoff
  order by pg_relation_size(inhrelid) = 0, inhrelid::regclass::text limit 1;
  if child is null then
    return null;
  elsif pg_relation_size(child) = 0 then
    execute format('drop table %s', child);
    return format('dropped an empty day of %s', parent);
  end if;
  execute format('lock table %s', child);
  execute format('select seq, inserted_at, (select max(xid) from %1$s) as xid from %1$s order by seq desc limit 1', child) into gone;
  perform realtime._note_expired(gone.seq, gone.inserted_at, gone.xid);
  execute format('truncate %s', child);
  return format('emptied %s', child);
exception when sqlstate 'PC001' then
  return null;
end $$;

-- Whether upkeep is this transaction's to do. The lock ends with it, so no node that dies keeps it.
create or replace function realtime._take_upkeep() returns boolean
language sql return pg_try_advisory_xact_lock(1885823859, 2);

-- Does one step and names it, or returns NULL when there is none. One step a transaction and
-- a short lock timeout bound how long a sender can wait; on SQLSTATE 55P03, try again later.
create or replace function realtime.upkeep(force boolean default false) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '30ms' as $$
declare
  parent text;
  step text;
begin
  if not realtime._take_upkeep() then
    return null;
  end if;
  foreach parent in array realtime._daily_tables() loop
    step := coalesce(step, realtime._add_next_day(parent, force));
  end loop;
  foreach parent in array realtime._daily_tables() loop
    step := coalesce(step, realtime._remove_expired(parent, now() - (select retention from realtime.settings)));
  end loop;
  return step;
end $$;
