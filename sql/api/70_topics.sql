-- A watch's topic template, and the topics that fit it.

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
