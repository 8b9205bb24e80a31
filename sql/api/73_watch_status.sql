-- What the views and doctor say about watches, and about what is sent.

-- Why Postgres can no longer parse a watch's condition, or NULL. Parsing can run code, and the condition is text
-- from the role that made the watch, so it is tried only if that role has the rights of this schema's owner already.
create or replace function realtime._condition_error(d realtime.watch_definitions) returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  query text;
begin
  if d.definition ->> 'bound' is null or not pg_has_role(d.runs_as, current_user, 'member')
     or not realtime._trusts_condition(d.relation, d.definition, d.runs_as) then
    return null;
  end if;
  select format('select from (select (%s) is true from (select %s) %I) parsed where false', d.definition ->> 'bound',
    string_agg(format('null::%s as %I', type::regtype, written), ', '), d.definition -> 'address' ->> 1)
  into query from realtime._followed_columns(d.relation, d.definition) where d.definition -> 'tested' ? written having count(type) = count(*);
  if query is not null then -- Otherwise a column was dropped, which is a problem of its own.
    perform set_config('search_path', coalesce(d.definition ->> 'path', 'pg_catalog, pg_temp'), true);
    execute query;
  end if;
  return null;
exception
  when insufficient_privilege then
    return null; -- The watch's role may have a right that this schema's owner lacks.
  when syntax_error_or_access_rule_violation or data_exception or invalid_schema_name then
    return sqlerrm;
end $$;

