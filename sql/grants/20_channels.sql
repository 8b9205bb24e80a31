-- The shipped policies call these as whichever role sends or joins, and look for the channel's id.
grant execute on function
  realtime.publish, realtime.channel_name, realtime._channel_of, realtime._channel_grants,
  realtime._channel_is_disabled, realtime._shipped_restriction
to public;
grant select (id) on realtime.channels to public;

do $$
begin
  grant select on realtime.channels to authenticated;
  grant select, insert, update, delete on realtime.channels to service_role;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
