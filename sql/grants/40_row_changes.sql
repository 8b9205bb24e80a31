-- The owner of any table may call these. They run with the caller's rights.
grant select (relation, xmax) on realtime.paused_tables to public;
grant select (relation, kind, function, runs_as, options, operations, problem) on realtime.generated_triggers to public;
grant select (relation, columns) on realtime.published_tables to public;
grant insert (change) on realtime.capture to public;
grant execute on function
  realtime.announce_unless_paused, realtime.is_too_large, realtime.numbers_too_large,
  realtime.address_of, realtime.identity_of, realtime.trigger_source, realtime.oid_in_cluster, realtime.follow_columns, realtime.warn_not_watched,
  realtime.is_unaltered, realtime.stays_paused, realtime.trusts_owner, realtime.condition_query,
  realtime.trigger_targets, realtime.needs_row_triggers, realtime.owner_of_own_table, realtime.drop_triggers,
  realtime.changed_rows, realtime.first_row_step, realtime.lock_triggers, realtime.make_triggers,
  realtime.column_named, realtime.template_parts, realtime.can_send, realtime.require_sending_owner, realtime.warn_topic_too_long,
  realtime.condition_step, realtime.watch_events, realtime.watch_steps, realtime.make_watch, realtime.watch, realtime.unwatch,
  realtime.capturing, realtime.trimmed_image, realtime.carried_change, realtime.make_capture, realtime.enable_changes, realtime.disable_changes,
  realtime.select_policies, realtime.judged_columns, realtime.verdicts_query, realtime.policy_test, realtime.filter_test
to public;

do $$
begin
  grant execute on function
    realtime.find_captured, realtime.reconcile, realtime.describe_captured, realtime.bind_policies, realtime.judge_images
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
