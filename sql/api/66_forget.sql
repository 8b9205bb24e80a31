-- Erasing a topic's stored payloads.
--
-- The rows stay, because a cursor of any topic may be anchored on one. Each gets the payload below,
-- so whoever was still due the message learns that it is gone.

create or replace function realtime._forgotten_payload() returns jsonb
language sql immutable return '{"error": "forgotten"}'::jsonb;

-- Returns how many it erased. The origin -1 is bridge.OriginErased, and the expiry keeps them from replay and history.
-- A client's message keeps an empty sender, or it would pass for the application's.
create or replace function realtime._erase_messages(erasure realtime.erasures) returns bigint
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
  erased bigint;
begin
  update realtime.messages set
    payload = realtime._forgotten_payload(), binary_payload = null, sender = left(sender, 0),
    origin = -1, expires_at = erasure.erased_at, updated_at = erasure.erased_at
  where topic collate "C" between erasure.topic and erasure.topic and seq <= erasure.seq and origin is distinct from -1;
  get diagnostics erased = row_count;
  return erased;
end $$;

-- An endpoint may have echoed a payload, so its logged answers go too.
create or replace function realtime._erase_dead_letters(erasure realtime.erasures) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  with erased as (
    update realtime.webhook_failures set payload = realtime._forgotten_payload(), binary_payload = null, sender = left(sender, 0)
    where topic = erasure.topic and sent_at < erasure.erased_at and payload is distinct from realtime._forgotten_payload()::text
    returning message_id)
  update realtime.webhook_attempts set response = null
  where message_id = any (array(select message_id from erased)) and topic = erasure.topic and response is not null;
end $$;

-- Erases the copies that webhooks hold. It needs READ COMMITTED, to see what each lock's last holder did.
-- Nodes wait for these locks, so it runs only just before a commit.
create or replace function realtime._finish_erasure(erasure realtime.erasures) returns void
language plpgsql set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  queues bigint[];
  pending uuid[];
begin
  -- Messages may have committed since the call.
  perform realtime._erase_messages(erasure);
  -- This may wait for somebody's redeliver, which it must not do while it holds up the nodes.
  perform realtime._erase_dead_letters(erasure);
  queues := array(
    select id from realtime.webhooks where realtime._pattern_matches(channel, erasure.topic)
    union all select webhook_id from realtime.webhook_queues where webhook_id not in (select id from realtime.webhooks));
  if queues <> '{}' then
    -- A node may be copying the payloads as they were.
    perform from realtime.webhook_enqueuer for update;
    perform realtime._lock_webhook_queues(queues);
    with erased as (
      update realtime.webhook_deliveries set payload = realtime._forgotten_payload(), binary_payload = null, sender = left(sender, 0)
      where webhook_id = any (queues) and topic = erasure.topic and sent_at < erasure.erased_at
      returning message_id)
    select array_agg(message_id) into pending from erased;
    -- A delivery may have become a dead letter before the lock.
    perform realtime._erase_dead_letters(erasure);
  end if;
  update realtime.webhook_attempts set response = null
  where topic = erasure.topic and response is not null and message_id = any (pending || array(
    select id from realtime.messages where topic collate "C" between erasure.topic and erasure.topic and seq <= erasure.seq));
  update realtime.erasures set finished = true where id = erasure.id;
end $$;

create or replace function realtime._finish_erasure_at_commit() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if current_setting('transaction_isolation') = 'read committed' then
    perform realtime._finish_erasure(new);
  end if;
  return null;
end $$;

select realtime._ensure_trigger('realtime.erasures', 'finish_erasure', 'realtime._finish_erasure_at_commit',
  'create constraint trigger finish_erasure after insert on realtime.erasures deferrable initially deferred
   for each row execute function realtime._finish_erasure_at_commit()');

-- A step of upkeep: finishes an erasure that a transaction of a stricter isolation level left, and describes that.
create or replace function realtime._tend_erasures(cutoff timestamptz) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  erasure realtime.erasures;
begin
  -- A day of messages expires only once all of it is past the cut-off.
  delete from realtime.erasures where finished and erased_at < cutoff - interval '2 days';
  select * into erasure from realtime.erasures where not finished order by erased_at limit 1;
  if not found or current_setting('transaction_isolation') <> 'read committed' then
    return null;
  end if;
  perform realtime._finish_erasure(erasure);
  return 'finished erasing a topic';
end $$;

-- Erases the payloads of the private and the public topic of that name, and returns how many messages that was.
create or replace function realtime.forget(topic text) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  erasure realtime.erasures;
begin
  if topic is null then
    raise exception 'forget needs a topic, and was given NULL' using errcode = 'null_value_not_allowed';
  end if;
  insert into realtime.erasures (topic, seq)
  select forget.topic, last_value - (not is_called)::integer from realtime.message_seq returning * into erasure;
  return realtime._erase_messages(erasure);
end $$;
