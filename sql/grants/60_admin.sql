-- The status has counts only, so monitoring roles may read it. A view's functions run with the reader's rights.
grant select on realtime.status, realtime.node_status to pg_monitor;
grant execute on function realtime._node_timeout, realtime._node_silence, realtime._partition_health, realtime._webhook_enqueue_lag to pg_monitor;

-- The admin API acts as service_role. No client role may reach webhooks or the status, so for those it uses the node's own role.
do $$
begin
  grant select on realtime.status, realtime.node_status to pgcast_bridge;
  grant execute on function realtime._node_timeout, realtime._node_silence, realtime._stored_per_second, realtime._silent_nodes,
    realtime._webhook_path, realtime._events_problem, realtime._create_webhook, realtime._edit_webhook, realtime._rotate_secret
  to pgcast_bridge;
  grant execute on function realtime.search_messages, realtime._stored_message, realtime.busiest_topics, realtime._rank_topics,
    realtime._sending_tables, realtime._pause_table, realtime._require_sendable, realtime._require_unchanged
  to service_role;
  grant select (retention, webhook_retention, webhook_log_retention, notify, paused),
    update (retention, webhook_retention, webhook_log_retention) on realtime.settings to service_role;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
