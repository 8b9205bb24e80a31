-- Sending. These functions run with the caller's rights, so policies apply. Those that every send
-- calls have no SET clause, which would slow it, and so they qualify every name.
--
-- A send sets realtime.topic for the policies that check its INSERT, and then puts the old value back.

create or replace function realtime._max_payload_bytes() returns integer
language sql immutable return 3000000;

create or replace function realtime._max_name_bytes() returns integer
language sql immutable return 1000;

-- NULL if the message can be sent. Inlined into its callers.
create or replace function realtime._send_problem(has_payload boolean, event text, topic text, private boolean) returns text
language sql immutable
return case
  when has_payload and private is not null
    and octet_length(topic) <= realtime._max_name_bytes() and octet_length(event) <= realtime._max_name_bytes() then null
  when topic is null then 'topic is NULL'
  when event is null then 'event is NULL'
  when not has_payload then 'payload is NULL'
  when private is null then 'private is NULL'
  when octet_length(topic) > realtime._max_name_bytes() then 'topic is over ' || realtime._max_name_bytes()::text || ' bytes'
  else 'event is over ' || realtime._max_name_bytes()::text || ' bytes'
end;

create or replace function realtime._warn_not_sent(problem text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  raise warning 'WarnSendingBroadcastMessage: %; nothing was sent', problem
    using hint = case problem when 'topic is NULL'
      then 'In a trigger, NEW is NULL on DELETE: build the topic from coalesce(NEW.id, OLD.id).'
      else 'The rest of the transaction goes on.' end;
end $$;

-- Warns, and gives the payload that is sent in place of one that is too large.
create or replace function realtime._payload_too_large(topic text) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  raise warning 'WarnSendingBroadcastMessage: the payload for topic "%" is over % bytes; subscribers get an error in its place',
    topic, realtime._max_payload_bytes() using hint = 'Send a key, and let clients fetch the rest.';
  return '{"error": "payload_too_large"}';
end $$;

-- Whether a payload's numbers alone are too large. Postgres prints 1e100000 in full, so printing
-- a payload to measure it could take seconds, and then fail. Only large payloads come here.
create or replace function realtime._numbers_too_large(payload jsonb) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  -- abs() turns away what is no number, and more cheaply than type() would.
  extreme constant jsonpath := 'strict $.**{last} ? (exists (@.abs() ? (@ > 1e40 || @ < 1e-40)))';
  number jsonb;
  printed integer := 0;
begin
  if jsonb_path_exists(payload, extreme) then
    for number in select jsonb_path_query(payload, extreme) loop
      printed := printed + octet_length(number::text);
      exit when printed > realtime._max_payload_bytes();
    end loop;
  end if;
  return printed > realtime._max_payload_bytes();
exception when statement_too_complex then
  return true; -- Nested thousands of levels deep.
end $$;

-- Apart from such numbers, text is at most six times the size of jsonb, so small payloads need not be printed.
create or replace function realtime._is_too_large(payload jsonb) returns boolean
language sql stable
return (pg_column_size(payload) > realtime._max_payload_bytes() / 6 or pg_column_compression(payload) is not null)
  and (realtime._numbers_too_large(payload) or octet_length(payload::text) > realtime._max_payload_bytes());

-- The payload as it is stored: an object gets the message's id unless it has one.
create or replace function realtime._stored_payload(payload jsonb, message_id uuid, topic text) returns jsonb
language sql
return case
  when realtime._is_too_large(payload) then realtime._payload_too_large(topic)
  when jsonb_typeof(payload) = 'object' then jsonb_object(array['id', message_id::text]) || payload
  else payload
end;

create or replace function realtime.send(payload jsonb, event text, topic text, private boolean default true) returns void
language plpgsql as $$
declare
  problem pg_catalog.text := realtime._send_problem(payload is not null, event, topic, private);
  message_id pg_catalog.uuid := pg_catalog.gen_random_uuid();
  outer_topic pg_catalog.text := pg_catalog.current_setting('realtime.topic', true);
begin
  if problem is not null then
    perform realtime._warn_not_sent(problem);
    return;
  elsif not realtime._wake_unless_paused(message_id) then
    return;
  end if;
  payload := realtime._stored_payload(payload, message_id, topic);
  topic := pg_catalog.set_config('realtime.topic', topic, true);
  insert into realtime.messages (id, topic, extension, event, payload, private, direct)
  values (message_id, topic, 'broadcast', event, payload, private, false);
  topic := pg_catalog.set_config('realtime.topic', outer_topic, true);
end $$;

create or replace function realtime.send_binary(payload bytea, event text, topic text, private boolean default true) returns void
language plpgsql as $$
declare
  problem pg_catalog.text := realtime._send_problem(payload is not null, event, topic, private);
  message_id pg_catalog.uuid := pg_catalog.gen_random_uuid();
  outer_topic pg_catalog.text := pg_catalog.current_setting('realtime.topic', true);
  replacement pg_catalog.jsonb;
begin
  if problem is not null then
    perform realtime._warn_not_sent(problem);
    return;
  elsif not realtime._wake_unless_paused(message_id) then
    return;
  elsif pg_catalog.octet_length(payload) operator(pg_catalog.>) realtime._max_payload_bytes() then
    replacement := realtime._payload_too_large(topic);
    payload := null;
  end if;
  topic := pg_catalog.set_config('realtime.topic', topic, true);
  insert into realtime.messages (id, topic, extension, event, payload, binary_payload, private, direct)
  values (message_id, topic, 'broadcast', event, replacement, payload, private, false);
  topic := pg_catalog.set_config('realtime.topic', outer_topic, true);
end $$;

create or replace function realtime.broadcast_changes(
  topic_name text, event_name text, operation text, table_name text, table_schema text,
  new record, old record, level text default 'ROW') returns void
language plpgsql as $$
declare
  ignored pg_catalog.text;
begin
  if level operator(pg_catalog.=) 'STATEMENT' then
    raise exception 'Failed to process the row: broadcast_changes needs a FOR EACH ROW trigger';
  elsif (operation operator(pg_catalog.=) any ('{INSERT,UPDATE,DELETE}')) is not true then
    raise exception 'Failed to process the row: the operation is %, not INSERT, UPDATE or DELETE', operation;
  end if;
  -- An assignment, because PERFORM would start an executor.
  ignored := realtime.send(
    pg_catalog.jsonb_build_object('record', new, 'old_record', old, 'operation', operation, 'table', table_name, 'schema', table_schema),
    event_name, topic_name);
end $$;
