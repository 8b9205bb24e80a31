-- Keeps a copy of a database from sending the original's webhooks. docs/webhooks.md has the rule.

-- Whether a node may send: only if its address or its keys are those of a node that has sent before,
-- or if none has. Nodes ask before every lease, since a database can be restored while they run.
create or replace function realtime._may_send_webhooks(server text, fingerprint bigint) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  -- The cluster's identifier tells apart two servers that are both reached as, say, db:5432.
  here constant text := format('%s/%s (cluster %s)', server, current_database(), (pg_control_system()).system_identifier);
  recorded realtime.webhook_senders;
  allowed boolean;
begin
  -- A database that has never had a webhook records no sender, so its copies are not held.
  if not exists (select from realtime.webhooks) then
    return true;
  end if;
  select coalesce(bool_or(address = here or keys_fingerprint = fingerprint), true) into allowed
  from realtime.webhook_senders where not held;

  select * into recorded from realtime.webhook_senders where address = here and keys_fingerprint = fingerprint;
  if not found then
    insert into realtime.webhook_senders (address, keys_fingerprint, held) values (here, fingerprint, not allowed) on conflict do nothing;
  elsif recorded.held = allowed or recorded.last_seen < now() - (case when allowed then '10 minutes' else '10 seconds' end)::interval then
    -- Rows that a user's open transaction has locked are skipped, here and below.
    update realtime.webhook_senders set held = not allowed, last_seen = now()
    where ctid = (select ctid from realtime.webhook_senders where address = here and keys_fingerprint = fingerprint for update skip locked);
  else
    return allowed;
  end if;

  -- Keys and addresses that are no longer in use are forgotten, since a copy may be given them later.
  if allowed then
    delete from realtime.webhook_senders where ctid = any (array(
      select ctid from realtime.webhook_senders where last_seen < now() - interval '1 hour' for update skip locked));
  end if;
  return allowed;
end $$;

-- Whether a row of realtime.webhook_senders is that of a node that is held and still running.
create or replace function realtime._is_held_now(held boolean, last_seen timestamptz) returns boolean
language sql stable return held and last_seen > now() - interval '30 seconds';

-- Lets the nodes that are held send. If none is held, as before the first node starts on a restored
-- database, it forgets the earlier senders instead, so that the next node to ask may send.
create or replace function realtime.release_webhook_hold() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  update realtime.webhook_senders set held = false where realtime._is_held_now(held, last_seen);
  if not found then
    delete from realtime.webhook_senders;
  end if;
end $$;
