do $$
begin
  grant execute on function
    realtime._recent_sends, realtime._send_test_message, realtime._notify_mode, realtime._is_paused,
    realtime._sending_tables, realtime._partition_health, realtime._overdue_upkeep, realtime._users_of_retired,
    realtime._retired_functions, realtime._retired_views, realtime._webhook_enqueue_lag
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
