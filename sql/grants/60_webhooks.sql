-- Webhooks are for the owner and the bridge. No client role has any of this, service_role included.
-- The views call these, which reveal nothing.
grant execute on function realtime.manages_webhooks, realtime.webhook_state, realtime.webhook_origin, realtime.readable_response to public;

do $$
begin
  grant select on realtime.webhook_stats, realtime.webhook_endpoints, realtime.webhook_log, realtime.webhook_dead_letters to pgcast_bridge;
  grant execute on function
    realtime.add_webhook, realtime.update_webhook, realtime.remove_webhook(bigint), realtime.remove_webhook(text, text),
    realtime.webhook_id, realtime.pause_webhook, realtime.resume_webhook, realtime.rotate_webhook_secret,
    realtime.test_webhook, realtime.redeliver,
    realtime.webhook_cursor, realtime.enqueue_webhooks, realtime.release_webhook_cursor, realtime.switch_webhooks_off,
    realtime.record_webhook_attempts, realtime.lease_webhooks, realtime.claim_webhook_deliveries, realtime.release_webhooks,
    realtime.next_webhook_due, realtime.tidy_webhooks
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
