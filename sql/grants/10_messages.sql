-- Any role may try to send; policies decide. The columns left out are ones that nobody may forge.
grant usage on schema realtime to public;
grant insert (id, topic, extension, event, payload, binary_payload, private, direct) on realtime.messages to public;
grant usage on sequence realtime.message_seq to public;
grant select on sequence realtime.ring_until, realtime.ring_always to public;
grant execute on function
  realtime.send, realtime.send_binary, realtime.broadcast_changes,
  realtime.send_problem, realtime.warn_not_sent, realtime.stored_payload, realtime.payload_too_large,
  realtime.max_payload_bytes, realtime.max_name_bytes, realtime.announce, realtime.ring,
  realtime.topic, realtime.claims, realtime.subject, realtime.is_client, realtime.claim_grants,
  realtime.shipped_read, realtime.shipped_write, realtime.refuse_send
to public;

do $$
begin
  grant select on realtime.messages to anon, authenticated, service_role;
  grant execute on function realtime.revoke to service_role;
  grant execute on function
    realtime.bridge_start, realtime.may_sleep, realtime.take_mark, realtime.cursor_holds, realtime.read_page,
    realtime.read_on, realtime.read_payloads, realtime.replay, realtime.public_horizon, realtime.store,
    realtime.probe, realtime.probe_all, realtime.plant_probes, realtime.become_client, realtime.upkeep
  to pgcast_bridge;
exception when undefined_object then
  null; -- The installer has said which roles an administrator must make.
end $$;
