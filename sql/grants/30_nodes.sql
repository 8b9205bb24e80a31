do $$
begin
  grant execute on function
    realtime.heartbeat, realtime.node_stopped, realtime.take_upkeep,
    realtime.bus_key, realtime.bus_write, realtime.bus_read, realtime.bus_turn
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
