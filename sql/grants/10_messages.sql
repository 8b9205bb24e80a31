-- Any role may try to send; policies decide. The columns left out are ones that nobody may forge.
grant usage on schema realtime to public;
grant insert (id, topic, extension, event, payload, binary_payload, private, direct) on realtime.messages to public;
grant usage on sequence realtime.message_seq to public;
grant usage, update on sequence realtime.lastval_kept to public;
-- UPDATE allows nextval but not lastval.
grant update on sequence realtime.lastval_unknown to public;
grant select on sequence realtime.ring_until, realtime.ring_always to public;
grant execute on function
  realtime.send, realtime.send_binary, realtime.broadcast_changes,
  realtime._send_problem, realtime._warn_not_sent, realtime._stored_payload, realtime._payload_too_large,
  realtime._max_payload_bytes, realtime._max_name_bytes, realtime._wake_once, realtime._wake_nodes, realtime._wakeups_are_wanted,
  realtime._next_seq, realtime._lastval_of_owner, realtime._try_policies, realtime._set_client, realtime._failure_verdict,
  realtime._try_unstorable_row,
  realtime.topic, realtime.claims, realtime.subject, realtime._is_client, realtime._claim_grants,
  realtime._shipped_read, realtime._shipped_write, realtime._refuse_send
to public;

do $$
begin
  grant select on realtime.messages to anon, authenticated, service_role;
  grant execute on function realtime.revoke to service_role;
  grant execute on function
    realtime._install_problem, realtime._node_start, realtime._request_wakeups, realtime._take_snapshot, realtime._cursor_is_valid, realtime._read_page,
    realtime._poll, realtime._read_payloads, realtime._replay, realtime._public_history_start, realtime._store,
    realtime._sandbox, realtime._close_function, realtime._policy_check_call, realtime._check_policies, realtime._insert_trial_rows,
    realtime._inserts_run_users_code,
    realtime.upkeep, realtime._upkeep_step
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
