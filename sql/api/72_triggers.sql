-- Finding, making and removing the triggers of a watch.

-- Each watch that the catalog shows, under its topmost table. Anybody can make triggers that look like these, so options is
-- not to be trusted. Those that an earlier version made, named pgcast_<kind>_<operation>, are outdated.
-- origin_only triggers do not fire for replicated writes, as after ALTER TABLE ... ENABLE TRIGGER.
create or replace view realtime.generated_triggers with (security_invoker) as
  select t.tgrelid::regclass as relation, m[1] as kind, t.tgfoid as function, p.proowner as runs_as,
    substr(split_part(p.prosrc, E'\n', 1), length('-- pgcast ') + 1) as options,
    array(select operation collate "C" from (values ('delete', 8), ('insert', 4), ('update', 16)) o(operation, flag) where flag & types <> 0) as operations,
    (select nullif(concat_ws('; ', case when bool_or(tgenabled not in ('O', 'A')) then 'its triggers are disabled' end,
        case when bool_or(tgenabled is null) then 'it has gained a child' end), '')
     from unnest(realtime._family(t.tgrelid)) member left join pg_trigger on tgrelid = member and tgfoid = t.tgfoid) as problem,
    coalesce(m[2], 'default') as name, m[2] is null as outdated,
    exists (select from pg_trigger where tgrelid = any (realtime._family(t.tgrelid)) and tgfoid = t.tgfoid and tgtype & 1 = 1 and tgenabled = 'O') as origin_only
  from (select tgrelid, tgfoid, regexp_match(tgname, '^~?pgcast_(watch|changes)(?::(.+)|_(?:insert|update|delete))$'), bit_or(tgtype)
        from pg_trigger where tgparentid = 0 and strpos(tgname, 'pgcast_') > 0 group by 1, 2, 3) t(tgrelid, tgfoid, m, types)
    join pg_proc p on p.oid = t.tgfoid
  where m is not null and p.prosrc like '-- pgcast %'
    and not exists (select from pg_inherits join pg_trigger on tgrelid = inhparent where inhrelid = t.tgrelid and tgfoid = t.tgfoid);

-- Refuses what is no table, or not the caller's, and returns the owner. It also lets one transaction
-- at a time change the table's triggers; writers do not wait for that.
create or replace function realtime._claim_table(relation regclass) returns name
language plpgsql set search_path = pg_catalog, pg_temp as $$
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
  perform pg_advisory_xact_lock(1885823860, relation::oid::integer);
  return pg_get_userbyid(class.relowner);
end $$;

-- Drops a function's triggers from a table, and then the caller's generated functions that watch nothing: DROP TABLE leaves them behind.
create or replace function realtime._drop_triggers(relation regclass, function oid) returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
  statement text;
begin
  for statement in
    select format('drop trigger %I on %s', tgname, tgrelid::regclass) from pg_trigger
    where tgrelid = any (realtime._family(relation)) and tgfoid = function and tgparentid = 0
  loop
    execute statement;
  end loop;
  for statement in
    select format('drop function if exists %s cascade', p.oid::regprocedure) from pg_proc p
    where proname ~ '^pgcast_(watch|changes)_' and prosrc like '-- pgcast %' and prorettype = 'trigger'::regtype
      and pg_has_role(proowner, 'usage') and has_schema_privilege(pronamespace, 'usage')
      and p.oid not in (select tgfoid from pg_trigger where tgname !~ '^~pgcast_truncate_')
  loop
    execute statement;
  end loop;
end $$;

-- Makes or replaces a watch.
create or replace function realtime._make_triggers(relation regclass, definition jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
declare
  owner constant name := realtime._claim_table(relation);
  address constant text[] := realtime._address_of(relation);
  kind constant text := definition ->> 'kind';
  suffix constant text := kind || ':' || (definition ->> 'name');
  present realtime.generated_triggers;
  function text;
begin
  select g.* into present from realtime.generated_triggers g
  where g.kind || ':' || g.name = suffix and _make_triggers.relation = any (realtime._family(g.relation));
  if present.relation <> relation then
    raise exception '% is covered by the triggers of its parent, %', relation, present.relation using errcode = 'duplicate_object';
  elsif present.outdated or pg_get_userbyid(present.runs_as) is distinct from owner or exists (
    -- A table that has moved takes its function along, so that its former schema can be dropped.
    select from pg_proc p, pg_class c where (p.oid, c.oid) = (present.function, relation) and pronamespace <> relnamespace
      and has_schema_privilege(relowner, relnamespace, 'create')) then
    perform realtime._drop_triggers(relation, present.function);
    -- The name is taken if the table that had this table's name keeps its watch.
    select candidate into function from generate_series(0, 999) attempt,
      format('%I.%I()', address[1], format('pgcast_%s_%s_%s', kind, to_hex(hashtext(address[2] || suffix || attempt)), address[2])::name) candidate
    where to_regprocedure(candidate) is null limit 1;
  else
    function := present.function::regprocedure;
  end if;
  definition := definition || jsonb_build_object('address', address);
  if exists (select from realtime._followed_columns(relation, definition) where name is distinct from written) then
    perform realtime._forget_watch(relation, null, kind, definition ->> 'name'); -- The names mean today's columns from now on.
  end if;
  perform realtime._write_triggers(relation, definition, function, owner);
end $$;

-- False if there was no such watch.
create or replace function realtime._remove_watch(relation regclass, kind text, name text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  function oid;
begin
  perform realtime._claim_table(relation);
  select g.function into function from realtime.generated_triggers g
  where (g.relation, g.kind, g.name) = (_remove_watch.relation, _remove_watch.kind, _remove_watch.name);
  perform realtime._drop_triggers(relation, function);
  return realtime._forget_watch(relation, realtime._identity_of(relation), kind, name) or function is not null;
end $$;
