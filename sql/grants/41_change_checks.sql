-- A check calls these as the subscriber's role. They only read the catalog.
grant execute on function realtime._policies_apply, realtime._select_policies, realtime._policy_test to public;

do $$
begin
  grant execute on function
    realtime._find_tables, realtime._spell_keys, realtime._describe_captured, realtime._check_rows, realtime._parse_policies, realtime._find_orphans,
    realtime._find_successors,
    -- _check_rows runs with its caller's rights, and calls these.
    realtime._policy_columns, realtime._policy_dependencies, realtime._unreachable_schemas, realtime._path_with_types,
    realtime._granting_tables, realtime._policy_calls, realtime._policy_lookups, realtime._test_before_horizon,
    realtime._filter_test, realtime._is_json, realtime._verdicts_query, realtime._check_loop, realtime._sandboxed, realtime._address_of, realtime._identity_of
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
