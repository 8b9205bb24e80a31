-- It runs with its caller's rights, and any role may be a client's.
grant execute on function realtime._select_rows to public;

do $$
begin
  grant execute on function realtime.forget to service_role;
  grant execute on function realtime._history_restrictions, realtime._select_rows_call, realtime._readable_rows, realtime._watched_topics to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
