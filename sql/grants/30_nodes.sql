do $$
begin
  grant execute on function
    realtime._heartbeat, realtime._node_stopped,
    realtime._bus_key, realtime._bus_write, realtime._bus_read, realtime._bus_expire
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
