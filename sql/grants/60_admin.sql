-- The status has counts only, so monitoring roles may read it. A view's functions run with the reader's rights.
grant select on realtime.status, realtime.node_status to pg_monitor;
grant execute on function realtime._node_timeout, realtime._partition_health, realtime._webhook_enqueue_lag to pg_monitor;

-- The admin API acts as service_role, except on webhooks and the status that counts them, which stay with the bridge's own role.
do $$
begin
  grant select on realtime.status, realtime.node_status to pgcast_bridge;
  grant execute on function realtime._node_timeout to pgcast_bridge;
  grant execute on function realtime.search_messages, realtime._stored_message, realtime.busiest_topics,
    realtime._sending_tables, realtime._pause_table, realtime._require_sendable
  to service_role;
  grant select (retention, webhook_retention, webhook_log_retention, notify, paused),
    update (retention, webhook_retention, webhook_log_retention) on realtime.settings to service_role;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
