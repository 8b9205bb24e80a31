-- How a watch reads a row: its topic, its condition and its record, as SQL. Triggers and live tables
-- both use this one definition. A table that is captured for postgres_changes is a watch of the kind
-- "changes", which takes its columns, condition and operations from the publication.

-- Whether to_jsonb may see a type. It calls the type's cast to json, which the type's owner can define at
-- any time, so that owner must have the role's rights already. A domain runs no code when it is read.
create or replace function realtime._is_trusted_type(type oid, role name) returns boolean
language sql stable
return type < 16384 or (
  with recursive parts(id) as (
    select type union
    select part from parts join pg_type t on t.oid = id,
      unnest(array[typbasetype, typelem] || array(select atttypid from pg_attribute where attrelid = typrelid)) part
    where part >= 16384)
  select bool_and((typtype = 'd' or pg_has_role(typowner, role, 'member')) is true) from parts left join pg_type t on t.oid = id);

-- A value as JSON, or else as its text: JSON cannot hold everything, and not every type can be trusted. A value
-- that is far too large for a message or a page is cut to a length that still is, so that its row fits into a jsonb.
create or replace function realtime._json_of(value anyelement) returns jsonb
language plpgsql stable strict set search_path = pg_catalog, pg_temp as $$
declare
  result jsonb;
begin
  begin
    if pg_typeof(value)::oid < 16384 or realtime._is_trusted_type(pg_typeof(value), current_user) then -- Built-in types need no query.
      result := to_jsonb(value);
    elsif (select typcategory = 'A' from pg_type where oid = pg_typeof(value)) then
      result := to_jsonb(concat(value)::text[]);
    end if;
  exception when others or assert_failure then
    null;
  end;
  return case when pg_column_size(result) < 64000000 then result else to_jsonb(left(concat(value), 33000000)) end;
end $$;

-- SQL for an object with these members. A function takes at most 100 arguments.
create or replace function realtime._object_sql(names text[], expressions text[]) returns text
language sql stable
return (select coalesce(string_agg(part, ' || ' order by chunk), $$'{}'::jsonb$$) from (
  select place / 50, format('jsonb_build_object(%s)', string_agg(format('%L, %s', name, expression), ', ' order by place))
  from unnest(names, expressions) with ordinality m(name, expression, place) where expression is not null group by 1) parts(chunk, part));

-- SQL that reads the row called row_name, for the table as it is now, to be run as runs_as. Careful SQL is slower, and no value makes it raise.
--   key, topic       Text. topic is NULL if one of its columns is gone.
--   condition, path  A test, and the search path that it needs, if any.
--   image            The sent columns as jsonb, or the row itself. images has the expression for each of columns.
--   texts            The text of the values that JSON does not give back exactly, for policies to check.
--   version          It changes whenever SQL that was made earlier would no longer do.
create or replace function realtime._row_sql(relation oid, definition jsonb, row_name text, careful boolean, runs_as name default current_user,
  out topic text, out condition text, out path text, out image text, out texts text, out key text,
  out key_columns text[], out topic_columns text[], out operations text[], out version text, out columns text[], out images text[])
language plpgsql stable set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off
set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 set bytea_output = 'hex' as $$
declare
  is_watch constant boolean := definition ->> 'kind' = 'watch';
  listed smallint[]; -- NULL stands for all columns.
  tested jsonb; -- Maps the names in the condition to the columns' numbers.
  filter text := definition ->> 'bound';
  alias text := definition -> 'address' ->> 1;
  all_plain boolean;
begin
  key_columns := array(select name from realtime._key_of(relation));
  key := (select 'concat(' || string_agg(format('%s.%I', row_name, name), $f$, ',', $f$) || ')' from unnest(key_columns) name);
  if is_watch then
    operations := realtime._text_array(upper(definition ->> 'operations')::jsonb);
    path := definition ->> 'path';
    select case when definition -> 'columns' <> 'null' then coalesce(array_agg(number) filter (where definition -> 'columns' ? written), '{}') end,
      jsonb_object_agg(written, number) filter (where definition -> 'tested' ? written)
    into listed, tested from realtime._followed_columns(relation, definition);
  else
    select * into listed, filter, tested, operations from realtime._published_as(relation);
    alias := (realtime._address_of(relation))[2];
  end if;
  -- The condition keeps the names that its columns had when it was written.
  condition := (
    select format('(select (%s) is true from (select %s) %I)', filter, string_agg(
      format('%s.%I as %I', row_name, (realtime._address_of(relation, value::integer))[3], t.key), ', ' order by t.key) filter (where value is not null), alias)
    from jsonb_each_text(tested) t having filter is not null);

  select array_agg(name order by place), case when count(name) = count(*) then concat(quote_literal(coalesce(definition -> 'literals' ->> 0, '')), string_agg(
      ' || ' || case when separator is null then value else format($f$replace(replace(%s, '%%', '%%25'), %L, %L)$f$, value, separator, encoded) end
      || coalesce(' || ' || quote_literal(nullif(literal, '')), ''), '' order by place)) end
  into topic_columns, topic
  from realtime._topic_fields(relation, definition), format(case when not careful and type = any ('{int2,int4,int8,uuid,text,varchar}'::regtype[])
    then '%s.%I::text' else $f$(realtime._json_of(%s.%I) #>> '{}')$f$ end, row_name, coalesce(name, '')) value;
  topic_columns := coalesce(topic_columns, '{}');

  select array_agg(name order by attnum), array_agg(case when plain then value else format('realtime._json_of(%s)', value) end order by attnum), bool_and(plain),
    case when not is_watch then realtime._object_sql(array_agg(name order by attnum), array_agg(format(case
      when base.oid = 'jsonb'::regtype then $f$case when jsonb_typeof(%s) = 'null' then 'null' end$f$
      when base.oid <> all ('{bool,int2,int4,int8,numeric,text,varchar,bpchar,uuid,date,time,timetz,timestamp,timestamptz,bytea}'::regtype[])
        then 'case when num_nulls(%1$s) = 0 then left(concat(%1$s), realtime._max_payload_bytes() + 1) end' end, value) order by attnum)) end
  into columns, images, all_plain, texts
  from pg_attribute join pg_type t on t.oid = atttypid join pg_type base on base.oid = coalesce(nullif(t.typbasetype, 0), t.oid),
    lateral (select (realtime._address_of(relation, attnum))[3]) n(name), format('%s.%I', row_name, name) value,
    lateral (select not careful and realtime._is_trusted_type(atttypid, runs_as)) p(plain)
  where attrelid = relation and attnum > 0 and not attisdropped and attgenerated <> 'v' and (listed is null or attnum = any (listed));
  -- The whole row is faster, and goes on working when a column is added. An inheritance child's row may have more columns.
  -- A live table leaves virtual columns out, or its rows would have values where its events have NULL.
  if listed is null and all_plain and not exists (select from pg_inherits join pg_class c on c.oid = inhrelid where inhparent = relation and not relispartition)
     and not exists (select from pg_attribute where attrelid = relation and attgenerated = 'v' and definition -> 'live' = 'true') then
    image := row_name;
  else
    image := realtime._object_sql(columns, images);
  end if;

  -- PL/pgSQL fixes the type of each column that an expression names.
  version := to_hex(hashtextextended(concat_ws(' ', realtime._address_of(relation), topic, condition, image, texts, key, operations, array(
    select format_type(atttypid, null) from pg_attribute where attrelid = relation and attnum > 0
      and strpos(concat(topic, condition, image, texts, key), format('%s.%I', row_name, attname)) > 0 order by attname)), 0));
end $$;
