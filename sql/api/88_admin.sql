-- Searching stored messages, and the admin API's small commands. An index on time or event would slow
-- every send. So a search uses the index on seq, which rises with time, and reads a bounded number of rows.

-- Finds, by bisection, the first seq whose message was inserted at or after a moment.
create or replace function realtime._seq_at(moment timestamptz) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  low bigint := 0;
  high bigint := coalesce((select max(seq) from realtime.messages), 0) + 1;
  middle bigint;
begin
  while low < high loop
    middle := (low + high) / 2;
    if (select inserted_at from realtime.messages where seq >= middle order by seq limit 1) < moment then
      low := middle + 1;
    else
      high := middle;
    end if;
  end loop;
  return low;
end $$;

-- The start of a payload, without the id that send adds. A large payload is not converted to text, which would be slow.
create or replace function realtime._preview(payload jsonb, binary_payload bytea, id uuid) returns text
language sql stable
return case
  when payload is null then octet_length(binary_payload)::text || ' bytes'
  when pg_column_size(payload) > 16384 or realtime._numbers_too_large(payload) then '(large)'
  when payload -> 'id' = to_jsonb(id) then left((payload - 'id')::text, 200)
  else left(payload::text, 200)
end;

-- Returns up to 50 messages, newest first. It stops reading after 100,000 rows or one second. topic may be
-- a pattern. If next is not NULL, there are more rows to search: pass it as the argument before.
create or replace function realtime.search_messages(topic text default null, event text default null,
  since timestamptz default null, until timestamptz default null, id uuid default null, before bigint default null,
  out items jsonb, out next bigint)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
as $$
declare
  -- Concurrent senders take their time and their seq in slightly different orders.
  slack constant interval := '1 second';
  deadline constant timestamptz := statement_timestamp() + interval '1 second';
  m record;
  scanned integer := 0;
begin
  items := '[]';
  for m in execute format(
    'select seq, id, inserted_at, topic, event, private, sender, payload, binary_payload from realtime.messages where seq >= $1 and seq < $2 %s seq desc',
    case when strpos(topic, '%') = 0 then 'and topic collate "C" between $3 and $3 order by topic collate "C" desc,' else 'order by' end)
    using case when since is null then 0 else realtime._seq_at(since - slack) end,
      least(before, case when until is not null then realtime._seq_at(until + slack) end, 9223372036854775807), topic
  loop
    if (realtime._pattern_matches(topic, m.topic) and m.event = event and m.id = id
        and m.inserted_at >= since and m.inserted_at <= until) is not false and m.event is not null then
      -- A full page has a next one only if a further message matches.
      if jsonb_array_length(items) = 50 then
        next := m.seq + 1;
        exit;
      end if;
      items := items || jsonb_build_object('seq', m.seq, 'id', m.id, 'inserted_at', m.inserted_at, 'topic', m.topic, 'event', m.event,
        'private', m.private, 'sender', m.sender, 'preview', realtime._preview(m.payload, m.binary_payload, m.id));
      exit when id is not null;
    end if;
    scanned := scanned + 1;
    if scanned = 100000 or (scanned % 100 = 0 and clock_timestamp() > deadline) then
      next := m.seq;
      exit;
    end if;
  end loop;
end $$;

-- One message with its payload. A payload that is too large to deliver is left out.
create or replace function realtime._stored_message(at_seq bigint) returns setof jsonb
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select jsonb_build_object('seq', seq, 'id', id, 'inserted_at', inserted_at, 'topic', topic, 'event', event, 'private', private,
    'sender', sender, 'extension', extension, 'payload', json_text, 'binary_payload', encode(bytes, 'base64'),
    'too_large', num_nonnulls(json_text, bytes) = 0 and num_nonnulls(payload, binary_payload) > 0)
  from realtime.messages, realtime._read_payload(seq, inserted_at) where seq = at_seq limit 1
$$;

-- Calls realtime.pause or realtime.unpause with the owner's rights. It takes the table's name as _sending_tables
-- gives it, because a cast to regclass needs rights on the table's schema. It returns false if there is no such table.
create or replace function realtime._pause_table(name text, paused boolean) returns boolean
language plpgsql strict security definer set search_path = pg_catalog, pg_temp as $$
declare
  relation regclass := (select g.relation from realtime.generated_triggers g where g.relation::text = _pause_table.name limit 1);
begin
  if relation is null then
    return false;
  elsif paused then
    perform realtime.pause(relation);
  else
    perform realtime.unpause(relation);
  end if;
  return true;
end $$;

-- Raises an error where realtime.send would only warn.
create or replace function realtime._require_sendable(payload jsonb, event text, topic text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  problem text := coalesce(realtime._send_problem(payload is not null, event, topic, true), case
    when topic = '' then 'topic is empty'
    when realtime._numbers_too_large(payload) or realtime._is_too_large(payload) then format('payload is over %s bytes', realtime._max_payload_bytes())
  end);
begin
  if problem is not null then
    raise exception 'the %', problem using errcode = 'invalid_parameter_value';
  elsif (select paused from realtime.settings) then
    raise exception 'all sending is paused' using errcode = 'object_not_in_prerequisite_state', hint = 'Run: select realtime.unpause();';
  end if;
end $$;

-- Refuses a change that was based on old values. expected has the fields that the caller saw, and present is the row now.
create or replace function realtime._require_unchanged(present jsonb, expected jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  field text := (select min(key) from jsonb_each(expected) where present -> key is distinct from value);
begin
  if field is not null then
    raise exception '% has meanwhile been changed to %', field, coalesce(present -> field, 'null')
      using errcode = 'object_not_in_prerequisite_state', column = field, hint = 'Nothing was saved. Start again from the present value.';
  end if;
end $$;
