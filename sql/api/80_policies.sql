-- The shipped policies. Making a policy makes senders wait, so each is made once and
-- only calls a function, which can be replaced freely. The first two are not SQL: inlined,
-- they would be set up for every send and probe, although a user's policy mostly decides.

create or replace function realtime._shipped_read(topic text) returns boolean
language plpgsql stable as $$
begin
  return realtime._claim_grants('read', topic) or realtime._channel_grants('{subscribe,publish}', topic);
end $$;

-- Whether a channel stores messages is not the client's to choose, so it grants no 'persistence'.
create or replace function realtime._shipped_write(topic text, extension text) returns boolean
language plpgsql as $$
begin
  return case
    when realtime._claim_grants('write', topic) then true
    when extension <> 'persistence' and realtime._channel_grants('{publish}', topic) then true
    else realtime._refuse_send(topic)
  end;
end $$;

-- Closes a disabled channel to clients, whatever else would let them in. Only a probe's
-- row has no event, so sends do not pay for this.
create or replace function realtime._shipped_restriction(topic text, event text) returns boolean
language sql stable
return event is not null or current_user = 'service_role' or not realtime._channel_is_disabled(topic);

do $$
declare
  present name[] := array(select polname from pg_policy where polrelid = 'realtime.messages'::regclass);
begin
  -- Postgres tries permissive policies from the last name to the first, so with these
  -- names a send that another policy allows does not pay for them.
  if '_pgcast_read' <> all (present) then
    create policy _pgcast_read on realtime.messages for select using (realtime._shipped_read(topic));
  end if;
  if '_pgcast_write' <> all (present) then
    create policy _pgcast_write on realtime.messages for insert with check (realtime._shipped_write(topic, extension));
  end if;
  if '_pgcast_enabled' <> all (present) then
    create policy _pgcast_enabled on realtime.messages as restrictive using (realtime._shipped_restriction(topic, event));
  end if;
  -- A policy, because only a superuser can give a role BYPASSRLS.
  if 'pgcast_service_role' <> all (present) and to_regrole('service_role') is not null then
    create policy pgcast_service_role on realtime.messages to service_role using (true) with check (true);
  end if;
  -- For when the owner turns on row-level security there.
  if to_regrole('service_role') is not null
     and not exists (select from pg_policy where polrelid = 'realtime.channels'::regclass and polname = 'pgcast_service_role') then
    create policy pgcast_service_role on realtime.channels to service_role using (true) with check (true);
  end if;
end $$;
