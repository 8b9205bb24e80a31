-- The query that reads a page of a live table. It is built from realtime._row_sql, as the triggers are,
-- so rows and events have the same columns, condition and topic. Only the table's owner may run it.

-- How to compare a column, called t.<name>, so that an index can be used. operators is the schema of its type's
-- operators. It is NULL for a type whose text in a topic is not its input syntax, such as an array.
create or replace function realtime._comparison_of(relation oid, name text, out operand text, out operators regnamespace)
language sql stable set search_path = pg_catalog, pg_temp as $$
  select format('t.%I', name) || case when base.oid <> t.oid then '::' || format_type(base.oid, -1) else '' end,
    case when base.typcategory in ('B', 'D', 'E', 'I', 'N', 'S') or base.oid = 'uuid'::regtype then coalesce((
      select oprnamespace from pg_operator
      where (oprname, oprleft, oprright, oprnamespace) = ('>=', base.oid, base.oid, base.typnamespace)), 'pg_catalog'::regnamespace) end
  from pg_attribute join pg_type t on t.oid = atttypid join pg_type base on base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
  where attrelid = relation and attname = name
$$;

-- A test that finds a topic's rows through an index, and its columns. It may find more: the topic itself is compared too.
-- The test is a range, and the columns lead the ORDER BY, because with equality the planner may walk the primary key instead.
create or replace function realtime._topic_lookup(relation oid, topic_columns text[], topic_values text[], out test text, out operands text[])
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  select coalesce(string_agg(format('%1$s operator(%2$s.>=) %3$L and %1$s operator(%2$s.<=) %3$L', operand, operators, value), ' and '), 'true'),
    array_agg(operand order by place)
  into test, operands
  from unnest(topic_columns, topic_values) with ordinality f(name, value, place), realtime._comparison_of(relation, name) where operators is not null;
end $$;

-- The expressions by which pages are ordered. A row comparison has one operator for all of its
-- columns, so a type that has operators of its own, such as citext, is ordered by its text.
create or replace function realtime._page_order(relation oid) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    select case when k.equality = 'operator(pg_catalog.=)' then operand else format('concat(%s)', operand) end
    from realtime._key_of(relation) with ordinality k, realtime._comparison_of(relation, k.name) order by ordinality);
end $$;

-- A whole row is converted in half the time as json, which for most types reads the same as the jsonb of an event.
create or replace function realtime._quicker_image(relation oid, image text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when image = 'to_jsonb(t.*)' and not exists (
    select from pg_attribute join pg_type t on t.oid = atttypid
    where attrelid = relation and attnum > 0 and typcategory not in ('B', 'D', 'E', 'S')
      and t.oid <> all ('{int2,int4,int8,numeric,uuid,jsonb,bytea,interval,text[],int4[],int8[],uuid[]}'::regtype[]))
    then 'to_json(t.*)' else image end;
end $$;

-- A query for a page as JSON text. Its cursor is of the same statement as its rows. "next" is the
-- key of the last row, unless no row follows it.
--
-- A row counts as one part for each 400 bytes that it begins, and LIMIT applies to the parts. So
-- one limit bounds both the rows and the bytes of a page, and no further row is converted.
create or replace function realtime._page_query(relation oid, topic text, private boolean,
  image text, test text, topic_order text[], page_order text[], max_rows integer) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
  select format($query$
    select concat(%11$L, realtime.cursor(%1$L, %2$L), '","next":', coalesce(case when count(*) > %3$s then
        '"' || encode(convert_to(max(json_build_array(%4$s)::text) filter (where place = %3$s), 'UTF8'), 'hex') || '"' end, 'null'), ',"rows":[')
      || coalesce(string_agg(image, ',') filter (where place <= %3$s), '') || ']}'
    from (
      select *, row_number() over (rows unbounded preceding) as place
      from (
        select case when part = 0 then image end as image, %10$s
        from (
          select *, generate_series(0, octet_length(image) / 400) as part
          from (select (%5$s)::text as image, %6$s from (select * from %7$s t where %8$s order by %9$s limit %3$s + 1) t offset 0) images) parts
        limit %3$s + 1) limited) page$query$,
    topic, private, max_rows, string_agg(format('concat(key%s)', place), ', ' order by place),
    image, string_agg(format('%s as key%s', operand, place), ', '), relation::regclass, test, array_to_string(topic_order || page_order, ', '),
    string_agg('key' || place, ', '),
    format('{"schema":%s,"table":%s,"key":%s,"cursor":"', to_json((realtime._address_of(relation))[1]), to_json((realtime._address_of(relation))[2]),
      to_json(array(select name from realtime._key_of(relation)))))
  from unnest(page_order) with ordinality k(operand, place)
$$;

-- The live watches that make each load scan their table, with the index that each lacks.
create or replace function realtime._live_watches_without_index() returns table ("table" text, fix text)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select distinct d.relation::text, format('create index on %s (%s);', d.relation, (
    select string_agg(quote_ident(name), ', ' order by place)
    from (select name, min(place) as place from unnest(s.topic_columns || s.key_columns) with ordinality c(name, place) group by name) wanted))
  from realtime.watch_definitions d join pg_class c on c.oid = d.relation, realtime._row_sql(d.relation, d.definition, 't', false, d.runs_as) s
  where d.definition -> 'live' = 'true' and s.topic is not null and s.topic_columns <> '{}' and not exists (
    select from pg_index join pg_attribute on (attrelid, attnum) = (indrelid, indkey[0])
    where indrelid = d.relation and indisvalid and pg_index_column_has_property(indexrelid, 1, 'orderable') is not false and attname = any (s.topic_columns))
$$;
