-- Webhooks are for the owner, the nodes and whom allow_webhooks names. No client role has any of this, service_role included.
-- The views call these, which reveal nothing.
grant execute on function realtime._manages_webhooks, realtime._webhook_state, realtime._webhook_origin, realtime._readable_response,
  realtime._is_held_now to public;

do $$
begin
  grant select on realtime.webhook_stats, realtime.webhook_endpoints, realtime.webhook_log, realtime.webhook_dead_letters to pgcast_bridge;
  grant execute on function
    realtime.add_webhook, realtime.update_webhook, realtime.set_webhook_retries, realtime.remove_webhook(bigint),
    realtime.remove_webhook(text, text),
    realtime.webhook_id, realtime.pause_webhook, realtime.resume_webhook, realtime.rotate_webhook_secret,
    realtime.test_webhook, realtime.redeliver, realtime.release_webhook_hold, realtime._may_send_webhooks,
    realtime._webhook_cursor, realtime._enqueue_webhooks, realtime._release_webhook_cursor, realtime._switch_webhooks_off,
    realtime._record_webhook_attempts, realtime._lease_webhooks, realtime._claim_webhook_deliveries, realtime._release_webhooks,
    realtime._next_webhook_due, realtime._tidy_webhooks
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
