-- Capturing rows for postgres_changes. They go to realtime.signals, under the table's name.

-- The table that the present role may capture rows of, if any: the one that it names in a setting,
-- provided that it owns it or owns its trigger function. Only the first test is current under an
-- old snapshot, and only the second holds after the table has changed hands.
create or replace function realtime._capturing() returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  relation oid := nullif(current_setting('realtime.capturing', true), '');
  identity text := realtime._identity_of(relation);
begin
  if identity like 'pg\_temp%' then
    return null;
  elsif has_table_privilege(relation, 'trigger with grant option') then
    return identity;
  end if;
  return identity from pg_trigger t join pg_proc p on p.oid = t.tgfoid
    where t.tgrelid = relation and t.tgname = 'pgcast_changes_insert' and pg_has_role(p.proowner, 'usage');
end $$;

-- The way in for trigger functions. A rule names the table, so a writer can neither forge the name nor
-- fail because it changed meanwhile; a policy would let a role with BYPASSRLS pass.
-- Only where absent: replacing it would make writers wait.
do $$
begin
  if to_regclass('realtime.capture') is null then
    create view realtime.capture as select null::jsonb as change where false;
    create rule store as on insert to realtime.capture do instead
      insert into realtime.signals (kind, topic, payload) values ('change', (select realtime._capturing()), new.change);
  end if;
end $$;

-- An image without its large values, for a change that is too large to carry.
create or replace function realtime._trimmed_image(image jsonb) returns jsonb
language sql stable strict
return (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(nullif(image, 'null')) where pg_column_size(value) <= 8192);

create or replace function realtime._carried_change(change jsonb) returns jsonb
language sql stable
return case when not realtime._is_too_large(change) then change else change || jsonb_build_object(
  'trimmed', true, 'old', realtime._trimmed_image(change -> 'old'), 'new', realtime._trimmed_image(change -> 'new')) end;

-- A table that is not listed in the publication stays captured only if it was enabled by name.
create or replace function realtime._make_capture(relation regclass, by_name boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  change text := $sql$jsonb_build_object('type', tg_op, 'oid', source::bigint, 'old', old_row, 'new', new_row)$sql$;
  was_captured boolean := exists (
    select from realtime.generated_triggers g where g.relation = _make_capture.relation and kind = 'changes' and problem is null);
begin
  perform realtime._make_triggers(relation, 'changes', jsonb_build_object('by_name', by_name), '{insert,update,delete}', '{}',
    E'\n  change jsonb;\n  ignored text;', $sql$
  ignored := set_config('realtime.capturing', source::text, true) || realtime._wake_once(null);$sql$, format($sql$
  change := %s;
  change := realtime._carried_change(change);
  insert into realtime.capture values (change);$sql$, change), format($sql$
    insert into realtime.capture select realtime._carried_change(change) from (select %s as change from changed offset 0) changes;$sql$, change));
  if not was_captured then
    -- Whoever subscribes to the table already may have missed some of its changes.
    perform set_config('realtime.capturing', relation::oid::text, true), realtime._wake_once(null);
    insert into realtime.capture values ('{"type": "GAP"}');
  end if;
end $$;

-- The tables of the publication supabase_realtime, with the numbers of their listed columns, if any.
-- Where a parent is listed too, it stands for its partitions and children.
create or replace view realtime.published_tables with (security_invoker) as
  with listed as not materialized (
    select r.prrelid as relation, r.prattrs::smallint[] as columns
    from pg_publication p join pg_publication_rel r on r.prpubid = p.oid where p.pubname = 'supabase_realtime'
    union all
    select c.oid, null from pg_publication p, pg_class c
    where p.pubname = 'supabase_realtime' and c.relkind in ('r', 'p') and c.relpersistence = 'p'
      and c.oid >= 16384 and c.relnamespace <> 'realtime'::regnamespace
      and (p.puballtables or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = c.relnamespace)))
  select relation::regclass, columns from listed l
  where not exists (select from pg_inherits i where inhrelid = l.relation and exists (select from listed where relation = i.inhparent));

-- Every table that is captured or should be. problem is NULL where the triggers are as they should be.
create or replace view realtime.captured_tables with (security_invoker) as
  select relation as "table", bool_or(published or by_name) as enabled,
    case
      when bool_or(operations = 3) is not true then 'it has no triggers yet'
      when not bool_or(published or by_name) then 'it has left the publication'
      else max(problem)
    end as problem
  from (
    select relation, true, false, null::integer, null::text from realtime.published_tables
    union all
    select relation, false, options = '{"by_name": true}', cardinality(operations), problem
    from realtime.generated_triggers where kind = 'changes'
  ) known(relation, published, by_name, operations, problem)
  group by relation;

