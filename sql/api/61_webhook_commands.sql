-- Managing webhooks. docs/webhooks.md is the reference.

-- Locks a webhook for a change.
create or replace function realtime._locked_webhook(webhook bigint) returns realtime.webhooks
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  hook realtime.webhooks;
begin
  select * into hook from realtime.webhooks where id = webhook for update;
  if not found then
    raise exception 'there is no webhook %', coalesce(webhook::text, 'NULL')
      using errcode = 'no_data_found', hint = 'realtime.webhook_endpoints lists them.';
  end if;
  return hook;
end $$;

create or replace function realtime.webhook_id(channel text, url text default null) returns bigint
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  ids bigint[] := array(select w.id from realtime.webhooks w
    where w.channel = webhook_id.channel and (webhook_id.url is null or w.url = realtime._trimmed(webhook_id.url)));
begin
  if cardinality(ids) = 0 then
    raise exception 'channel "%" has no such webhook', channel
      using errcode = 'no_data_found', hint = 'realtime.webhook_endpoints lists them.';
  elsif cardinality(ids) > 1 then
    raise exception 'channel "%" has % webhooks', channel, cardinality(ids)
      using errcode = 'too_many_rows', hint = 'Give the URL too.';
  end if;
  return ids[1];
end $$;

-- NULL leaves a setting as it is.
create or replace function realtime.update_webhook(webhook bigint, url text default null, events text[] default null,
  headers jsonb default null, concurrency integer default null, ordered boolean default null, envelope boolean default null,
  client_messages boolean default null, description text default null) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  hook realtime.webhooks := realtime._locked_webhook(webhook);
begin
  hook.url := coalesce(realtime._trimmed(url), hook.url);
  hook.events := coalesce(events, hook.events);
  hook.headers := coalesce(headers, hook.headers);
  hook.concurrency := coalesce(concurrency, hook.concurrency);
  hook.ordered := coalesce(ordered, hook.ordered);
  hook.envelope := coalesce(envelope, hook.envelope);
  hook.client_messages := coalesce(client_messages, hook.client_messages);
  hook.description := coalesce(description, hook.description);
  perform realtime._check_webhook(hook);
  update realtime.webhooks set url = hook.url, events = hook.events, headers = hook.headers, concurrency = hook.concurrency,
    ordered = hook.ordered, envelope = hook.envelope, client_messages = hook.client_messages, description = hook.description
  where id = webhook;
exception when unique_violation then
  raise exception 'channel "%" has another webhook with that URL', hook.channel using errcode = 'unique_violation';
end $$;

