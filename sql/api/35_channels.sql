-- Channels: which one decides for a topic, what it grants, and how nodes learn of changes.

create or replace function realtime.channel_name() returns text
language sql stable return realtime.topic();

-- The channel that decides for a topic, or NULLs: the one with the most literal characters,
-- and of those the strictest. No policy may hide it, or a looser one would take its place.
create or replace function realtime._channel_of(topic text,
  out id uuid, out enabled boolean, out access text, out store_client_messages boolean, out max_payload_bytes integer)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set row_security = off
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
  prefixes text[] := realtime._topic_prefixes(topic);
begin
  select c.id, c.enabled, c.access, c.store_client_messages, c.max_payload_bytes
  into id, enabled, access, store_client_messages, max_payload_bytes
  from realtime.channels c
  where c.prefix = any (prefixes) and realtime._pattern_matches(c.pattern, topic)
  order by length(replace(c.pattern, '%', '')) desc,
    c.enabled, array_position(array['policies', 'subscribe', 'publish'], c.access), c.max_payload_bytes,
    strpos(c.pattern, '%') > 0, c.pattern collate "C"
  limit 1;
end $$;

-- Every private join asks, and mostly no channel is disabled.
create or replace function realtime._channel_is_disabled(topic text) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set row_security = off set enable_seqscan = off as $$
begin
  if not exists (select from realtime.channels where not enabled) then
    return false;
  end if;
  return (realtime._channel_of(topic)).enabled is false;
end $$;

-- Whether the topic's channel has one of these kinds of access, and the present role is signed
-- in and may see it. Policies on realtime.channels go by channel_name(), so it must be this topic.
-- Those policies may rely on the caller's search path, so this keeps it and qualifies every name.
create or replace function realtime._channel_grants(accesses text[], topic text) returns boolean
language plpgsql stable as $$
declare
  channel pg_catalog.record;
begin
  if realtime._client_role() operator(pg_catalog.=) 'anon' or (topic operator(pg_catalog.=) realtime.topic()) is not true or not realtime._is_client() then
    return false;
  end if;
  channel := realtime._channel_of(topic);
  if (channel.enabled and channel.access operator(pg_catalog.=) any (accesses)) is not true then
    return false;
  elsif not pg_catalog.row_security_active('realtime.channels'::pg_catalog.regclass) then
    return true;
  end if;
  return exists (select from realtime.channels c where c.id operator(pg_catalog.=) channel.id);
end $$;

-- A private send that insists on an enabled channel. Like send, it runs with the caller's rights.
create or replace function realtime.publish(channel text, event text, payload jsonb) returns uuid
language plpgsql as $$
declare
  problem pg_catalog.text := realtime._send_problem(payload is not null, event, channel, true);
  message_id pg_catalog.uuid := pg_catalog.gen_random_uuid();
  outer_topic pg_catalog.text := pg_catalog.current_setting('realtime.topic', true);
  enabled boolean;
begin
  if problem is not null then
    perform realtime._warn_not_sent(problem);
    return null;
  end if;
  enabled := (realtime._channel_of(channel)).enabled;
  if enabled is null then
    raise exception 'no channel matches "%"', channel using errcode = 'undefined_object',
      hint = 'Insert a pattern that matches it into realtime.channels, or use realtime.send, which needs none.';
  elsif not enabled then
    raise exception 'channel "%" is disabled', channel using errcode = 'object_not_in_prerequisite_state',
      hint = 'Enable it in realtime.channels, or use realtime.send, which does not ask.';
  end if;
  if not realtime._wake_unless_paused(message_id) then
    return null;
  end if;
  payload := realtime._stored_payload(payload, message_id, channel);
  channel := pg_catalog.set_config('realtime.topic', channel, true);
  insert into realtime.messages (id, topic, extension, event, payload, private, direct)
  values (message_id, channel, 'broadcast', event, payload, true, false);
  channel := pg_catalog.set_config('realtime.topic', outer_topic, true);
  return message_id;
end $$;

create or replace function realtime._check_channel() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  new.pattern := realtime._checked_pattern(new.pattern);
  if tg_op = 'UPDATE' then
    new.updated_at := now();
  end if;
  return new;
end $$;

-- realtime.revoke for the topics of a pattern. A node compares a pattern with every topic that
-- it has, so a transaction names at most 100, and after that has all subscriptions checked, once.
create or replace function realtime._revoke_pattern(pattern text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  named integer := coalesce(nullif(current_setting('realtime.revoked_patterns', true), ''), '0');
begin
  if named > 100 then
    return;
  elsif named = 100 then
    perform realtime.revoke(null);
  elsif strpos(pattern, '%') = 0 then
    perform realtime.revoke(pattern);
  else
    insert into realtime.signals (kind, topic, payload)
    select 'revoke', '', jsonb_build_object('pattern', pattern) where realtime._wake_once(null);
  end if;
  perform set_config('realtime.revoked_patterns', (named + 1)::text, true);
end $$;

create or replace function realtime._after_channel_change() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  harmless constant text[] := array['description', 'updated_at'];
begin
  if tg_op = 'TRUNCATE' then
    perform realtime.revoke(null);
  elsif to_jsonb(old) - harmless is distinct from to_jsonb(new) - harmless then
    perform realtime._revoke_pattern(pattern)
    from (select old.pattern union select new.pattern) changed(pattern) where pattern is not null;
  end if;
  return null;
end $$;

select realtime._ensure_trigger('realtime.channels', 'check_channel', 'realtime._check_channel',
  'create trigger check_channel before insert or update on realtime.channels for each row execute function realtime._check_channel()');
select realtime._ensure_trigger('realtime.channels', 'channel_changed', 'realtime._after_channel_change',
  'create trigger channel_changed after insert or update or delete on realtime.channels for each row execute function realtime._after_channel_change()');
select realtime._ensure_trigger('realtime.channels', 'channels_emptied', 'realtime._after_channel_change',
  'create trigger channels_emptied after truncate on realtime.channels execute function realtime._after_channel_change()');
