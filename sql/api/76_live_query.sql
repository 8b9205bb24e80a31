-- The query that reads a page of a live table. It is built from realtime._row_sql, as the triggers are,
-- so rows and events have the same columns, condition and topic. Only the table's owner may run it.

-- How to compare a column, called t.<name>, so that an index can be used. operators is the schema of its type's
-- operators. It is NULL for a type whose text in a topic is not its input syntax, such as an array.
create or replace function realtime._comparison_of(relation oid, name text, out operand text, out operators regnamespace)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  with recursive types(id, depth) as ( -- The column's type, and those that lie under it if it is a domain.
    select atttypid, 0 from pg_attribute where attrelid = relation and attname = name
    union all select typbasetype, depth + 1 from types join pg_type t on t.oid = id where typtype = 'd')
  select format('t.%I', name) || case when depth > 0 then '::' || format_type(base.oid, -1) else '' end,
    case when base.typcategory in ('B', 'D', 'E', 'I', 'N', 'S') or base.oid = 'uuid'::regtype then coalesce((
      select oprnamespace from pg_operator
      where (oprname, oprleft, oprright, oprnamespace) = ('>=', base.oid, base.oid, base.typnamespace)), 'pg_catalog'::regnamespace) end
  into operand, operators
  from types join pg_type base on base.oid = id where typtype <> 'd';
end $$;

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

-- The expressions by which pages are ordered. A row comparison has one operator for all of its columns, so a type that
-- has operators of its own, such as citext, is ordered by its text. So is an array, which array_agg cannot collect.
create or replace function realtime._page_order(relation oid) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    select case when k.equality = 'operator(pg_catalog.=)' and typcategory <> 'A' then operand else format('concat(%s)', operand) end
    from realtime._key_of(relation) with ordinality k join pg_attribute on (attrelid, attname) = (relation, k.name) join pg_type t on t.oid = atttypid,
      realtime._comparison_of(relation, k.name)
    order by ordinality);
end $$;

-- How a page reads its columns: what to select from each row, about how many bytes that makes as a JSON object,
-- and the arguments of a concat that lists each column's values. Events are jsonb, so the columns come in jsonb's order.
--
-- Postgres converts a column several times as fast as it converts rows. A value whose size is unknown
-- until it is converted must be converted on its own, as json if that reads the same as the jsonb of an event.
create or replace function realtime._page_columns(relation oid, columns text[], images text[], careful boolean,
  out selected text, out row_bytes text, out lists text[])
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  c record;
  value text;
  fixed_bytes integer := 0;
begin
  for c in
    select name, image, place, base.oid::regtype as type, base.typtype = 'e' as is_enum, base.typlen
    from unnest(columns, images) with ordinality u(name, image, place) join pg_attribute on (attrelid, attname) = (relation, name)
      join pg_type t on t.oid = atttypid join pg_type base on base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    order by octet_length(name), name collate "C"
  loop
    value := 'value' || c.place;
    fixed_bytes := fixed_bytes + octet_length(c.name) + length('"":,');
    lists := lists || quote_literal(concat(case when lists is not null then ',' end, to_json(c.name), ':'));
    if c.is_enum or c.type = any ('{bool,int2,int4,int8,uuid,date,time,timetz,timestamp,timestamptz,interval}'::regtype[]) then
      fixed_bytes := fixed_bytes + 3 * c.typlen;
      lists := lists || format($f$coalesce(json_agg(%s), '[]')$f$, value);
    elsif c.type = any ('{text,varchar,bpchar}'::regtype[]) and not careful then
      row_bytes := concat(row_bytes, format(' + coalesce(octet_length(%s), 0)', value));
      lists := lists || format($f$coalesce(json_agg(%s), '[]')$f$, value);
    else
      c.image := format($f$coalesce(%s(%s)::text, 'null')$f$,
        case when c.type = any ('{numeric,jsonb,bytea,text[],int4[],int8[],uuid[]}'::regtype[]) then 'to_json' else 'to_jsonb' end, c.image);
      row_bytes := concat(row_bytes, format(' + octet_length(%s)', value));
      lists := lists || array[$f$'['$f$, format($f$string_agg(%s, ',')$f$, value), $f$']'$f$];
    end if;
    selected := concat_ws(', ', selected, format('%s as %s', c.image, value));
  end loop;
  row_bytes := concat(fixed_bytes, '::bigint', row_bytes);
end $$;

-- A query for a page as JSON text. Its cursor is of the same statement as its rows. "next" is the key of a full page's last row.
--
-- A row counts as one part for each 250 bytes that it begins, and a LIMIT applies to the parts.
-- That bounds the bytes of a page, and no further row is converted.
create or replace function realtime._page_query(relation oid, topic text, private boolean,
  selected text, row_bytes text, lists text[], test text, topic_order text[], page_order text[], max_rows integer) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  part_bytes constant integer := 250;
  max_parts constant integer := 16000;
  address constant text[] := realtime._address_of(relation);
  keys text;
  last_key text;
  page text;
begin
  select string_agg(format('%s as key%s', operand, place), ', '), string_agg(format('concat((array_agg(key%s))[count(*)])', place), ', ' order by place)
  into keys, last_key from unnest(page_order) with ordinality k(operand, place);
  -- A function takes at most 100 arguments.
  select string_agg(part, ' || ' order by chunk) into page from (
    select place / 100, format('concat(%s)', string_agg(piece, ', ' order by place))
    from unnest(array[
      quote_literal(format('{"schema":%s,"table":%s,"key":%s,"cursor":"',
        to_json(address[1]), to_json(address[2]), to_json(array(select name from realtime._key_of(relation))))),
      format('realtime.cursor(%L, %L)', topic, private),
      quote_literal('","next":'),
      format($f$case when count(*) = %s or count(*) + sum(further_parts) >= %s
        then '"' || encode(convert_to(json_build_array(%s)::text, 'UTF8'), 'hex') || '"' else 'null' end$f$, max_rows, max_parts, last_key),
      quote_literal(',"columns":{')] || lists || quote_literal('}}')) with ordinality p(piece, place)
    group by 1) parts(chunk, part);
  return format($query$
    select %1$s from (
      select *, generate_series(0, further_parts) as part
      from (
        select *, ((%2$s) / %3$s)::integer as further_parts
        from (select %4$s, %5$s from (select * from %6$s t where %7$s order by %8$s limit %9$s) t offset 0) converted) measured
      limit %10$s) parts
    where part = 0$query$,
    page, row_bytes, part_bytes, selected, keys, relation::regclass, test, array_to_string(topic_order || page_order, ', '), max_rows, max_parts);
end $$;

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
