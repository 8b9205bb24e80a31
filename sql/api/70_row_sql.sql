-- How a watch reads a row: its topic, its condition and its record, as SQL. Triggers and live tables
-- both use this one definition. A table that is captured for postgres_changes is a watch of the kind
-- "changes", which takes its columns, condition and operations from the publication.

-- The schema and name of a table, and with a number, the name of that column too. It reads the catalog's
-- caches, because a query would show a repeatable-read transaction the table as it once was.
create or replace function realtime._address_of(relation oid, column_number integer default 0) returns text[]
language sql stable
return (pg_identify_object_as_address('pg_class'::regclass, relation, column_number)).object_names;

-- A table's qualified name, spelled the same in every session.
create or replace function realtime._identity_of(relation oid) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
begin
  return (pg_identify_object('pg_class'::regclass, relation, 0)).identity;
end $$;

-- Unlike to_regclass, this needs no right on the schema. A repeatable-read transaction sees a table twice
-- if it has truncated one that was altered after its snapshot.
create or replace function realtime._table_named(schema_name text, table_name text) returns oid
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return c.oid from pg_class c join pg_namespace n on n.oid = relnamespace where nspname = schema_name::name and relname = table_name::name limit 1;
end $$;

-- A table with its partitions and inheritance children, at any depth.
create or replace function realtime._family(relation oid) returns oid[]
language sql stable
return array(with recursive family(member) as (select relation union select inhrelid from family join pg_inherits on inhparent = member) table family);

create or replace function realtime._text_array(list jsonb) returns text[]
language sql immutable return case when jsonb_typeof(list) = 'array' then array(select jsonb_array_elements_text(list)) end;

-- Column numbers hold only for one table in one cluster.
create or replace function realtime._numbering(relation oid) returns text
language sql stable return (pg_control_system()).system_identifier || ' ' || relation;

-- The columns that a definition names, as they are now. They are followed by number, so that no other column
-- can take the place of one. Where no numbers are recorded, as after a restore, names must do.
create or replace function realtime._followed_columns(relation oid, definition jsonb)
returns table (written text, name text, number smallint, type oid)
language sql stable
begin atomic
  select written, (realtime._address_of(attrelid, attnum))[3], attnum, atttypid
  from unnest(realtime._text_array(_followed_columns.definition -> 'followed')) written
    left join realtime.watch_definitions d on d.relation = _followed_columns.relation and d.definition = _followed_columns.definition
    left join pg_attribute on attrelid = _followed_columns.relation and attnum > 0 and not attisdropped and case
      when d.numbered_in = realtime._numbering(d.relation) then attnum = (d.columns -> written ->> 0)::smallint
      else attname = coalesce(d.columns -> written ->> 1, written) end;
end;

-- The index that tells a table's rows apart: its primary key, or else its first unique index on plain columns.
create or replace function realtime._key_of(relation oid) returns table (name text, equality text)
language sql stable
begin atomic
  select attname, format('operator(%s.%s)', oprnamespace::regnamespace, oprname)
  from (select * from pg_index where indrelid = relation and indisunique and indisvalid and indpred is null and indexprs is null
        order by indisprimary desc, indisreplident desc, indkey::smallint[] limit 1) i,
    unnest(indkey::smallint[], indclass::oid[]) with ordinality k(number, class, place)
    join pg_attribute on attrelid = relation and attnum = number join pg_opclass c on c.oid = class
    join pg_amop on (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3) join pg_operator o on o.oid = amopopr
  order by place;
end;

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

-- A value as JSON, or else as its text: JSON cannot hold everything, and not every type can be trusted.
create or replace function realtime._json_of(value anyelement) returns jsonb
language plpgsql stable strict set search_path = pg_catalog, pg_temp as $$
begin
  if pg_typeof(value)::oid < 16384 or realtime._is_trusted_type(pg_typeof(value), current_user) then -- Built-in types need no query.
    return to_jsonb(value);
  elsif (select typcategory = 'A' from pg_type where oid = pg_typeof(value)) then
    return to_jsonb(concat(value)::text[]);
  end if;
  return to_jsonb(concat(value));
exception when others or assert_failure then
  return to_jsonb(left(concat(value), realtime._max_payload_bytes() + 1)); -- A longer one is left out as too large.
end $$;

