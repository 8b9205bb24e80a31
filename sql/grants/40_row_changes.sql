-- The owner of any table may call these. All but _record_watches and _forget_watch run with the caller's rights.
grant select (relation, xmax) on realtime.paused_tables to public;
grant select on sequence realtime.pause_in_use to public;
grant select (relation, kind, function, runs_as, options, operations, problem, name, outdated, origin_only) on realtime.generated_triggers to public;
grant select (relation, kind, name, runs_as, definition, columns, numbered_in) on realtime.watch_definitions to public;
grant select (relation, columns) on realtime.published_tables to public;
grant insert (relation, for_watch, payload) on realtime.signal_inbox to public;
grant execute on function
  realtime._wake_unless_paused, realtime._is_too_large, realtime._numbers_too_large, realtime._close_function,
  -- Reading a row.
  realtime._published_as, realtime._address_of, realtime._identity_of, realtime._table_named, realtime._family, realtime._text_array,
  realtime._numbering, realtime._followed_columns, realtime._key_of, realtime._is_trusted_type, realtime._json_of,
  realtime._topic_fields, realtime._topic_pattern, realtime._quote_regex, realtime._object_sql, realtime._row_sql,
  -- What triggers call.
  realtime._reports_for, realtime._reload_payload, realtime._ask_for_reload,
  realtime._is_latest, realtime._current_table, realtime._describe_watch, realtime._planned_family, realtime._planned_watch, realtime._watch_for,
  realtime._watched_table, realtime._has_trusted_owner, realtime._trusts_condition, realtime._is_mirror, realtime._stays_paused,
  realtime._event_of, realtime._payload_of, realtime._read_side, realtime._read_change, realtime._trim_payload, realtime._store_change,
  realtime._is_ready, realtime._needs_ordering, realtime._keep_order, realtime._repeat_final_value,
  -- Making and removing triggers.
  realtime._fill_template, realtime._side_source, realtime._trigger_source_code, realtime._write_triggers,
  realtime._claim_table, realtime._drop_triggers, realtime._make_triggers, realtime._remove_watch,
  realtime._column_named, realtime._split_template, realtime._can_send, realtime._require_sending_owner, realtime._needs_callers_path, realtime._bind_condition,
  realtime._watch_definition, realtime._live_problem, realtime._require_own_topics, realtime._make_watch, realtime._record_watches, realtime._forget_watch, realtime._make_capture,
  realtime.watch, realtime.unwatch(regclass, text), realtime.unwatch(text, text), realtime.enable_changes, realtime.disable_changes
to public;

do $$
begin
  grant execute on function
    realtime._find_captured, realtime._reconcile, realtime._review_watches, realtime._refresh_triggers, realtime._review_topic, realtime._was_reloaded
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
