-- The steps that a trigger function takes for a row. A change has two sides, the old row and the new one.
-- A side without a topic is one that subscribers do not see: it does not exist, or does not meet the condition.

create or replace function realtime._event_of(old_topic text, new_topic text) returns text
language sql immutable
return case when old_topic is null then 'INSERT' when new_topic is null then 'DELETE' else 'UPDATE' end;

-- What is stored for a change: a watch's message, or a captured row. Postgres inlines this,
-- so a side without a topic is never converted, and a whole row is converted only once.
create or replace function realtime._payload_of(is_watch boolean, id uuid, event text, address text[], relation jsonb, fired_on oid,
  old_topic text, new_topic text, old_image anyelement, new_image anyelement, old_texts jsonb, new_texts jsonb) returns jsonb
language sql as $$
  select case when old_topic is null and new_topic is null then '{}'
    when is_watch then pg_catalog.jsonb_build_object(
      'id', id, 'table', address[2], 'record', case when new_topic is not null then new_image end, 'schema', address[1],
      'operation', event, 'old_record', case when old_topic is not null then old_image end)
    else pg_catalog.jsonb_build_object(
      'type', event, 'oid', relation, 'tableoid', fired_on::bigint,
      'old', case when old_topic is not null then old_image end, 'old_text', case when old_topic is not null then old_texts end,
      'new', case when new_topic is not null then new_image end, 'new_text', case when new_topic is not null then new_texts end) end
$$;

-- A new owner of the table could give a column a type that makes the condition run a cast or a function of theirs.
create or replace function realtime._trusts_condition(relation oid, definition jsonb, role name) returns boolean
language sql stable
return definition ->> 'bound' is null or realtime._has_trusted_owner(relation, role) or not exists (
  select from realtime._followed_columns(relation, definition) join pg_attribute a on (attrelid, attnum) = (relation, number)
  where definition -> 'tested' ? written and (format_type(type, null) <> definition -> 'tested' ->> written and (type >= 16384 or definition ->> 'path' is not null)
    or not realtime._is_latest(a.xmax)));

-- One side of the slow path. A warning never quotes an error's message, which may contain a value that the writer may not read.
create or replace function realtime._read_side(watch jsonb, side anyelement, out key text, out topic text, out image jsonb, out texts jsonb)
language plpgsql set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  condition constant text := 'select ' || (watch ->> 'condition');
  passes boolean := true;
  problem text;
  is_broken boolean := false;
begin
  if num_nulls(side) = 1 then
    return;
  elsif watch ->> 'topic' is null then
    problem := 'a column of its topic is gone';
  elsif watch -> 'definition' ? 'bound' and not realtime._trusts_condition((watch ->> 'relation')::oid, watch -> 'definition', current_user) then
    problem := 'the table has a new owner, and a column of the condition has a new type';
  elsif condition is not null then
    begin
      perform set_config('search_path', coalesce(watch ->> 'path', 'pg_catalog, pg_temp'), true);
      execute condition into passes using side;
      perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    exception when others or assert_failure then
      problem := 'its condition failed with SQLSTATE ' || sqlstate;
      is_broken := sqlstate like '42%' or sqlstate = '3F000'; -- A name or a right is gone, so the row may well have been sent before.
    end;
  end if;
  if problem is not null then
    raise warning 'WarnSendingBroadcastMessage: a row of % is not sent, because %', watch ->> 'name', problem
      using hint = 'See the view realtime.watches.';
  end if;
  if is_broken then
    perform realtime._ask_for_reload(watch, 'its condition is no longer valid');
  end if;
  execute format(case when passes and problem is null then 'select %s, %s, %s, %s' else 'select %s, null, null, null' end,
    coalesce(watch ->> 'key', 'null'), watch ->> 'topic', watch ->> 'image', coalesce(watch ->> 'texts', 'null'))
  into key, topic, image, texts using side;
end $$;

-- The slow path: for an altered table, for a row that made the generated code raise, and for a value that is repeated.
create or replace function realtime._read_change(watch jsonb, operation text, fired_on oid, old anyelement, new anycompatible,
  out old_key text, out new_key text, out old_topic text, out new_topic text, out payload jsonb)
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  before record;
  after record;
begin
  if watch -> 'operations' ? operation then
    before := realtime._read_side(watch, old);
    after := realtime._read_side(watch, new);
    payload := realtime._payload_of(watch -> 'definition' ->> 'kind' = 'watch', gen_random_uuid(), realtime._event_of(before.topic, after.topic),
      realtime._text_array(watch -> 'address'), watch -> 'relation', fired_on, before.topic, after.topic, before.image, after.image, before.texts, after.texts);
    select before.key, after.key, before.topic, after.topic into old_key, new_key, old_topic, new_topic;
  end if;
