-- What earlier versions installed and this one does not. An upgrade cannot drop it at once: a call that is under
-- way goes on with its old body, and so does a trigger that the installer had no right to convert.

create or replace function realtime._retired_functions() returns setof regprocedure
language sql stable
begin atomic
  select oid::regprocedure from pg_proc where pronamespace = to_regnamespace('realtime') and proname = any ('{
    add_day, add_next_day, address_of, advance_webhook_lanes, after_channel_change, after_direct_insert, announce,
    announce_unless_paused, apply_settings, become_client, bind_policies, bridge_start, bus_key, bus_read, bus_turn, bus_write,
    can_send, capturing, carried_change, changed_rows, channel_grants, channel_is_disabled, channel_of, check_channel, check_webhook,
    checked_pattern, claim_grants, claim_webhook_deliveries, close_pause, column_named, condition_query, condition_step, cursor_holds,
    daily_tables, default_grantees, describe_captured, drop_triggers, enqueue_webhooks, filter_test, find_captured, first_row_step,
    follow_columns, has_ended_pause, heartbeat, identity_of, is_client, is_paused, is_small, is_too_large, is_unaltered, judge_images,
    judged_columns, layout_of, lease_webhooks, lock_triggers, lock_webhook_queues, locked_webhook, make_capture, make_triggers,
    make_watch, manages_webhooks, max_name_bytes, max_payload_bytes, may_sleep, needs_row_triggers, new_webhook_lane,
    new_webhook_secret, next_webhook_due, node_stopped, node_timeout, note_expired, notify_mode, numbers_too_large, oid_in_cluster,
    owner_of_own_table, partition_health, pattern_matches, pause_table, payload_too_large, plant_probes, policy_test, preview, probe,
    probe_all, public_horizon, read_on, read_page, read_payload, read_payloads, readable_response, recent_sends, reconcile,
    record_webhook_attempts, refuse_send, release_webhook_cursor, release_webhooks, remove_expired, replay, require_primary,
    require_sendable, require_sending_owner, revoke_pattern, ring, select_policies, send_problem, send_test_message, sending_tables,
    seq_at, server_identity, shipped_read, shipped_restriction, shipped_write, stays_paused, store, stored_message, stored_payload,
    switch_webhooks_off, table_named, take_mark, take_upkeep, tell_of_gap, template_parts, tidy_webhooks, topic_prefixes,
    trigger_source, trigger_targets, trimmed, trimmed_image, trusts_owner, verdicts_query, warn_not_sent, warn_not_watched,
    warn_topic_too_long, watch_events, watch_steps, webhook_cursor, webhook_enqueue_lag, webhook_headers_problem, webhook_lease,
    webhook_origin, webhook_state, webhook_url_problem, webhooks_would_lose}');
end;

create or replace function realtime._retired_views() returns setof regclass
language sql stable
begin atomic
  select oid::regclass from pg_class where relnamespace = to_regnamespace('realtime') and relkind = 'v' and relname = any ('{capture}');
end;

-- Describes whatever else still uses something retired. Postgres tracks no dependencies for a body that is a string.
create or replace function realtime._users_of_retired() returns setof text
language sql stable
begin atomic
  with retired(oid, name) as (
    select oid, proname from pg_proc where oid in (select realtime._retired_functions())
    union all select oid, relname from pg_class where oid in (select realtime._retired_views()))
  select 'function ' || p.oid::regprocedure::text from pg_proc p
  where p.pronamespace <> to_regnamespace('realtime') and p.prosrc ~* 'realtime' and exists (
    select from regexp_matches(p.prosrc, 'realtime"?[[:space:]]*[.][[:space:]]*"?([[:alnum:]_]+)', 'gi') mention
    where lower(mention[1]) in (select name from retired))
  union
  select pg_describe_object(classid, objid, 0) from pg_depend
  where deptype = 'n' and refobjid in (select oid from retired)
    and coalesce((select ev_class from pg_rewrite r where (r.tableoid, r.oid) = (classid, objid)), objid) not in (select oid from retired);
end;

-- Drops all that is retired once nothing can use it, and says so. The first call notes the open transactions, which may
-- have begun before the upgrade, and a later call goes ahead when they have ended. Never call it in the upgrade's own.
create or replace function realtime._drop_retired() returns text
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
  functions text := (select string_agg(f::text, ', ') from realtime._retired_functions() f);
  open_now text[];
begin
  if functions is null then
    return null;
  elsif exists (select from realtime._users_of_retired()) then
    -- Whatever replaces that user may leave calls of it under way, so the wait starts afterwards.
    delete from realtime.upkeep_waits where task = 'retire';
    return null;
  end if;
  open_now := array(
    select virtualxid from pg_locks join pg_stat_activity using (pid)
    where locktype = 'virtualxid' and granted and datname = current_database() and usesysid is not null and pid <> pg_backend_pid());
  insert into realtime.upkeep_waits (task, reason, awaited) values ('retire', '', open_now) on conflict do nothing;
  if (select awaited && open_now from realtime.upkeep_waits where task = 'retire') then
    return null;
  end if;

  -- CASCADE is for the retired views and functions that depend on each other.
  execute format('drop function %s cascade', functions);
  execute coalesce('drop view ' || (select string_agg(v::text, ', ') from realtime._retired_views() v) || ' cascade', '');
  delete from realtime.upkeep_waits where task = 'retire';
  return 'dropped the functions of an earlier version';
end $$;

-- Until then they must be as safe as the present ones.
do $$
declare
  retired regprocedure;
begin
  for retired in
    select f from realtime._retired_functions() f join pg_proc p on p.oid = f
    where ('search_path=pg_catalog, pg_temp' = any (proconfig)) is not true and (prosecdef or prosqlbody is null)
  loop
    execute format('alter function %s set search_path = pg_catalog, pg_temp', retired);
  end loop;
end $$;
