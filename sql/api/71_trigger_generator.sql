-- The one generator behind watch and postgres_changes. It makes a function in the table's schema
-- that belongs to the table's owner, so that the table's casts and conditions never run with
-- other rights. The function looks values up by the names that columns have now, so no ALTER TABLE
-- can break it.
--
-- The catalog is the only record: triggers are named pgcast_<kind>_<operation>, and the function's
-- first line is "-- pgcast " and its options.

-- A table and the children that need triggers of their own. Partitions get theirs from Postgres.
create or replace function realtime._trigger_targets(relation oid) returns setof oid
language sql stable
begin atomic
  with recursive family(member) as (
    select relation
    union
    select inhrelid from family join pg_inherits on inhparent = member
    where not (select relispartition from pg_class where oid = inhrelid))
  select member from family;
end;

-- Statement triggers miss writes that enter through a relative of the table.
create or replace function realtime._needs_row_triggers(relation oid) returns boolean
language sql stable
return exists (select from pg_class where oid = relation and relkind = 'p')
  or exists (select from pg_inherits where inhrelid = relation) or exists (select from pg_inherits where inhparent = relation);

create or replace view realtime.generated_triggers with (security_invoker) as
  select t.tgrelid::regclass as relation, split_part(t.tgname, '_', 2) as kind, t.tgfoid as function, p.proowner as runs_as,
    substr(split_part(p.prosrc, E'\n', 1), length('-- pgcast ') + 1) as options,
    array_agg(split_part(t.tgname, '_', 3)) as operations,
    case
      when bool_or(t.tgenabled not in ('O', 'A')) then 'its triggers are disabled'
      when not realtime._needs_row_triggers(t.tgrelid) then null
      when bool_or(t.tgtype & 1 = 0) then 'it has gained a parent or a child'
      when exists (
        select from realtime._trigger_targets(t.tgrelid) target
        where not exists (select from pg_trigger where tgrelid = target and tgfoid = t.tgfoid)) then 'it has gained a child'
    end as problem
  from pg_trigger t join pg_proc p on p.oid = t.tgfoid
  where t.tgname ~ '^pgcast_(watch|changes)_(insert|update|delete)$' and t.tgparentid = 0 and p.prosrc like '-- pgcast %'
    and realtime._trigger_source(t.tgrelid, t.tgname) = t.tgrelid
  group by t.tgrelid, 2, t.tgfoid, p.proowner, 5;

-- Refuses what is no table, or not the caller's, and returns the owner.
create or replace function realtime._owner_of_own_table(relation regclass) returns name
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  class pg_class;
begin
  select * into class from pg_class where oid = relation;
  if not found then
    raise exception 'the table is NULL, or does not exist' using errcode = 'undefined_table';
  elsif class.relkind not in ('r', 'p') or class.relpersistence = 't' or class.relnamespace = 'realtime'::regnamespace then
    raise exception '% is not a table that can be watched', relation using errcode = 'wrong_object_type',
      hint = 'Views, foreign and temporary tables, and those of schema realtime cannot be. For a view, watch the tables under it.';
  elsif not pg_has_role(class.relowner, 'usage') then
    raise exception 'must be owner of table %', relation using errcode = 'insufficient_privilege';
  end if;
  return pg_get_userbyid(class.relowner);
end $$;

-- Drops the triggers of a kind, except those for some operations, and then the caller's generated
-- functions that no trigger uses: DROP TABLE leaves them behind.
create or replace function realtime._drop_triggers(relation regclass, kind text, kept text[] default '{}') returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  statement text;
  dropped boolean;
