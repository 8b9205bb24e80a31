-- What the views and doctor say about watches, and about what is sent.

-- What is wrong with a watch. A problem keeps changes from being sent, and a notice does not.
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

-- The call that makes a watch again, as it was written.
create or replace function realtime._call_for(d realtime.watch_definitions, "table" text) returns text
language sql stable
return case d.kind when 'changes' then format('select realtime.enable_changes(%L);', "table") else concat(
  format('select realtime.watch(%L, %L', "table", d.definition ->> 'topic'),
  ', operations => ' || quote_literal(nullif(realtime._text_array(d.definition -> 'operations'), '{delete,insert,update}')),
  -- The present names, or the call could list another column that has taken the name of one.
  ', columns => ' || quote_literal(coalesce((select array_agg(name) from realtime._followed_columns(d.relation, d.definition)
    where d.definition -> 'columns' ? written and name is not null), realtime._text_array(d.definition -> 'columns'))),
  ', condition => ' || quote_literal(d.definition ->> 'condition'), ', name => ' || quote_literal(nullif(d.name, 'default')),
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
