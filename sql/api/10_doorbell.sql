-- The doorbell. NOTIFY makes every commit on the server take turns, so a transaction
-- rings at most once, and only while a bridge is idle and has asked for it.

-- A silent transaction holds the advisory lock until it ends, which tells may_sleep that
-- a message can still commit unannounced. The lock comes before the look at the lease, and
-- may_sleep sets the lease before it tries the lock, so one always sees the other.
-- False, with no ring, for a pausable message while sending is paused.
create or replace function realtime._wake_nodes(message_id uuid, pausable boolean) returns boolean
language plpgsql as $$
declare
  mode bigint := pg_catalog.pg_sequence_last_value('realtime.ring_always');
  ignored text;
begin
  if mode = 2 and pausable then
    return false;
  elsif mode is distinct from 1 then
    ignored := pg_catalog.set_config('realtime.announced', case mode when 2 then 'paused' else 'on' end, true)
      || pg_catalog.pg_try_advisory_xact_lock_shared(1885823859, 1)::text;
    if (pg_catalog.pg_sequence_last_value('realtime.ring_until')
        > pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) * 1000) is not true then
      return true;
    end if;
  end if;
  perform pg_catalog.pg_notify('realtime', coalesce(message_id::text, ''));
  return true;
end $$;

-- Always true, so that it can stand in an expression. Inlined into its callers.
create or replace function realtime._wake_once(message_id uuid) returns boolean
language sql
return case when current_setting('realtime.announced', true) = 'on' then true else realtime._wake_nodes(message_id, false) end;

-- Like announce, but false while sending is paused: the message must then be left out.
create or replace function realtime._wake_unless_paused(message_id uuid) returns boolean
language sql
return case when current_setting('realtime.announced', true) = 'on' then true else realtime._wake_nodes(message_id, true) end;

-- What send does by itself, for rows that are inserted directly. A CHECK constraint would be
-- parsed anew for every send, as the trigger's condition is, which is why that is a bare column.
create or replace function realtime._after_direct_insert() returns trigger
language plpgsql as $$
begin
  if new.payload is not null and new.binary_payload is not null then
    raise exception 'a message has either payload or binary_payload, not both'
      using errcode = 'check_violation', constraint = 'messages_payload_exclusive';
  end if;
  if new.event is not null then
    perform realtime._wake_once(new.id);
  end if;
  return null;
end $$;

-- Asks to be rung for a while. True means that every message from now on will ring;
-- false that some transaction may commit silently; NULL that the bell must not be used.
create or replace function realtime._request_wakeups(lease_ms integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- A full queue fails the commits that notify, and so does PREPARE TRANSACTION.
  if (select notify from realtime.settings) = 'never'
     or pg_notification_queue_usage() > 0.25
     or current_setting('max_prepared_transactions') <> '0' then
    return null;
  end if;
  perform setval('realtime.ring_until', (date_part('epoch', clock_timestamp()) * 1000)::bigint + lease_ms);
  return pg_try_advisory_xact_lock(1885823859, 1);
end $$;

create or replace function realtime._apply_settings() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform setval('realtime.ring_always', case when paused then 2 else (notify = 'always')::integer end) from realtime.settings;
  return null;
end $$;

-- Only where absent: making a trigger would make senders wait.
do $$
begin
  if not exists (select from pg_trigger where tgrelid = 'realtime.messages'::regclass and tgname = 'direct_insert') then
    create trigger direct_insert after insert on realtime.messages
      for each row when (new.direct) execute function realtime._after_direct_insert();
    -- Deferred, because a rollback does not undo setval.
    create constraint trigger apply_settings after update on realtime.settings
      deferrable initially deferred for each row execute function realtime._apply_settings();
  end if;
end $$;