begin
  for statement in
    select format('drop trigger %I on %s', tgname, tgrelid::regclass) from pg_trigger
    where tgrelid in (select realtime._trigger_targets(relation)) and tgparentid = 0
      and tgname ~ format('^pgcast_%s_(insert|update|delete)$', kind) and split_part(tgname, '_', 3) <> all (kept)
  loop
    execute statement;
  end loop;
  dropped := found;
  for statement in
    select format('drop function if exists %s', p.oid::regprocedure) from pg_proc p
    where proname like 'pgcast\_%' and prosrc like '-- pgcast %'
      and pg_has_role(proowner, 'usage') and has_schema_privilege(pronamespace, 'usage')
      and not exists (select from pg_depend where refclassid = 'pg_proc'::regclass and refobjid = p.oid)
  loop
    execute statement;
  end loop;
  return dropped;
end $$;

-- The rows that a statement changed, in order, as place, old_row and new_row.
create or replace function realtime._changed_rows(operation text) returns text
language sql immutable
return case operation
  -- COALESCE keeps r.* whole, and unlike a bare r it cannot be taken for a column.
  when 'insert' then 'select row_number() over () as place, null::text as old_row, coalesce(r.*) as new_row from pgcast_new r'
  when 'delete' then 'select row_number() over () as place, coalesce(r.*) as old_row, null::text as new_row from pgcast_old r'
  -- The transition tables are in step. A FULL join cannot be a nested loop, as a plan that was
  -- cached for a few rows would be. With hash joins off it is a merge, which keeps the order.
  else 'select n.place, old_row, new_row
    from (select row_number() over () as place, coalesce(r.*) as old_row from pgcast_old r) o
    full join (select row_number() over () as place, coalesce(r.*) as new_row from pgcast_new r) n on n.place = o.place'
end;

-- The part of a trigger function that finds the first changed row, and sets old_row, new_row, "many"
-- and "paused". It is one query, since starting one costs more than sending a row does.
create or replace function realtime._first_row_step(by_row boolean) returns text
language sql immutable
return format(case when by_row then $step$
  select to_jsonb(old), to_jsonb(new), %s into old_row, new_row, paused;$step$ else $step$
  if tg_op = 'UPDATE' then
    select (select to_jsonb(o.*) from pgcast_old o limit 1), to_jsonb(r.*), exists (select from pgcast_new offset 1), %1$s
    into old_row, new_row, many, paused from pgcast_new r;
  elsif tg_op = 'INSERT' then
    select to_jsonb(r.*), exists (select from pgcast_new offset 1), %1$s into new_row, many, paused from pgcast_new r;
  else
    select to_jsonb(r.*), exists (select from pgcast_old offset 1), %1$s into old_row, many, paused from pgcast_old r;
  end if;$step$ end,
  -- The label keeps a column of the table from standing in for the variable.
  'exists (select from realtime.paused_tables p where p.relation::oid = pgcast.source)');

-- Lets one transaction at a time change a table's generated triggers. Writers do not wait for it.
create or replace function realtime._lock_triggers(relation oid) returns void
language sql return pg_advisory_xact_lock(1885823860, relation::integer);