-- What is wrong with a watch. A problem keeps changes from being sent or rows from being loaded, and a notice does not.
-- with_speed includes the costly check of whether its writes have become slower.
create or replace function realtime._watch_status(d realtime.watch_definitions, with_speed boolean default true, out problem text, out notice text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  g realtime.generated_triggers := (select t from realtime.generated_triggers t where (t.relation, t.kind, t.name) = (d.relation, d.kind, d.name) limit 1);
  named constant oid := realtime._table_named(d.definition -> 'address' ->> 0, d.definition -> 'address' ->> 1);
  replaced constant boolean := named <> d.relation and not exists (select from realtime.generated_triggers t where (t.relation, t.kind, t.name) = (named, d.kind, d.name));
  altered boolean;
begin
  if g.relation is null then
    problem := case when named is null then 'its table is gone' else 'its triggers are gone, or its table was dropped and made again' end;
    return;
  end if;
  altered := with_speed and not g.outdated and not exists (
    select from pg_proc where oid = g.function and strpos(prosrc, (realtime._row_sql(d.relation, d.definition, 'new', false, d.runs_as)).version) > 0);
  select
    nullif(concat_ws('; ', g.problem,
      case when replaced and d.kind = 'watch' then format('another table is now called %s, and the watch stayed with %s', d.table_name, d.relation) end,
      string_agg(format('its column "%s" was dropped', written), '; ') filter (where name is null and needed),
      'its condition is no longer valid: ' || realtime._condition_error(d),
      case when not realtime._trusts_condition(d.relation, d.definition, d.runs_as) then 'its table has a new owner, and a column of its condition has a new type' end,
      case when d.kind = 'watch' and not realtime._can_send(pg_get_userbyid(g.runs_as)) then format('role %s may no longer send', g.runs_as::regrole) end,
      case when d.definition -> 'live' = 'true' then realtime._live_problem(d.relation, d.definition) end), ''),
    nullif(concat_ws('; ',
      case when g.outdated then 'its triggers were made by an earlier version of pgcast' end,
      case when g.origin_only and not g.outdated then 'its triggers do not fire for replicated writes' end,
      case when named is distinct from d.relation then format('its table was renamed from %s', d.table_name) end,
      string_agg(format('its column "%s" was %s', written, coalesce('renamed to "' || name || '"', 'dropped')), '; ')
        filter (where name <> written or (name is null and not needed)),
      case when not realtime._has_trusted_owner(d.relation, d.runs_as) then 'its table has a new owner' end,
      case when altered then 'its table has been altered, which makes writes slower' end), '')
  into problem, notice
  from realtime._followed_columns(d.relation, d.definition), coalesce(d.definition -> 'fields' ? written or d.definition -> 'tested' ? written, false) needed;
end $$;

-- A watch's topic template, with the names that its columns have now.
create or replace function realtime._present_template(d realtime.watch_definitions) returns text
language sql stable
begin atomic
  select case when bool_or(f.name <> written)
    then string_agg(regexp_replace(literal, '[{}]', E'\\&\\&', 'g') || coalesce('{' || coalesce(f.name, written) || '}', ''), '' order by place)
    else d.definition ->> 'topic' end
  from unnest(realtime._text_array(d.definition -> 'literals'), realtime._text_array(d.definition -> 'fields')) with ordinality p(literal, written, place)
    left join realtime._followed_columns(d.relation, d.definition) f using (written);
end;

-- A watch's condition, inside a query that gives renamed columns their former names. An earlier version did not list the tested columns.
create or replace function realtime._present_condition(d realtime.watch_definitions) returns text
language sql stable
begin atomic
  select case when bool_or(name <> written)
    then format('(select %s from (select %s) %I)', coalesce(d.definition ->> 'bound', d.definition ->> 'condition' || E'\n'),
      string_agg(format('%I as %I', coalesce(name, written), written), ', ' order by written), d.definition -> 'address' ->> 1)
    else d.definition ->> 'condition' end
  from realtime._followed_columns(d.relation, d.definition)
  where coalesce(d.definition -> 'tested' ? written, strpos(lower(d.definition ->> 'condition'), lower(replace(written, '"', '""'))) > 0);
end;

-- A literal with escapes for line breaks and tabs, which doctor does not print.
create or replace function realtime._quote_on_one_line(value text) returns text
language sql immutable
return case when value !~ E'[\n\r\t]' then quote_literal(value)
  else 'E' || replace(replace(replace(ltrim(quote_literal(value), 'E'), E'\n', E'\\n'), E'\r', E'\\r'), E'\t', E'\\t') end;

-- The call that makes a watch again. It has the columns' present names, or it could use another column that has taken the name of one.
create or replace function realtime._call_for(d realtime.watch_definitions, "table" text) returns text
language sql stable
return case d.kind when 'changes' then format('select realtime.enable_changes(%L);', "table") else concat(
  format('select realtime.watch(%L, %L', "table", realtime._present_template(d)),
  ', operations => ' || quote_literal(nullif(realtime._text_array(d.definition -> 'operations'), '{delete,insert,update}')),
  ', columns => ' || quote_literal(coalesce((select array_agg(name) from realtime._followed_columns(d.relation, d.definition)
    where d.definition -> 'columns' ? written and name is not null), realtime._text_array(d.definition -> 'columns'))),
  ', condition => ' || realtime._quote_on_one_line(realtime._present_condition(d)), ', name => ' || quote_literal(nullif(d.name, 'default')),
  case when d.definition -> 'private' = 'false' then ', private => false' end,
  case when d.definition -> 'skip_unchanged' = 'true' then ', skip_unchanged => true' end,
  case when d.definition -> 'live' = 'true' then ', live => true' end, ');') end;

-- "table" is NULL once it is gone, and table_name is the name that the watch was made for.
create or replace view realtime.watches with (security_invoker) as
  select c.oid::regclass as "table", definition ->> 'topic' as topic, realtime._text_array(definition -> 'operations') collate "C" as operations,
    realtime._text_array(definition -> 'columns') as columns, definition ->> 'condition' as condition, definition -> 'private' = 'true' as private,
    definition -> 'skip_unchanged' = 'true' as skip_unchanged,
    (select paused from realtime.settings) or exists (select from realtime.paused_tables p where p.relation = d.relation) as paused,
    problem, notice, name, coalesce(definition -> 'live' = 'true', false) as live, table_name,
    case when coalesce(problem, notice) is not null then realtime._call_for(d,
      case when problem is null then realtime._identity_of(c.oid)
        when realtime._table_named(definition -> 'address' ->> 0, definition -> 'address' ->> 1) is null then coalesce(realtime._identity_of(c.oid), table_name)
        else table_name end) end as fix
  from realtime.watch_definitions d left join pg_class c on c.oid = d.relation, realtime._watch_status(d)
  where kind = 'watch';

-- The last hour by topic and by table. A message counts for a table if it has the shape of broadcast_changes.
create or replace view realtime.traffic with (security_invoker) as
  select kind, name, count(*) as messages, sum(bytes) as bytes, max(inserted_at) as last_at
  from (
    select counted.kind, counted.name, coalesce(pg_column_size(payload), pg_column_size(binary_payload)) as bytes, inserted_at
    from realtime.messages, lateral (values ('topic', topic), ('table',
      case when payload ? 'operation' then quote_ident(payload ->> 'schema') || '.' || quote_ident(payload ->> 'table') end)) counted(kind, name)
    union all
    select 'table', topic, pg_column_size(payload), inserted_at from realtime.signals where kind = 'change'
  ) sent
  where name is not null and inserted_at > now() - interval '1 hour'
  group by kind, name
  order by messages desc, bytes desc;
