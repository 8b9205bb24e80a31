do $$
begin
  grant execute on function realtime.heartbeat, realtime.node_stopped to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