-- Makes or replaces a table's triggers of one kind. The function runs prologue, and then either one_row,
-- which reads old_row and new_row, or the statement many_rows, which reads "changed". All may use source, the
-- table's oid, its address, and names, which is what the followed columns are called now.
--
-- Triggers that are right already are left alone, so a repeated call takes no lock that holds up writers.
create or replace function realtime._make_triggers(relation regclass, kind text, options jsonb, operations text[], followed text[],
  declarations text, prologue text, one_row text, many_rows text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  owner name := realtime._owner_of_own_table(relation);
  by_row boolean := realtime._needs_row_triggers(relation);
  source oid := realtime._trigger_source(relation, tgname) from pg_trigger
    where tgrelid = relation and tgname ~ format('^pgcast_%s_', kind) limit 1;
  numbers integer[] := array(select attnum from pg_attribute where attrelid = relation and attname = any (followed) order by attnum);
  function text;
  step text;
begin
  perform realtime._lock_triggers(relation);
  if source <> relation then
    raise exception '% is covered by the triggers of its parent, %', relation, source::regclass using errcode = 'duplicate_object';
  end if;
  select g.function::regprocedure into function from realtime.generated_triggers g
  where g.relation = _make_triggers.relation and g.kind = _make_triggers.kind and pg_get_userbyid(g.runs_as) = owner;
  function := coalesce(function,
    format('%I.pgcast_%s_%s()', (realtime._address_of(relation))[1], kind, left(replace(gen_random_uuid()::text, '-', ''), 12)));

  -- The last settings keep images and topics the same whatever the writer's session has set.
  execute format($create$create or replace function %s returns trigger language plpgsql security definer
    set search_path = pg_catalog, pg_temp set jit = off set enable_hashjoin = off set enable_mergejoin = on set plan_cache_mode = force_generic_plan
    set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 set bytea_output = 'hex'
    as %L$create$, function, format($body$-- pgcast %1$s
#variable_conflict use_column
<<pgcast>>
declare
  source oid := %2$L;
  address text[] := %3$L;
  names text[] := %4$L;
  unaltered boolean := %5$srealtime._is_unaltered(%2$L, %3$L, %6$L, %7$L, %4$L);
  old_row jsonb;
  new_row jsonb;
  many boolean;
  paused boolean;%8$s
begin
  if not unaltered then
    source := %9$s;
    address := realtime._address_of(source);
    names := realtime._follow_columns(source, realtime._oid_in_cluster(%2$L, %15$L), %7$L, names);
    if not realtime._trusts_owner(source, %10$L) or (tg_relid <> source and not realtime._trusts_owner(tg_relid, false)) then
      return null;
    end if;
  end if;
  if pg_sequence_last_value('realtime.ring_always') = 2 then
    if realtime._stays_paused(source) then
      return null; -- All sending is paused.
    end if;
  end if;%11$s
  if not found or paused then
    if not found or realtime._stays_paused(source) then
      return null;
    end if;
  end if;%12$s
  if many then%13$s
    return null;
  end if;%14$s
  return null;
end$body$,
    options, relation::oid, realtime._address_of(relation), followed,
    -- A partition loses the triggers when it leaves its parent, but a child keeps them.
    case when (select relkind from pg_class where oid = relation) <> 'p' then format('tg_relid = %L and ', relation::oid) end,
    owner, numbers, declarations,
    case when by_row then 'realtime._trigger_source(tg_relid, tg_name)' else 'tg_relid' end,
    options ->> 'condition' is not null, realtime._first_row_step(by_row), prologue,
    (select string_agg(format(E'\n    if tg_op = %L then\n    with changed as (%s)%s\n    end if;',
       upper(operation), realtime._changed_rows(operation), many_rows), '')
     from unnest(operations) operation where not by_row),
    one_row, (pg_control_system()).system_identifier));
  execute format('alter function %s owner to %I', function, owner);
  -- Whoever may execute it could put it on a table of their own.
  execute format('revoke all on function %s from %s', function, (
    select concat_ws(', ', 'public', string_agg(a.grantee::regrole::text, ', ')) from pg_proc p, aclexplode(p.proacl) a
    where p.oid = function::regprocedure and a.grantee not in (0, p.proowner)));

  for step in
    select format('create or replace trigger %I after %s on %s %s execute function %s', name, operation, target::regclass,
      case when by_row then 'for each row' else concat('referencing',
        case when operation <> 'insert' then ' old table pgcast_old' end,
        case when operation <> 'delete' then ' new table pgcast_new' end, ' for each statement') end, function)
    from realtime._trigger_targets(relation) target, unnest(operations) operation, format('pgcast_%s_%s', kind, operation) name
    where not exists (
      select from pg_trigger where tgrelid = target and tgname = name and tgfoid = function::regprocedure and (tgtype & 1 = 1) = by_row)
  loop
    execute step;
  end loop;
  perform realtime._drop_triggers(relation, kind, operations);
end $$;
