-- Looking through stored messages, for the dashboard and for psql. An index on time or event would
-- slow every send, so these go by seq, which follows time, and read a bounded number of rows.

-- The seq from which messages are no older than a moment, by bisection.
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

-- The start of a payload, without the id that send adds. Only a small one is printed for that.
create or replace function realtime._preview(payload jsonb, binary_payload bytea, id uuid) returns text
language sql stable
return case
  when payload is null then octet_length(binary_payload)::text || ' bytes'
  when pg_column_size(payload) > 16384 or realtime._numbers_too_large(payload) then '(large)'
  when payload -> 'id' = to_jsonb(id) then left((payload - 'id')::text, 200)
  else left(payload::text, 200)
end;

-- Up to 50 messages, newest first, out of at most 100,000 rows, or what a slow disk gives in a second.
-- topic may be a pattern. Unless next is NULL there are more rows to look at: pass it as before.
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
      items := items || jsonb_build_object('seq', m.seq, 'id', m.id, 'inserted_at', m.inserted_at, 'topic', m.topic, 'event', m.event,
        'private', m.private, 'sender', m.sender, 'preview', realtime._preview(m.payload, m.binary_payload, m.id));
      exit when id is not null;
    end if;
    scanned := scanned + 1;
    if scanned = 100000 or jsonb_array_length(items) = 50 or (scanned % 100 = 0 and clock_timestamp() > deadline) then
      next := m.seq;
      exit;
    end if;
  end loop;
end $$;

-- One message, with its payload as subscribers get it: left out if it is too large.
create or replace function realtime._stored_message(at_seq bigint) returns setof jsonb
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select jsonb_build_object('seq', seq, 'id', id, 'inserted_at', inserted_at, 'topic', topic, 'event', event, 'private', private,
    'sender', sender, 'extension', extension, 'payload', json_text, 'binary_payload', encode(bytes, 'base64'),
    'too_large', num_nonnulls(json_text, bytes) = 0 and num_nonnulls(payload, binary_payload) > 0)
  from realtime.messages, realtime._read_payload(seq, inserted_at) where seq = at_seq limit 1
$$;

-- The topics with the most stored messages in the last five minutes. Where those are over 20,000,
-- the newest stand for them. Rates run from the first message counted.
create or replace function realtime.busiest_topics()
returns table (topic text, private boolean, messages bigint, per_second float8, bytes bigint, last_at timestamptz)
language sql stable security definer set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off as $$
  with recent as (
    select topic, private, inserted_at, coalesce(pg_column_size(payload), pg_column_size(binary_payload)) as bytes
    from realtime.messages where seq >= (select realtime._seq_at(now() - interval '5 minutes')) order by seq desc limit 20000),
  span as (
    select greatest(extract(epoch from now() - min(inserted_at)), case when count(*) < 20000 then 10 else 0.001 end) as seconds from recent)
  select topic, private, count(*), (count(*) / (select seconds from span))::float8, sum(bytes), max(inserted_at)
  from recent group by topic, private order by count(*) desc, topic limit 10
$$;

-- realtime.pause and realtime.unpause with the owner's rights, which they need. It takes a name from
-- sending_tables, since making a regclass takes rights on the table's schema. False if there is no such table.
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
