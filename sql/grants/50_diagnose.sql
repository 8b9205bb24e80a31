do $$
begin
  grant execute on function
    realtime.recent_sends, realtime.send_test_message, realtime.notify_mode, realtime.is_paused,
    realtime.sending_tables, realtime.partition_health, realtime.webhook_enqueue_lag
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
