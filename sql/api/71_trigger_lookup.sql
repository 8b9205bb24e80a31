-- The first step of a trigger function: finding out which table it fires for, and how that table looks now.

-- The table that has a definition's name, or else its record. NULL also where the snapshot is too old to show it
-- as it is. This and _describe_watch are volatile, so that they get a new snapshot where there is one.
create or replace function realtime._current_table(definition jsonb) returns oid
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  return c.oid from pg_class c
  where c.oid = coalesce(realtime._table_named(definition -> 'address' ->> 0, definition -> 'address' ->> 1),
      (select min(relation::oid) from realtime.watch_definitions d where d.definition = _current_table.definition and runs_as = current_user))
    and realtime._is_latest(c.xmax) and not exists (select from pg_attribute a where attrelid = c.oid and not realtime._is_latest(a.xmax));
end $$;

-- The watched table that a trigger stands for, given the table or partition that it fired on. It is NULL if somebody
-- has attached the function elsewhere. A renamed table is known by its record, or else by being the function's only table.
create or replace function realtime._watched_table(fired_on oid, definition jsonb, role name) returns oid
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
begin
  return (
    with recursive lineage(id) as (
      select fired_on union select relid from pg_partition_ancestors(fired_on) union select inhparent from lineage join pg_inherits on inhrelid = id)
    select id from lineage
    where to_jsonb(realtime._address_of(id)) = definition -> 'address'
      or exists (select from realtime.watch_definitions d where d.relation = id and d.definition = _watched_table.definition and runs_as = role)
      or realtime._has_trusted_owner(id, role) and exists (
        select from realtime.generated_triggers where options = definition::text and pg_get_userbyid(runs_as) = role
        group by function having array_agg(relation::oid) = array[id])
    limit 1);
end $$;

-- Whether this session applies changes from a publisher that sends its messages too. Such changes are not reported again.
create or replace function realtime._is_mirror() returns boolean
language sql stable
return current_setting('session_replication_role') = 'replica'
  and exists (select from pg_subscription_rel join pg_class c on c.oid = srrelid where relnamespace = 'realtime'::regnamespace);

-- The "watch" that the other steps take: the definition, its table, and the careful SQL that reads a row from $1.
-- Only a planned watch has a version, so the rows of one that is looked up each time take the slow path.
-- family changes whenever a partition comes or goes.
create or replace function realtime._describe_watch(relation oid, definition jsonb, planned boolean) returns jsonb
language plpgsql strict set search_path = pg_catalog, pg_temp as $$
begin
  return to_jsonb(realtime._row_sql(relation, definition, '($1)', true)) || jsonb_build_object(
    'definition', definition, 'relation', relation::bigint, 'address', realtime._address_of(relation), 'name', realtime._identity_of(relation),
    'version', case when planned then (realtime._row_sql(relation, definition, 'new', false)).version end)
    || (select case when planned and count(*) > 0 then jsonb_build_object('family', hashtextextended(string_agg(concat(inhrelid, ' ', i.xmin), ' ' order by inhrelid), 0)::text)
        else '{}' end from unnest(realtime._family(relation)) member join pg_inherits i on inhrelid = member)
    || case when realtime._is_mirror() then '{"version": null, "operations": []}'::jsonb else '{}' end;
end $$;

-- These two are declared immutable so that Postgres calls them as it plans a trigger function, and not for each row.
create or replace function realtime._planned_family(definition jsonb) returns oid[]
language plpgsql immutable as $$ begin return realtime._family(realtime._current_table(definition)); end $$;

create or replace function realtime._planned_watch(definition jsonb) returns jsonb
language plpgsql immutable as $$ begin return realtime._describe_watch(realtime._current_table(definition), definition, true); end $$;

-- The first test puts the table's oid into the plan as a constant. Postgres throws such a plan
-- away whenever the table is altered, and every plan when session_replication_role changes.
create or replace function realtime._watch_for(fired_on oid, definition jsonb) returns jsonb
language sql
return coalesce(
  case when fired_on = (realtime._planned_family(definition))[1] or fired_on = any (realtime._planned_family(definition))
    then realtime._planned_watch(definition) end,
  realtime._describe_watch(realtime._watched_table(fired_on, definition, current_user), definition, false));

-- Whether a write during a pause may go unsent. If so, its transaction holds the advisory lock until it ends, which
-- _close_pause looks for. The lock comes before the second look at the pause, so one of the two always sees the other.
create or replace function realtime._stays_paused(watch jsonb) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  source constant oid := watch ->> 'relation';
begin
  for look in 1..2 loop
    if pg_sequence_last_value('realtime.ring_always') is distinct from 2 and not exists (
      select from realtime.paused_tables where relation = source and realtime._is_latest(xmax))
      or not pg_try_advisory_xact_lock_shared(1885823861, source::integer) then
      return false;
    end if;
  end loop;
  return true;
end $$;