-- NULL goes back to the nodes' pauses, and an empty array means no retries.
create or replace function realtime.set_webhook_retries(webhook bigint, retries interval[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  hook realtime.webhooks := realtime._locked_webhook(webhook);
begin
  hook.retries := retries;
  perform realtime._check_webhook(hook);
  update realtime.webhooks set retries = hook.retries where id = webhook;
end $$;

-- Returns the new secret. Requests carry the old one's signature too until the overlap ends.
create or replace function realtime.rotate_webhook_secret(webhook bigint, overlap interval default '24 hours', secret text default null)
returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  hook realtime.webhooks := realtime._locked_webhook(webhook);
begin
  if (overlap >= '0') is not true then
    raise exception 'the overlap must be an interval of 0 or more' using errcode = 'invalid_parameter_value';
  end if;
  hook.secret := coalesce(realtime._trimmed(secret), realtime._new_webhook_secret());
  perform realtime._check_webhook(hook);
  update realtime.webhooks w set secret = hook.secret, old_secret = w.secret, old_secret_until = now() + overlap
  where id = webhook and w.secret <> hook.secret;
  return hook.secret;
end $$;

-- Returns the secret. For a channel and URL that exist, it applies the settings and keeps the secret.
create or replace function realtime.add_webhook(channel text, url text, events text[] default null,
  headers jsonb default null, concurrency integer default 16, ordered boolean default true, envelope boolean default false,
  client_messages boolean default false, description text default null, secret text default null) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
declare
  hook realtime.webhooks;
begin
  hook.channel := realtime._checked_pattern(add_webhook.channel);
  hook.url := realtime._trimmed(add_webhook.url);
  hook.events := coalesce(add_webhook.events, '{}');
  hook.headers := coalesce(add_webhook.headers, '{}');
  hook.concurrency := add_webhook.concurrency;
  hook.ordered := add_webhook.ordered;
  hook.envelope := add_webhook.envelope;
  hook.client_messages := add_webhook.client_messages;
  hook.description := add_webhook.description;
  hook.secret := coalesce(realtime._trimmed(add_webhook.secret), realtime._new_webhook_secret());
  perform realtime._check_webhook(hook);

  insert into realtime.webhooks (channel, url, events, headers, concurrency, ordered, envelope, client_messages, description, secret)
  values (hook.channel, hook.url, hook.events, hook.headers, hook.concurrency, hook.ordered, hook.envelope,
    hook.client_messages, hook.description, hook.secret)
  on conflict (channel, hashtextextended(url, 0)) do nothing
  returning id into hook.id;
  if found then
    insert into realtime.webhook_queues (webhook_id) values (hook.id);
    return hook.secret;
  end if;
  hook := realtime._locked_webhook(realtime.webhook_id(hook.channel, hook.url));
  perform realtime.update_webhook(hook.id, events => coalesce(add_webhook.events, '{}'), headers => coalesce(add_webhook.headers, '{}'),
    concurrency => add_webhook.concurrency, ordered => add_webhook.ordered, envelope => add_webhook.envelope,
    client_messages => add_webhook.client_messages, description => add_webhook.description);
  return realtime.rotate_webhook_secret(hook.id, secret => coalesce(add_webhook.secret, hook.secret));
end $$;

-- Both return how many were removed. realtime._tidy_webhooks deletes their deliveries later.
create or replace function realtime.remove_webhook(webhook bigint) returns integer
language sql security definer set search_path = pg_catalog, pg_temp as $$
  with removed as (delete from realtime.webhooks where id = webhook returning 1)
  select count(*)::integer from removed
$$;

create or replace function realtime.remove_webhook(channel text, url text default null) returns integer
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select coalesce(sum(realtime.remove_webhook(w.id)), 0)::integer from realtime.webhooks w
  where w.channel = remove_webhook.channel and (remove_webhook.url is null or w.url = realtime._trimmed(remove_webhook.url))
$$;

create or replace function realtime.pause_webhook(webhook bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._locked_webhook(webhook);
  update realtime.webhooks set paused = true where id = webhook;
end $$;

create or replace function realtime.resume_webhook(webhook bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._locked_webhook(webhook);
  update realtime.webhooks set paused = false, resumed_at = clock_timestamp() where id = webhook;
  insert into realtime.webhook_nudges values (webhook, 0);
end $$;

-- Returns a random ordering key. No node is using it, so deliveries can be added to it without the queue's lock.
create or replace function realtime._new_ordering_key() returns bigint
language sql return uuid_hash_extended(gen_random_uuid(), 0);

-- Sends the event pgcast:test to one webhook, whatever its filter, and returns the message's id.
create or replace function realtime.test_webhook(webhook bigint) returns uuid
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  hook realtime.webhooks := realtime._locked_webhook(webhook);
  state text := realtime._webhook_state(hook.paused, hook.resumed_at, (select gone_at from realtime.webhook_queues where webhook_id = webhook));
  message uuid := gen_random_uuid();
begin
  if state <> 'active' then
    raise exception 'webhook % is %', webhook, state
      using errcode = 'object_not_in_prerequisite_state', hint = format('First run: select realtime.resume_webhook(%s);', webhook);
  end if;
  insert into realtime.webhook_deliveries (webhook_id, lane, id, due_at, sent_at, message_id, private, topic, event, payload)
  values (webhook, realtime._new_ordering_key(), 0, now(), now(), message, true, hook.channel, 'pgcast:test',
    jsonb_build_object('id', message, 'test', true)::text);
  insert into realtime.webhook_nudges values (webhook, 1);
  return message;
end $$;

-- Queues again the dead letters that meet every condition given, and returns how many.
-- Those of one topic keep their order among themselves.
create or replace function realtime.redeliver(message_id uuid default null, webhook bigint default null, since timestamptz default null)
returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
declare
  seed bigint := realtime._new_ordering_key();
  total bigint;
begin
  if num_nonnulls(message_id, webhook, since) = 0 then
    raise exception 'redeliver needs a message_id, a webhook or since' using errcode = 'invalid_parameter_value',
      hint = 'For every dead letter: select realtime.redeliver(since => ''-infinity'');';
  elsif webhook is not null then
    perform realtime._locked_webhook(webhook);
  end if;
  with requeued as (
    delete from realtime.webhook_failures f using realtime.webhooks w
    where w.id = f.webhook_id and (redeliver.message_id is null or f.message_id = redeliver.message_id)
      and (webhook is null or f.webhook_id = webhook) and (since is null or f.failed_at >= since)
    returning f.*, case when w.ordered and f.id > 0 then hashtextextended(f.topic, seed) else realtime._new_ordering_key() end as ordering_key),
  queued as (
    insert into realtime.webhook_deliveries
      (webhook_id, lane, id, due_at, sent_at, message_id, private, topic, event, sender, payload, binary_payload)
    select r.webhook_id, r.ordering_key, r.id, case when row_number() over (partition by r.webhook_id, r.ordering_key order by r.id) = 1 then now() end,
      r.sent_at, r.message_id, r.private, r.topic, r.event, r.sender, r.payload, r.binary_payload
    from requeued r returning webhook_id),
  nudged as (insert into realtime.webhook_nudges select webhook_id, count(*) from queued group by webhook_id returning added)
  select coalesce(sum(added), 0) into total from nudged;
  return total;
end $$;
