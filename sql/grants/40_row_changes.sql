-- The owner of any table may call these. They run with the caller's rights.
grant select (relation, xmax) on realtime.paused_tables to public;
grant select (relation, kind, function, runs_as, options, operations, problem) on realtime.generated_triggers to public;
grant select (relation, columns) on realtime.published_tables to public;
grant insert (change) on realtime.capture to public;
grant execute on function
  realtime._wake_unless_paused, realtime._is_too_large, realtime._numbers_too_large,
  realtime._address_of, realtime._identity_of, realtime._trigger_source, realtime._oid_in_cluster, realtime._follow_columns, realtime._warn_not_watched,
  realtime._is_unaltered, realtime._stays_paused, realtime._trusts_owner, realtime._condition_query,
  realtime._trigger_targets, realtime._needs_row_triggers, realtime._owner_of_own_table, realtime._drop_triggers,
  realtime._changed_rows, realtime._first_row_step, realtime._lock_triggers, realtime._make_triggers,
  realtime._column_named, realtime._template_parts, realtime._can_send, realtime._require_sending_owner, realtime._warn_topic_too_long,
  realtime._condition_step, realtime._watch_events, realtime._watch_steps, realtime._make_watch, realtime.watch, realtime.unwatch,
  realtime._capturing, realtime._trimmed_image, realtime._carried_change, realtime._make_capture, realtime.enable_changes, realtime.disable_changes
to public;

do $$
begin
  grant execute on function
    realtime._find_captured, realtime._reconcile
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
