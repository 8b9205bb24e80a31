-- Who may use a private topic: what policies can ask, and how rights are given and taken.

create or replace function realtime.topic() returns text
language sql stable return nullif(current_setting('realtime.topic', true), '');

create or replace function realtime.claims() returns jsonb
language sql stable return nullif(current_setting('request.jwt.claims', true), '')::jsonb;

-- The token's subject, whichever claim the node is set to take it from.
create or replace function realtime.subject() returns text
language sql stable
return coalesce(nullif(current_setting('request.jwt.claim.sub', true), ''), realtime.claims() ->> 'sub');

-- Whether the present role is one that nodes give to clients.
create or replace function realtime._is_client() returns boolean
language sql stable
return case when current_user = 'pg_database_owner' then realtime._is_stand_in()
  else coalesce(pg_has_role(to_regrole('pgcast_bridge')::oid, current_user, 'member'), false) end;

-- Whether the token's "pgcast" claim lists the topic under 'read' or 'write'. Only a node's session
-- counts: any other login could set the claim for itself.
create or replace function realtime._claim_grants(action text, topic text) returns boolean
language sql stable
return realtime._is_client() and (current_user = 'pg_database_owner' or pg_has_role(session_user, to_regrole('pgcast_bridge')::oid, 'member'))
  and coalesce(realtime.claims() -> 'pgcast' -> action ? topic, false);

-- Always false, so that the other policies decide. Where there is none for this role
-- it says what to do, which Postgres's own error would not.
create or replace function realtime._refuse_send(topic text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if exists (
    select from pg_policy p, unnest(p.polroles) role
    where p.polrelid = 'realtime.messages'::regclass and p.polpermissive and p.polcmd in ('a', '*')
      and p.polname !~ '^[_~]pgcast_' and (role = 0 or pg_has_role(role, 'usage'))
  ) then
    return false;
  end if;
  raise exception 'no row-level security policy lets role % send to topic "%"', quote_ident(current_user), topic
    using errcode = 'insufficient_privilege', hint = case when current_user in ('anon', 'authenticated')
      then 'Add an INSERT policy on realtime.messages, or make the trigger function SECURITY DEFINER. realtime.allow_send would open every topic to clients.'
      else format('As the owner of schema realtime, run: select realtime.allow_send(%L);', current_user) end;
end $$;

-- The role with that name as typed, or else as SQL would read it.
create or replace function realtime._role_named(role text) returns name
language sql stable return coalesce((select rolname from pg_roles where rolname = role), pg_get_userbyid(role::regrole));

create or replace function realtime.allow_send(role text) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '2s' as $$
declare
  sender name := realtime._role_named(role);
  policy name := 'allow_send ' || case when octet_length(sender) > 50 then md5(sender) else sender end;
begin
  if not exists (select from pg_policy where polrelid = 'realtime.messages'::regclass and polname = policy) then
    execute format('create policy %I on realtime.messages for insert to %I with check (true)', policy, sender);
  end if;
end $$;

-- Makes the nodes check a subject's subscriptions to a private topic again; NULL means all.
-- Those subscriptions get nothing that was sent later until they have passed.
create or replace function realtime.revoke(topic text, subject text default null) returns void
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  insert into realtime.signals (kind, topic, payload)
  select 'revoke', coalesce(topic, ''), jsonb_build_object('subject', subject)
  where realtime._wake_once(null);
end;
