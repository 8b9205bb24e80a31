-- The shipped policies. Making a policy makes senders wait, so each is made once and
-- only calls a function, which can be replaced freely.

create or replace function realtime.shipped_read(topic text) returns boolean
language sql stable return realtime.claim_grants('read', topic);

create or replace function realtime.shipped_write(topic text) returns boolean
language sql return case when realtime.claim_grants('write', topic) then true else realtime.refuse_send(topic) end;

do $$
declare
  present name[] := array(select polname from pg_policy where polrelid = 'realtime.messages'::regclass);
begin
  -- Postgres tries permissive policies from the last name to the first, so with these
  -- names a send that another policy allows does not pay for them.
  if '_pgcast_read' <> all (present) then
    create policy _pgcast_read on realtime.messages for select using (realtime.shipped_read(topic));
  end if;
  if '_pgcast_write' <> all (present) then
    create policy _pgcast_write on realtime.messages for insert with check (realtime.shipped_write(topic));
  end if;
  -- A policy, because only a superuser can give a role BYPASSRLS.
  if 'pgcast_service_role' <> all (present) and to_regrole('service_role') is not null then
    create policy pgcast_service_role on realtime.messages to service_role using (true) with check (true);
  end if;
end $$;
