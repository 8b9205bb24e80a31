-- realtime.cursor checks for itself that its caller may send.
grant execute on function realtime.cursor, realtime._cursor to public;

do $$
begin
  grant execute on function realtime._read_rows, realtime._live_watches_without_index to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
