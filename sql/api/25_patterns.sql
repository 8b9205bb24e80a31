-- Topic patterns. % stands for any run of characters; everything else, _ and \ included, is literal.
--
-- A table of patterns needs this column and an index on it. A migration spells the
-- expression out, since it runs before these functions exist:
--
--   prefix text collate "C" generated always as (left(split_part(pattern, '%', 1), 128)) stored
--
-- A topic's patterns are then found without reading the others:
--
--   where prefix = any (realtime._topic_prefixes(topic)) and realtime._pattern_matches(pattern, topic)

-- Inlined into its callers.
create or replace function realtime._pattern_matches(pattern text, topic text) returns boolean
language sql immutable parallel safe
return topic collate "C" like replace(replace(pattern, E'\\', E'\\\\'), '_', E'\\_');

-- Every value of the prefix column that a pattern matching the topic can have.
create or replace function realtime._topic_prefixes(topic text) returns text[]
language plpgsql immutable strict parallel safe set search_path = pg_catalog, pg_temp as $$
declare
  prefixes text[];
begin
  for size in 0..least(length(topic), 128) loop
    prefixes[size + 1] := left(topic, size);
  end loop;
  return prefixes;
end $$;

-- Returns the pattern, or raises an error that says what is wrong with it. The last two
-- cases are mistakes that would otherwise match nothing, and give no sign of it.
create or replace function realtime._checked_pattern(pattern text) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  problem text := case
    when pattern is null then 'is NULL'
    when pattern = '' then 'is empty'
    when octet_length(pattern) > realtime._max_name_bytes() then format('is over %s bytes', realtime._max_name_bytes())
    when pattern ~ '^[[:space:]]|[[:space:]]$' then format('"%s" starts or ends with white space', pattern)
    when strpos(pattern, '*') > 0 then format('"%s" has a *, which is not a wildcard', pattern)
  end;
begin
  if problem is not null then
    raise exception 'the channel pattern %', problem
      using errcode = 'invalid_parameter_value', hint = 'Give a topic, with % for any run of characters: ''order:%''.';
  end if;
  return pattern;
end $$;
