-- The policies that pgcast ships. The first two functions are PL/pgSQL so that they are not inlined:
-- Postgres would set them up for every send and check, although a user's policy mostly decides.
-- They lead to users' policies on realtime.channels, and so keep the caller's search path.

create or replace function realtime._shipped_read(topic text) returns boolean
language plpgsql stable as $$
begin
  return realtime._claim_grants('read', topic) or realtime._channel_grants('{subscribe,publish}', topic);
end $$;

-- Whether a channel stores messages is not the client's to choose, so a channel grants no 'persistence'.
create or replace function realtime._shipped_write(topic text, extension text) returns boolean
language plpgsql as $$
begin
  return case
    when realtime._claim_grants('write', topic) then true
    when extension operator(pg_catalog.<>) 'persistence' and realtime._channel_grants('{publish}', topic) then true
    else realtime._refuse_send(topic)
  end;
end $$;

-- Closes a disabled channel to clients, whatever else would let them in. Only a trial
-- row has no event, so sends do not pay for this.
create or replace function realtime._shipped_restriction(topic text, event text) returns boolean
language sql stable
return event is not null or realtime._client_role() = 'service_role' or not realtime._channel_is_disabled(topic);

-- Postgres tries permissive policies from the last name to the first, so with these
-- names a send that another policy allows does not pay for them.
select realtime._ensure_policy('realtime.messages', '_pgcast_read', 'realtime._shipped_read',
  'for select using (realtime._shipped_read(topic))');
select realtime._ensure_policy('realtime.messages', '_pgcast_write', 'realtime._shipped_write',
  'for insert with check (realtime._shipped_write(topic, extension))');
select realtime._ensure_policy('realtime.messages', '_pgcast_enabled', 'realtime._shipped_restriction',
  'as restrictive using (realtime._shipped_restriction(topic, event))');

-- Users' policies ask about realtime.topic(), which any session can set. Their answer must not hold for another topic's rows.
select realtime._ensure_policy('realtime.messages', '_pgcast_topic', 'realtime.topic',
  'as restrictive using ((topic = realtime.topic()) is not false)');

-- Only a superuser can give a role BYPASSRLS. The second policy is for when the owner turns on row-level security for channels.
select realtime._ensure_policy(relation, 'pgcast_service_role', null, 'to service_role using (true) with check (true)')
from unnest('{realtime.messages, realtime.channels}'::regclass[]) relation where to_regrole('service_role') is not null;
