-- Reading the present rows of a live table for a node, which has checked that its client may join the topic.

create or replace function realtime._max_page_bytes() returns integer
language sql immutable return 32000000;

-- Runs a query as a table's owner, and undoes whatever else the owner's code has done. failure is a SQLSTATE:
-- a message could quote a row that is not part of the topic.
create or replace function realtime._try_as_owner(relation oid, query text, path text, out result text, out failure text)
language plpgsql set search_path = pg_catalog, pg_temp set plan_cache_mode = auto as $$
begin
  result := realtime._query_as_owner(relation, query, null, coalesce(path, 'pg_catalog, pg_temp'));
  raise sqlstate 'PC000';
exception
  when lock_not_available then raise;
  when assert_failure or others then failure := case when result is null then sqlstate end;
end $$;

-- Whether the literals in a test are no values of their columns' types.
create or replace function realtime._has_bad_literal(relation oid, test text) returns boolean
language sql set search_path = pg_catalog, pg_temp as $$
  select coalesce(starts_with(failure, '22'), false)
  from realtime._try_as_owner(relation, format('select count(*)::text from %s t where false and %s', relation::regclass, test), null)
$$;

-- One page of a watch's rows, or else a refusal and the detail for the log. The caller has locked the table.
create or replace function realtime._page_of_watch(watch realtime.watch_definitions, topic text, private boolean, after text[], max_rows integer,
  out page text, out refusal text, out detail text)
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  relation constant oid := watch.relation;
  page_order constant text[] := realtime._page_order(relation);
  -- COALESCE gives a literal its column's type, which the operator of a composite type does not. The planner removes it.
  follows constant text := case when after is null then 'true'
    else (select format('(%s) > (%s)', string_agg(operand, ', '), string_agg(format('coalesce(%L, %s)', value, operand), ', '))
      from unnest(page_order, after) k(operand, value)) end;
  careful boolean;
  reading record;
  columns record;
  lookup text;
  topic_order text[];
  attempt record;
begin
  detail := realtime._load_problem(watch);
  if detail is not null then
    refusal := 'unreadable';
    return;
  elsif cardinality(after) <> cardinality(page_order) then
    refusal := 'bad_after';
    return;
  end if;

  -- As in the triggers, the careful SQL is slower, and is for values that make the plain SQL raise.
  foreach careful in array array[false, true] loop
    reading := realtime._row_sql(relation, watch.definition, 't', careful, watch.runs_as);
    if not careful then
      select * into lookup, topic_order from realtime._topic_lookup(relation, reading.topic_columns, realtime._topic_values(relation, watch.definition, topic));
    end if;
    columns := realtime._page_columns(relation, reading.columns, reading.images, careful);
    -- CASE keeps the condition away from the rows of other topics.
    attempt := realtime._try_as_owner(relation, realtime._page_query(relation, topic, private, columns.selected, columns.row_bytes, columns.lists,
      format('%s and %s and case when (%s) collate "C" = %L then %s end', lookup, follows, reading.topic, topic, coalesce(reading.condition, 'true')),
      topic_order, page_order, max_rows), reading.path);
    exit when attempt.failure is null;
    if realtime._has_bad_literal(relation, follows) then
      refusal := 'bad_after';
      return;
    elsif realtime._has_bad_literal(relation, lookup) then
      lookup := 'false'; -- No row can have such a topic.
    end if;
  end loop;

  if attempt.failure is not null then
    select 'unreadable', format('the query or its condition raised SQLSTATE %s', attempt.failure) into refusal, detail;
  elsif octet_length(attempt.result) > realtime._max_page_bytes() then
    select 'unreadable', format('a row makes a page of over %s bytes', realtime._max_page_bytes()) into refusal, detail;
  else
    page := attempt.result;
  end if;
end $$;

