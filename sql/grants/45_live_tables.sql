-- realtime.cursor checks for itself that its caller may send.
grant execute on function realtime.cursor, realtime._cursor to public;