exception when others or assert_failure then
  perform realtime._ask_for_reload(watch, 'reading a row failed with SQLSTATE ' || sqlstate);
end $$;

-- An oversize change keeps its key. It loses the columns over 8 KiB, and the largest of the rest past 100 KiB for a side.
create or replace function realtime._trim_payload(watch jsonb, payload jsonb) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if pg_column_size(payload) < 60000000 and not realtime._is_too_large(payload) then -- A larger one might not be printable.
    return payload;
  elsif payload ? 'id' then
    raise warning 'WarnSendingBroadcastMessage: a change of % is over % bytes; subscribers get only its key and its small columns',
      watch ->> 'name', realtime._max_payload_bytes();
  end if;
  return payload || (
    with images as (select * from jsonb_each(payload) i(member, image) where jsonb_typeof(image) = 'object'),
    sizes as (
      select member like 'old%' as side, key, sum(case when pg_column_size(value) <= 8192 and realtime._numbers_too_large(value)
        then 8193 else pg_column_size(value) end) as size
      from images, jsonb_each(image) group by 1, 2),
    totals as (select *, sum(size) over (partition by side order by size, key) as total from sizes)
    select jsonb_object_agg(member, image - array(select key from totals where (size > 8192 or total > 102400) and not watch -> 'key_columns' ? key))
    from images) || case when payload ? 'id' then '{"error": "payload_too_large"}'::jsonb else '{"trimmed": true}' end;
end $$;

-- Whether a message can be inserted as it is, with nothing for _store_change to do. If so, this has woken the nodes.
create or replace function realtime._is_ready(id uuid, old_topic text, new_topic text, payload jsonb) returns boolean
language sql
return case when coalesce(old_topic = new_topic, true) and octet_length(coalesce(new_topic, old_topic)) <= realtime._max_name_bytes()
  and pg_column_size(payload) <= realtime._max_payload_bytes() / 6 and not row_security_active('realtime.messages'::regclass)
  then realtime._wake_once(id) end;

-- Stores a change. A row that moves to another topic leaves the old one as a DELETE and enters the new one as an INSERT.
create or replace function realtime._store_change(watch jsonb, old_topic text, new_topic text, payload jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  topic text := coalesce(new_topic, old_topic);
  id constant uuid := payload ->> 'id';
  outer_topic text;
begin
  if old_topic <> new_topic then
    perform realtime._store_change(watch, old_topic, null, payload || '{"operation": "DELETE", "record": null}');
    perform realtime._store_change(watch, null, new_topic, payload || jsonb_build_object('id', gen_random_uuid(), 'operation', 'INSERT', 'old_record', null));
    return;
  elsif topic is null or (watch -> 'definition' -> 'skip_unchanged' = 'true' and payload -> 'old_record' = payload -> 'record') then
    return;
  elsif octet_length(topic) > realtime._max_name_bytes() then
    perform realtime._warn_not_sent(format('topic is over %s bytes', realtime._max_name_bytes()));
    return;
  elsif pg_column_size(payload) > realtime._max_payload_bytes() / 6 then
    payload := realtime._trim_payload(watch, payload);
  end if;

  if id is null then -- A captured row.
    insert into realtime.signal_inbox values ((watch ->> 'relation')::oid, false, payload);
    return;
  elsif realtime._wake_once(id) and row_security_active('realtime.messages'::regclass) then
    if current_setting('session_replication_role') = 'replica' and not watch ? 'guarded' then
      begin -- A policy that refuses the message must not stop replication.
        perform realtime._store_change(watch || '{"guarded": true}', old_topic, new_topic, payload);
      exception when others then
        perform realtime._ask_for_reload(watch, 'sending a replicated row failed with SQLSTATE ' || sqlstate);
      end;
      return;
    end if;
    outer_topic := coalesce(current_setting('realtime.topic', true), '');
    topic := set_config('realtime.topic', topic, true); -- Policies may ask for realtime.topic().
  end if;
  insert into realtime.messages (id, topic, extension, event, payload, private, direct)
  values (id, topic, 'broadcast', realtime._event_of(old_topic, new_topic), payload, watch -> 'definition' -> 'private' = 'true', false);
  if outer_topic is not null then
    outer_topic := set_config('realtime.topic', outer_topic, true);
  end if;
end $$;