-- Why a watch's rows must not be loaded now, or NULL. Without its events they would go stale unnoticed.
create or replace function realtime._load_problem(watch realtime.watch_definitions) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  -- The condition is text from the role that made the watch, which must gain no right by it.
  if not pg_has_role(watch.runs_as, (select relowner from pg_class where oid = watch.relation), 'usage') then
    return 'its table has a new owner';
  end if;
  return (realtime._watch_status(watch, with_speed => false)).problem;
end $$;

-- The watches that send a table's changes to a topic. The table goes by its name, with or without its schema, now or when it was watched.
-- Only the best matches are given. A watch that fitted only until a column changed its type yields to one that fits now.
-- A watch whose triggers are gone yields to one that has them, and a table's former name to another's present one.
create or replace function realtime._watches_of_topic(topic text, private boolean, "table" text) returns realtime.watch_definitions[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    select d from realtime.watch_definitions d left join pg_class c on c.oid = d.relation, realtime._address_of(c.oid) address,
      coalesce("table" in (address[2], array_to_string(address, '.'), realtime._identity_of(c.oid)), false) by_present_name
    where d.kind = 'watch' and (d.definition -> 'private' = 'true') = private
      and realtime._reaches(d, topic) and (by_present_name or "table" in (d.definition -> 'address' ->> 1, d.table_name))
    order by count(*) over () > 1 and realtime._topic_values(c.oid, d.definition, topic) is null, c.oid is null, not by_present_name
    fetch first row with ties);
end $$;

-- Why no watch sends some table to a topic. The answer depends only on the watches of this topic and of the public one
-- with its name, whose events the client may get anyway. It tells nothing of other topics, or of which tables exist.
create or replace function realtime._why_unwatched(topic text, private boolean) returns text
language sql stable
return (
  select case when bool_or((d.definition -> 'private' = 'true') = private) then 'other_table'
    when not private then 'no_public_watch' when count(*) > 0 then 'public_watch' else 'no_watch' end
  from realtime.watch_definitions d where realtime._reaches(d, topic));

-- A page of a topic's rows as JSON, after the key in after. Its settings are those of the triggers,
-- and row_security = off makes a policy raise, where it would have hidden rows that events show.
-- Without generic plans, planning the queries of the catalog takes most of a short page's time.
create or replace function realtime._read_rows(topic text, private boolean, "table" text, after text[], max_rows integer,
  out page text, out refusal text, out detail text)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set row_security = off set lock_timeout = '1s' set jit = off set max_parallel_workers_per_gather = 0 set work_mem = '16MB'
set plan_cache_mode = force_generic_plan
set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 set bytea_output = 'hex' as $$
declare
  watches constant realtime.watch_definitions[] := realtime._watches_of_topic(topic, private, "table");
  watch constant realtime.watch_definitions := watches[1];
begin
  perform realtime._require_primary();
  if not exists (select from unnest(watches) w where w.definition -> 'live' = 'true') then
    refusal := case when cardinality(watches) = 0 then realtime._why_unwatched(topic, private) else 'not_live' end;
    return;
  elsif not exists (select from pg_class where oid = watch.relation) then
    select 'unreadable', (realtime._watch_status(watch, with_speed => false)).problem into refusal, detail;
    return;
  elsif cardinality(watches) > 1 then
    refusal := 'ambiguous';
    return;
  end if;

  perform realtime._sandbox_of_owner(watch.relation); -- Made here, it is kept for later loads.
  begin
    -- The lock keeps the table's owner and columns as they are. The rollback frees it before the page is sent.
    execute format('lock only %s in access share mode', watch.relation);
    select * into page, refusal, detail from realtime._page_of_watch(watch, topic, private, after, max_rows);
    raise sqlstate 'PC000';
  exception when sqlstate 'PC000' then
    null;
  end;
  -- A new definition's signal to reload may be older than the cursor.
  if (realtime._watches_of_topic(topic, private, "table"))[1].definition is distinct from watch.definition then
    select null, 'unreadable', 'it was replaced during the load' into page, refusal, detail;
  end if;
exception when insufficient_privilege then
  select null, 'unreadable', sqlerrm into page, refusal, detail;
end $$;
