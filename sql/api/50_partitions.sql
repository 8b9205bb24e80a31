-- Daily partitions: adding them, and removing what has expired. realtime.upkeep decides when.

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

-- A table's partitions, with the day of each. The default partition's is NULL.
create or replace function realtime._partitions(parent text) returns table (child regclass, day date)
language sql stable
begin atomic
  select inhrelid::regclass, to_date(substring(relname from '[0-9]{4}_[0-9]{2}_[0-9]{2}$'), 'YYYY_MM_DD')
  from pg_inherits join pg_class c on c.oid = inhrelid where inhparent = to_regclass('realtime.' || parent);
end;

-- The publication, if any, that would send a new partition's rows under that partition's name. Its subscriber
-- has no such table, and would stop, the application's tables with it. Nothing says which slot reads
-- which publication, so any logical slot of this database counts.
create or replace function realtime._publication_of_partitions(parent text) returns name
language sql stable
return (
  select min(pubname::text) from pg_publication p
  where (pubinsert or pubdelete or pubtruncate) and not pubviaroot
    and (puballtables
      or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = to_regnamespace('realtime'))
      or exists (select from pg_publication_rel where prpubid = p.oid and prrelid = to_regclass('realtime.' || parent)))
    and exists (select from pg_replication_slots where plugin = 'pgoutput' and database = current_database()));

-- The partition is made apart and then attached: PARTITION OF would queue every sender behind an open one.
-- Vacuum must not shrink it, since that takes a lock which cancels a pg_dump on a standby.
create or replace function realtime._add_day(parent text, day date) returns void
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' set datestyle = 'ISO' as $$
declare
  child text := parent || to_char(day, '_YYYY_MM_DD');
begin
  execute format('create table realtime.%I (like realtime.%I including constraints including defaults including compression)
    with (vacuum_truncate = false)', child, parent);
  execute format('alter table realtime.%I enable row level security, replica identity full', child);
  execute format('revoke all on realtime.%I from %s', child, (select string_agg(g, ', ') from realtime._default_grantees() g));
  if parent = 'signals' then
    -- For realtime._signals_of_transaction. It is made day by day, since writers would wait while an upgrade made it on the whole table.
    execute format('create index on realtime.%I (xid, kind, topic)', child);
  end if;
  execute format('alter table realtime.%I attach partition realtime.%I for values from (%L) to (%L)', parent, child, day, day + 1);
end $$;

-- The next day to attach, or NULL. It is never today or a day about to start: attaching
-- that would fail the sends that are on their way to the default partition.
create or replace function realtime._missing_day(parent text) returns date
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' as $$
declare
  wanted date;
  taken boolean;
begin
  for ahead in 1..2 loop
    wanted := (clock_timestamp() + interval '10 minutes')::date + ahead;
    continue when wanted in (select day from realtime._partitions(parent) where day is not null);
    execute format('select exists (select from realtime.%I where inserted_at >= $1 and inserted_at < $1 + 1)', parent || '_default')
      into taken using wanted;
    if not taken then
      return wanted;
    end if;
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
    raise exception 'webhooks have yet to get some of its messages' using errcode = 'PC001';
  end if;
end $$;

-- Deletes a batch of expired rows from a default partition. False if it has none.
create or replace function realtime._delete_expired(child regclass, cutoff timestamptz) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  gone record;
begin
  -- seq follows time, so the expired rows are found without scanning the rest.
  execute format($q$
    with removed as (
      delete from %1$s where inserted_at < $1 and ctid = any (array(select ctid from %1$s order by seq limit 10000))
      returning seq, inserted_at, xid)
    select seq, inserted_at, max(xid) over () as xid from removed order by seq desc limit 1$q$, child)
    into gone using cutoff;
  if gone.seq is not null then
    perform realtime._note_expired(gone.seq, gone.inserted_at, gone.xid);
  end if;
  return gone.seq is not null;
end $$;

-- A day is emptied before it is dropped, because an open sender blocks DROP but not TRUNCATE.
create or replace function realtime._empty_day(child regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  gone record;
begin
  execute format('lock table %s', child);
  execute format('select seq, inserted_at, (select max(xid) from %1$s) as xid from %1$s order by seq desc limit 1', child) into gone;
  perform realtime._note_expired(gone.seq, gone.inserted_at, gone.xid);
  execute format('truncate %s', child);
end $$;
