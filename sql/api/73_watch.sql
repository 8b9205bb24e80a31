-- realtime.watch: a broadcast for each changed row of a table. This file checks its arguments and turns them into a definition.

-- A column's name, given as it is or else as SQL would read it.
create or replace function realtime._column_named(relation regclass, given text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  names text[] := array(select attname from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped order by attnum);
  name text;
begin
  foreach name in array array[given, btrim(given), lower(btrim(given)), replace(substring(btrim(given) from '^"(.*)"$'), '""', '"')] loop
    if exists (select from pg_attribute where attrelid = relation and attname = name and attgenerated = 'v') then
      raise exception 'column "%" is virtual, and triggers do not see its value', name
        using errcode = 'feature_not_supported', hint = 'Make it GENERATED ALWAYS AS (...) STORED.';
    elsif name = any (names) then
      return name;
    end if;
  end loop;
  raise exception 'table % has no column "%"', relation, given
    using errcode = 'undefined_column', hint = format('Its columns are %s.', array_to_string(names, ', '));
end $$;

-- Splits a topic template into its fields, and the text before, between and after them.
create or replace function realtime._split_template(template text, out literals text[], out fields text[])
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  piece text;
begin
  if template = '' or octet_length(template) > realtime._max_name_bytes() then
    raise exception 'the topic must have 1 to % bytes', realtime._max_name_bytes() using errcode = 'invalid_parameter_value';
  end if;
  select '{""}', '{}' into literals, fields;
  for piece in select m[1] from regexp_matches(template, '[{][{]|[}][}]|[{][^{}]+[}]|[^{}]+|.', 'g') m loop
    if piece in ('{', '}') then
      raise exception 'the topic "%" has a stray %', template, piece
        using errcode = 'invalid_parameter_value', hint = 'Write a column as {name}, and a brace as {{ or }}.';
    elsif piece like '{%}' then
      select literals || ''::text, fields || substr(piece, 2, length(piece) - 2) into literals, fields;
    else
      literals[cardinality(literals)] := literals[cardinality(literals)] || case when piece in ('{{', '}}') then left(piece, 1) else piece end;
    end if;
  end loop;
end $$;

-- Whether a role can send to some topic at least. Its policies still check each message.
create or replace function realtime._can_send(role name) returns boolean
language sql stable
return exists (select from pg_roles where rolname = role and rolbypassrls)
  or pg_has_role(role, (select relowner from pg_class where oid = 'realtime.messages'::regclass), 'usage')
  or exists (
    select from pg_policy p, unnest(p.polroles) grantee
    where p.polrelid = 'realtime.messages'::regclass and p.polpermissive and p.polcmd in ('a', '*') and p.polname !~ '^[_~]pgcast_'
      and (grantee = 0 or pg_has_role(role, grantee, 'usage')));

create or replace function realtime._require_sending_owner(relation regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  owner name := realtime._claim_table(relation);
begin
  if not realtime._can_send(owner) then
    raise exception 'role %, which owns %, may not send', quote_ident(owner), relation using errcode = 'insufficient_privilege',
      hint = format('As the owner of schema realtime, run: select realtime.allow_send(%L);', owner);
  end if;
end $$;

-- Whether a function may look up names on its caller's search path. A SQL-standard body can only through what it uses.
create or replace function realtime._needs_callers_path(function oid) returns boolean
language sql stable
return exists (
  select from pg_proc p join pg_language l on l.oid = prolang
  where p.oid = function and lanname not in ('c', 'internal')
    and not exists (select from unnest(proconfig) setting where starts_with(setting, 'search_path='))
    and (prosqlbody is null or exists (
      select from pg_depend where (classid, objid) = (p.tableoid, p.oid) and refclassid <> 'pg_namespace'::regclass)));

-- Has Postgres parse a condition and print it with qualified names. Built-in functions are printed without their schema, and an
-- overload anywhere on the search path could take the place of one. So the caller's path is kept only beside a user's function
-- that needs it, or beside a user's operator too, which IS DISTINCT FROM cannot qualify. path is NULL if no user's function is called.
-- tested has the type of each column that it uses.
create or replace function realtime._bind_condition(relation regclass, condition text, schemas name[]) returns jsonb
language plpgsql strict set search_path = pg_catalog, pg_temp set quote_all_identifiers = off
set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 set bytea_output = 'hex' as $$
declare
  address constant text[] := realtime._address_of(relation);
  path constant text := (select concat_ws(', ', string_agg(quote_ident(s), ', '), 'pg_temp') from unnest(schemas) s where s !~ '^pg_temp');
  view constant text := format('%I.pgcast_condition', case when has_schema_privilege(address[1], 'create') then address[1] else 'pg_temp' end);
  creation constant text := format(E'create view %s as select from %s where (%s\n)', view, relation, condition);
  bound jsonb;
  open_schema text;
begin
  perform set_config('search_path', path, true);
  execute creation;
  perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  select jsonb_build_object('bound', substring(pg_get_viewdef(view::regclass) from E'\n  WHERE (.*);$'),
    'path', case when bool_or(refclassid = 'pg_proc'::regclass) then
      case when bool_or(refclassid = 'pg_operator'::regclass or refclassid = 'pg_proc'::regclass and realtime._needs_callers_path(refobjid))
        then path else 'pg_catalog, pg_temp' end end,
    'tested', coalesce(jsonb_object_agg(realtime._column_named(relation, attname), format_type(atttypid, null)) filter (where attname is not null), '{}'))
  into bound from pg_rewrite r join pg_depend on (classid, objid) = (r.tableoid, r.oid)
    left join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid) and attrelid = relation
  where ev_class = view::regclass;
  select min(nspname::text) into open_schema from pg_namespace, aclexplode(coalesce(nspacl, acldefault('n', nspowner)))
  where bound ->> 'path' = path and nspname = any (schemas) and nspname !~ '^pg_' and privilege_type = 'CREATE' and (grantee = 0
    or grantee <> 'pg_database_owner'::regrole and not pg_has_role(grantee, (select relowner from pg_class where oid = relation), 'member'));
  if open_schema is not null then
    raise exception 'the condition needs the search path, and other roles may create functions in schema %, which could then run as the table''s owner',
      quote_ident(open_schema) using errcode = 'object_not_in_prerequisite_state',
      hint = format('Give each function that it calls a search_path of its own, with ALTER FUNCTION ... SET, or revoke CREATE on schema %I from those roles.', open_schema);
  end if;
  -- A trigger gives the condition only the columns that it names.
  execute format('create or replace view %s as select from (select %s from %s) %I where %s', view,
    (select string_agg(quote_ident(name), ', ') from jsonb_object_keys(bound -> 'tested') name), relation, address[2], bound ->> 'bound');
  raise sqlstate 'PC000'; -- This takes the view away again.
exception
  when sqlstate 'PC000' then
    return bound;
  when syntax_error_or_access_rule_violation or data_exception then
    raise exception 'the condition is not valid: %', sqlerrm using errcode = sqlstate,
      hint = 'Write it as a WHERE clause on the table''s columns, with no NEW or OLD.';
end $$;

-- The definition for the arguments of watch. bound is what _bind_condition gave.
create or replace function realtime._watch_definition(relation regclass, topic text, operations text[], columns text[], condition text,
  private boolean, skip_unchanged boolean, name text, live boolean, bound jsonb) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  literals text[];
  fields text[];
begin
  topic := coalesce(topic, replace(replace(array_to_string(realtime._address_of(relation), ':'), '{', '{{'), '}', '}}'));
  operations := array(select distinct lower(btrim(o)) from unnest(operations) o order by 1);
  if (operations <> '{}' and operations <@ '{insert,update,delete}') is not true then
    raise exception 'operations must be some of insert, update and delete, not %', operations using errcode = 'invalid_parameter_value';
  elsif num_nulls(private, skip_unchanged, live) > 0 then
    raise exception 'private, skip_unchanged and live must be true or false' using errcode = 'null_value_not_allowed';
  elsif (octet_length(name) between 1 and 40) is not true then
    raise exception 'the name must have 1 to 40 bytes' using errcode = 'invalid_parameter_value';
  elsif columns = '{}' then
    raise exception 'the list of columns is empty' using errcode = 'invalid_parameter_value', hint = 'Leave it out to send every column.';
  end if;
  columns := (select array_agg(distinct realtime._column_named(relation, c)) from unnest(columns) c);
  select t.literals, array(select realtime._column_named(relation, f) from unnest(t.fields) f) into literals, fields from realtime._split_template(topic) t;
  return coalesce(bound, '{}') || jsonb_build_object('kind', 'watch', 'name', name, 'topic', topic, 'operations', operations, 'columns', columns,
    'condition', condition, 'private', private, 'skip_unchanged', skip_unchanged, 'live', live, 'literals', literals, 'fields', fields,
    'followed', array(select distinct unnest(fields || columns || array(select jsonb_object_keys(bound -> 'tested'))) order by 1));
end $$;

-- Why a watch cannot serve a live table, or NULL.
create or replace function realtime._live_problem(relation regclass, definition jsonb) returns text
language sql stable
return case
  when not exists (
    select from pg_index where indrelid = relation and indisprimary and indimmediate and (definition -> 'columns' = 'null' or (indkey::smallint[])[0:indnkeyatts - 1]
      <@ array(select number from realtime._followed_columns(relation, definition) where definition -> 'columns' ? written and number is not null)))
    then 'a live watch needs a primary key among the columns that it sends, and one that is not deferrable'
  when exists (
    select from pg_index join pg_attribute on attrelid = indrelid and attnum = any ((indkey::smallint[])[0:indnkeyatts - 1]) join pg_type t on t.oid = atttypid
    where indrelid = relation and indisprimary and typoutput = 'jsonb_out'::regproc)
    then 'a live watch cannot have jsonb in its primary key, since clients take 1 and "1" for the same key'
  when exists (select from pg_inherits join pg_class c on c.oid = inhrelid where inhparent = relation and not relispartition)
    then 'a live watch cannot have inheritance children, which may repeat a key'
  when cardinality(realtime._text_array(definition -> 'operations')) < 3 then 'a live watch needs all three operations'
  else (
    select case
      when relrowsecurity and relforcerowsecurity and not (rolsuper or rolbypassrls)
        then 'a live watch reads every row as the table''s owner, which FORCE ROW LEVEL SECURITY prevents'
      when not pg_has_role(nspowner, relowner, 'usage')
        then format('a live watch is read by the owner of schema realtime, as the table''s owner: grant %s to %s', relowner::regrole, nspowner::regrole)
      when not pg_has_role(relowner, nspowner, 'usage') and not has_database_privilege(relowner, current_database(), 'temporary')
        then format('a live watch is read through a temporary function: grant temporary on database %I to %s', current_database(), relowner::regrole)
    end
    from pg_class c join pg_roles r on r.oid = relowner, pg_namespace n where c.oid = relation and nspname = 'realtime')
end;

-- A load could not choose between two live watches that send a table to the same topics.
create or replace function realtime._require_own_topics(relation regclass, definition jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  rival text;
begin
  perform realtime._record_watches(relation); -- A watch whose triggers are gone does not count.
  select min(d.name) into rival from realtime.watch_definitions d
  where d.relation = relation and d.name <> definition ->> 'name' and d.definition -> 'live' = 'true' and d.definition -> 'private' = definition -> 'private'
    and realtime._topic_pattern(relation, d.definition) = realtime._topic_pattern(relation, definition);
  if rival is not null then
    raise exception 'the live watch "%" already sends % to the topics of "%"', rival, relation, definition ->> 'topic' using errcode = 'duplicate_object',
      hint = format('Give this watch another topic, or pass name => %L to replace that one.', rival);
  end if;
end $$;

create or replace function realtime._make_watch(relation regclass, topic text, operations text[], columns text[], condition text,
  private boolean, skip_unchanged boolean, name text, live boolean, schemas name[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  definition jsonb;
  literals text[];
begin
  perform realtime._require_sending_owner(relation);
  definition := realtime._watch_definition(relation, topic, operations, columns, condition, private, skip_unchanged, name, live,
    realtime._bind_condition(relation, condition, schemas));
  literals := realtime._text_array(definition -> 'literals');
  if exists (select from unnest(literals[2:cardinality(literals) - 1]) separator where separator ~ '^($|[%0-9A-F])') then
    raise exception 'the topic "%" does not keep its columns apart', topic using errcode = 'invalid_parameter_value',
      hint = 'Put a separator such as ":" between them.';
  elsif live and realtime._live_problem(relation, definition) is not null then
    raise exception '%', realtime._live_problem(relation, definition) using errcode = 'invalid_table_definition';
  elsif live then
    perform realtime._require_own_topics(relation, definition);
  end if;
  perform realtime._make_triggers(relation, definition);
end $$;

-- With the earlier signatures in place, calls would be ambiguous.
do $$
declare
  earlier regprocedure;
begin
  for earlier in select oid from pg_proc where pronamespace = 'realtime'::regnamespace and (proname, pronargs) in (('watch', 7), ('unwatch', 1)) loop
    execute format('drop function %s', earlier);
  end loop;
end $$;

-- It has no SET clause, so that it can learn the caller's search path, which the condition is read with.
create or replace function realtime.watch("table" regclass, topic text default null, operations text[] default '{insert,update,delete}',
  columns text[] default null, condition text default null, private boolean default true, skip_unchanged boolean default false,
  name text default 'default', live boolean default false) returns void
language sql
begin atomic
  select realtime._make_watch("table", topic, operations, columns, condition, private, skip_unchanged, name, live, current_schemas(false));
end;

-- False if the table had no such watch.
create or replace function realtime.unwatch("table" regclass, name text default 'default') returns boolean
language sql return realtime._remove_watch("table", 'watch', name);
