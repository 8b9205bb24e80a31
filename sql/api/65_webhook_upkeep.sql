-- Removes a batch of what is too old or belongs to a webhook that was removed. True means that there may be more.
create or replace function realtime._tidy_webhooks() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_custom_plan as $$
declare
  batch constant integer := 5000;
  cutoff timestamptz := now() - (select webhook_retention from realtime.settings);
  log_cutoff timestamptz := now() - (select webhook_log_retention from realtime.settings);
  log_rows integer;
  removed bigint[];
  letters tid[];
  deliveries tid[];
  touched bigint[];
  webhooks bigint[];
  ordering_keys bigint[];
begin
  if not pg_try_advisory_xact_lock(1885823859, 60) then
    return false;
  end if;
  delete from realtime.webhook_attempts where ctid = any (array(
    select ctid from realtime.webhook_attempts where attempted_at < log_cutoff order by attempted_at limit batch));
  get diagnostics log_rows = row_count;
  if log_rows = batch then
    return true;
  end if;

  removed := array(select webhook_id from realtime.webhook_queues except select id from realtime.webhooks);
  -- Rows that a user's redeliver has locked are skipped, since it is about to delete them.
  letters := array(select ctid from realtime.webhook_failures
    where failed_at < cutoff or webhook_id = any (removed) limit batch for update skip locked);
  deliveries := array(select ctid from realtime.webhook_deliveries where queued_at < cutoff or webhook_id = any (removed) limit batch);
  touched := array(select webhook_id from realtime.webhook_failures where ctid = any (letters)
    union select webhook_id from realtime.webhook_deliveries where ctid = any (deliveries));
  perform realtime._lock_webhook_queues(touched || removed);
  with expired_letters as (delete from realtime.webhook_failures where ctid = any (letters) returning webhook_id),
  -- The conditions are checked again, since another row may have taken over a ctid before the queues were locked.
  expired_deliveries as (
    delete from realtime.webhook_deliveries
    where ctid = any (deliveries) and webhook_id = any (touched) and (queued_at < cutoff or webhook_id = any (removed))
    returning webhook_id, lane),
  counted as (
    update realtime.webhook_queues q set expired = expired + gone.total, pending = pending - gone.deliveries, due_floor = '-infinity'
    from (select webhook_id, count(*) as total, count(lane) as deliveries
          from (select * from expired_deliveries union all select webhook_id, null from expired_letters) both_kinds group by 1) gone
    where q.webhook_id = gone.webhook_id)
  select array_agg(webhook_id), array_agg(lane) into webhooks, ordering_keys from expired_deliveries;
  perform realtime._advance_ordering_keys(webhooks, ordering_keys, null);
  insert into realtime.webhook_nudges select unnest(touched), 0;
  if batch in (cardinality(letters), cardinality(deliveries)) then
    return true;
  end if;

  delete from realtime.webhook_queues where webhook_id = any (removed);
  delete from realtime.webhook_nudges n where not exists (select from realtime.webhook_queues q where q.webhook_id = n.webhook_id);
  update realtime.webhooks set old_secret = null, old_secret_until = null
  where id in (select id from realtime.webhooks where old_secret_until < now() for update skip locked);
  return false;
end $$;
