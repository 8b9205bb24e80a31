-- The shipped policies call these as whichever role sends or joins.
grant execute on function realtime._client_role, realtime._is_stand_in, realtime._usable_role, realtime._may_use_stand_in to public;

-- The stand-in of 29_client_roles.sql can read messages only while it is needed, and is the owner's alone.
do $$
declare
  needed constant boolean := num_nulls(to_regrole('anon'), to_regrole('authenticated'), to_regrole('service_role')) > 0
    and (select pg_get_userbyid(datdba) = current_user from pg_database where datname = current_database());
begin
  if needed then
    grant select on realtime.messages to pg_database_owner;
    -- The secret key passes as it would by pgcast_service_role. The name has this policy tried before any that could raise an error.
    perform realtime._ensure_policy('realtime.messages', '~pgcast_stand_in', 'realtime._is_stand_in', $policy$to pg_database_owner
      using (realtime._client_role() = 'service_role' and realtime._is_stand_in())$policy$);
    -- If the database is given to another role, that role inherits the grant, and must read nothing by it.
    perform realtime._ensure_policy('realtime.messages', '_pgcast_stand_in', 'realtime._is_stand_in',
      'as restrictive for select to pg_database_owner using ((select realtime._is_stand_in()))');
  elsif exists (select from pg_policy where polrelid = 'realtime.messages'::regclass and polname = '_pgcast_stand_in') then
    revoke select on realtime.messages from pg_database_owner;
    drop policy if exists "~pgcast_stand_in" on realtime.messages;
    drop policy _pgcast_stand_in on realtime.messages;
  end if;
end $$;

do $$
begin
  grant execute on function realtime._acting_role to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