create or replace function realtime.enable_changes("table" regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._require_sending_owner("table");
  perform realtime._make_capture("table", not exists (select from realtime.published_tables where relation = "table"));
end $$;

-- False if the table was not captured.
create or replace function realtime.disable_changes("table" regclass) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._owner_of_own_table("table");
  if exists (select from realtime.published_tables where relation = "table") then
    raise exception '% is in the publication supabase_realtime', "table" using errcode = 'object_not_in_prerequisite_state',
      hint = format('First run: alter publication supabase_realtime drop table %s;', "table");
  end if;
  return realtime._drop_triggers("table", 'changes');
end $$;

-- Unlike to_regclass, this needs no right on the schema.
create or replace function realtime._table_named(schema_name text, table_name text) returns oid
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return c.oid from pg_class c join pg_namespace n on n.oid = relnamespace where nspname = schema_name::name and relname = table_name::name;
end $$;

-- The names of a table's columns by number, with the dropped ones. Adding a column only appends to it.
create or replace function realtime._layout_of(relation oid) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return coalesce(string_agg(to_json(attname)::text || ',', '' order by attnum), '') from pg_attribute where attrelid = relation and attnum > 0;
end $$;

-- The captured tables with these names, where '*' is any.
create or replace function realtime._find_captured(schema_name text, table_name text)
returns table (relation oid, identity text, layout text, enabled boolean, settled boolean)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  named regclass := realtime._table_named(schema_name, table_name);
begin
  if '*' not in (schema_name, table_name) then
    return query
      select c."table"::oid, realtime._identity_of(c."table"), realtime._layout_of(c."table"),
        c.enabled, c.problem is null and not realtime._has_ended_pause(c."table")
      from realtime.captured_tables c where c."table" = named;
  else
    return query
      select c."table"::oid, realtime._identity_of(c."table"), realtime._layout_of(c."table"),
        c.enabled, c.problem is null and not realtime._has_ended_pause(c."table")
      from (select * from realtime.captured_tables offset 0) c, realtime._address_of(c."table") address
      where schema_name in ('*', address[1]) and table_name in ('*', address[2]);
  end if;
end $$;

-- Closes a table's pause, and brings its triggers in line with the publication or says why it cannot. The
-- short lock timeout bounds how long the table's writers wait; on SQLSTATE 55P03, try again later.
create or replace function realtime._reconcile(relation oid) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' set jit = off as $$
declare
  state record;
begin
  perform realtime._lock_triggers(relation);
  perform realtime._close_pause(relation);
  select * into state from realtime.captured_tables where "table" = relation::regclass and problem is not null;
  if not found then
    return;
  elsif not pg_has_role((select relowner from pg_class where oid = relation), 'usage') then
    raise exception 'role % cannot change the triggers of %. As the owner of that table, run: select realtime.%(%);',
      quote_ident(current_user), state."table", case when state.enabled then 'enable_changes' else 'disable_changes' end,
      quote_literal(state."table") using errcode = 'insufficient_privilege';
  elsif not state.enabled then
    perform realtime._drop_triggers(relation, 'changes');
  elsif state.problem = 'its triggers are disabled' then
    raise exception 'the triggers of % are disabled', state."table" using errcode = 'object_not_in_prerequisite_state';
  else
    perform realtime._make_capture(relation, not exists (select from realtime.published_tables p where p.relation = state."table"));
  end if;
end $$;

-- The publication is only a list. It publishes nothing, or a table with no key could not be updated.
do $$
declare
  owner name := current_user;
  verbosity text := current_setting('client_min_messages');
  creator text;
begin
  -- Postgres would warn of wal_level, which does not matter here.
  set local client_min_messages = error;
  -- Where the owner may not create one, whoever installs may.
  foreach creator in array array[owner, 'none'] loop
    exit when exists (select from pg_publication where pubname = 'supabase_realtime');
    begin
      perform set_config('role', creator, true);
      create publication supabase_realtime with (publish = '');
      comment on publication supabase_realtime is 'Made by pgcast: the tables whose changes postgres_changes delivers.';
      execute format('alter publication supabase_realtime owner to %I', owner);
    exception when insufficient_privilege then
      null; -- realtime.enable_changes needs no publication.
    end;
  end loop;
  perform set_config('role', owner, true), set_config('client_min_messages', verbosity, true);
end $$;