-- The columns of a topic, each with the text that follows it. A value that could contain the first character of that text,
-- and so pass for two values, has it percent-encoded. shape is a regular expression for the value, valid in Postgres and in Go.
create or replace function realtime._topic_fields(relation oid, definition jsonb)
returns table (place bigint, name text, type oid, literal text, separator text, encoded text, shape text)
language sql stable
begin atomic
  select place, f.name, f.type, literal, separator,
    regexp_replace(upper(encode(convert_to(separator, 'UTF8'), 'hex')), '(..)', E'%\\1', 'g'),
    coalesce(fixed, '[^' || replace(separator, E'\\', E'\\\\') || ']*', unencoded, '.*')
  from unnest(realtime._text_array(definition -> 'fields'), (realtime._text_array(definition -> 'literals'))[2:]) with ordinality p(written, literal, place)
    left join realtime._followed_columns(relation, definition) f using (written),
    lateral (select coalesce((select nullif(typbasetype, 0) from pg_type where oid = f.type), f.type)) b(base),
    lateral (select case when base = any ('{int2,int4,int8,numeric,float4,float8}'::regtype[]) then '[0-9.e+-]+|-?Infinity|NaN'
      when base = 'bool'::regtype then 'true|false' when base = 'uuid'::regtype then '[0-9a-f-]{36}' end) u(unencoded),
    lateral (select case when f.type = any ('{int2,int4,int8}'::regtype[]) then '-?[0-9]+' when f.type = 'uuid'::regtype then '[0-9a-f-]{36}'
      when f.type = 'date'::regtype then '[0-9]+-[0-9]+-[0-9]+(?: BC)?|-?infinity' end) known(fixed),
    lateral (select case when fixed is null and place < cardinality(realtime._text_array(definition -> 'fields')) then nullif(left(literal, 1), '') end) s(separator);
end;

create or replace function realtime._quote_regex(literal text) returns text
language sql immutable return regexp_replace(literal, E'([][\\\\^$.|?*+(){}])', E'\\\\\\1', 'g');

-- A regular expression for the topics that a watch can send to, with the types that its columns have now. A column stands for any
-- text if its type is unknown: it is gone, an earlier version made the triggers, or the snapshot is older than an ALTER TABLE.
create or replace function realtime._topic_pattern(relation oid, definition jsonb) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  is_current constant boolean := definition ? 'live' -- An earlier version wrote no such member, and encoded no separator.
    and not exists (select from pg_attribute where attrelid = relation and not realtime._is_latest(xmax));
begin
  return concat('(?s)^', realtime._quote_regex(definition -> 'literals' ->> 0), (
    select string_agg(case when is_current and type is not null then '(?:' || shape || ')' else '.*' end || realtime._quote_regex(literal), '' order by place)
    from realtime._topic_fields(relation, definition)), '$');
end $$;

-- The values that a topic has for the template's columns, or NULL if it does not fit.
create or replace function realtime._topic_values(relation oid, definition jsonb, topic text) returns text[]
language sql stable
begin atomic
  with fields as (select * from realtime._topic_fields(relation, definition))
  select array(select coalesce(replace(replace(m[place], encoded, separator), '%25', '%'), m[place]) from fields order by place)
  from regexp_match(topic, concat('^', realtime._quote_regex(definition -> 'literals' ->> 0),
    (select string_agg('(' || shape || ')' || realtime._quote_regex(literal), '' order by place) from fields), '$')) m
  where m is not null;
end;

-- SQL for an object with these members. A function takes at most 100 arguments.
create or replace function realtime._object_sql(names text[], expressions text[]) returns text
language sql stable
return (select coalesce(string_agg(part, ' || ' order by chunk), $$'{}'::jsonb$$) from (
  select place / 50, format('jsonb_build_object(%s)', string_agg(format('%L, %s', name, expression), ', ' order by place))
  from unnest(names, expressions) with ordinality m(name, expression, place) where expression is not null group by 1) parts(chunk, part));

-- SQL that reads the row called row_name, for the table as it is now, to be run as runs_as. Careful SQL is slower,
-- and no value makes it raise. topic is NULL if one of its columns is gone. path is the search path that the condition needs,
-- if any. texts has the text of the values that JSON does not give back exactly, for policies to judge.
-- columns are the names of the image's members, and images their expressions.
-- version changes whenever SQL that was made earlier would no longer do.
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
        then 'case when num_nulls(%1$s) = 0 then concat(%1$s) end' end, value) order by attnum)) end
  into columns, images, all_plain, texts
  from pg_attribute join pg_type t on t.oid = atttypid join pg_type base on base.oid = coalesce(nullif(t.typbasetype, 0), t.oid),
    lateral (select (realtime._address_of(relation, attnum))[3]) n(name), format('%s.%I', row_name, name) value,
    lateral (select not careful and realtime._is_trusted_type(atttypid, runs_as)) p(plain)
  where attrelid = relation and attnum > 0 and not attisdropped and attgenerated <> 'v' and (listed is null or attnum = any (listed));
  -- The whole row is faster, and goes on working when a column is added. An inheritance child's row may have more columns.
  -- A live table leaves virtual columns out, or its rows would have values where its events have NULL.
  if listed is null and all_plain and not exists (select from pg_inherits join pg_class c on c.oid = inhrelid where inhparent = relation and not relispartition)
     and not exists (select from pg_attribute where attrelid = relation and attgenerated = 'v' and definition -> 'live' = 'true') then
    image := format('to_jsonb(%s.*)', row_name);
  else
    image := realtime._object_sql(columns, images);
  end if;

  -- PL/pgSQL fixes the type of each column that an expression names.
  version := to_hex(hashtextextended(concat_ws(' ', realtime._address_of(relation), topic, condition, image, texts, key, operations, array(
    select format_type(atttypid, null) from pg_attribute where attrelid = relation and attnum > 0
      and strpos(concat(topic, condition, image, texts, key), format('%s.%I', row_name, attname)) > 0 order by attname)), 0));
end $$;
