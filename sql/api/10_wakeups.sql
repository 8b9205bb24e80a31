-- Waking the nodes. NOTIFY makes every commit on the server take turns, so a transaction
-- notifies at most once, and only while a node has asked for it.
--
-- Two sequences hold the state, because every sender reads it and a table would cost a query.
-- ring_until is the time, in epoch milliseconds, until which some node wants notifications.
-- ring_always is 1 while settings.notify is 'always', 2 while sending is paused, and otherwise 0.

create or replace function realtime._wakeups_are_wanted() returns boolean
language sql
return pg_sequence_last_value('realtime.ring_until') > date_part('epoch', clock_timestamp()) * 1000;

-- Notifies if a node wants that. Returns false, and does nothing, for a pausable message during a pause.
--
-- A transaction holds the advisory lock until it ends, which tells _request_wakeups that a message may
-- still commit with no notification. This function takes the lock and then reads the lease, and that
-- one sets the lease and then tries the lock, so one of the two always sees the other.
-- Every sending transaction calls it, so it has no SET clause and qualifies every name.
create or replace function realtime._wake_nodes(message_id uuid, pausable boolean) returns boolean
language plpgsql as $$
declare
  mode bigint := coalesce(pg_catalog.pg_sequence_last_value('realtime.ring_always'), 0);
  paused boolean := mode operator(pg_catalog.=) 2;
  ignored pg_catalog.text;
begin
  if paused and pausable then
    return false;
  elsif mode operator(pg_catalog.<>) 1 then
    ignored := pg_catalog.concat(
      pg_catalog.set_config('realtime.announced', case when paused then 'paused' else 'on' end, true),
      pg_catalog.pg_try_advisory_xact_lock_shared(1885823859, 1));
    if realtime._wakeups_are_wanted() is not true then
      return true;
    end if;
  end if;
  perform pg_catalog.pg_notify('realtime', coalesce(message_id::pg_catalog.text, ''));
  return true;
end $$;

-- Calls _wake_nodes once a transaction. It is always true, so that it can stand in an expression.
create or replace function realtime._wake_once(message_id uuid) returns boolean
language sql
return case when current_setting('realtime.announced', true) = 'on' then true else realtime._wake_nodes(message_id, false) end;

-- Like _wake_once, but false while sending is paused: the message must then be left out.
create or replace function realtime._wake_unless_paused(message_id uuid) returns boolean
language sql
return case when current_setting('realtime.announced', true) = 'on' then true else realtime._wake_nodes(message_id, true) end;

-- Does for a directly inserted row what send does by itself. Postgres would parse a CHECK constraint
-- again for every send, as it does the trigger's condition, which is why that is a bare column.
create or replace function realtime._after_direct_insert() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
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

select realtime._ensure_trigger('realtime.messages', 'direct_insert', 'realtime._after_direct_insert',
  'create trigger direct_insert after insert on realtime.messages
     for each row when (new.direct) execute function realtime._after_direct_insert()');

-- Asks senders to notify for a while. True means that every message from now on will notify, false that
-- an open transaction may commit without doing so, and NULL that NOTIFY must not be used.
create or replace function realtime._request_wakeups(lease_ms integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- A transaction that has notified fails if the queue is full, or if it is prepared.
  if (select notify from realtime.settings) = 'never'
     or pg_notification_queue_usage() > 0.25
     or current_setting('max_prepared_transactions') <> '0' then
    return null;
  end if;
  perform setval('realtime.ring_until', (date_part('epoch', clock_timestamp()) * 1000)::bigint + lease_ms);
  return pg_try_advisory_xact_lock(1885823859, 1);
end $$;

-- Copies the settings to where senders read them.
create or replace function realtime._publish_send_mode() returns void
language sql
begin atomic
  select setval('realtime.ring_always', case when paused then 2 else (notify = 'always')::integer end) from realtime.settings;
end;

create or replace function realtime._apply_settings() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._publish_send_mode();
  return null;
end $$;

-- Deferred, because a rollback does not undo setval.
select realtime._ensure_trigger('realtime.settings', 'apply_settings', 'realtime._apply_settings',
  'create constraint trigger apply_settings after update on realtime.settings
     deferrable initially deferred for each row execute function realtime._apply_settings()');
