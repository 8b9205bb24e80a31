-- The default bus between nodes. It is polled and never notifies, so no commit waits for it.

create or replace function realtime._bus_key() returns bytea
language sql stable security definer set search_path = pg_catalog, pg_temp
return (select key from realtime.bus_state);

-- Whether a half of the bus has no capacity left. Its files never shrink, so once they have reached the limit
-- the rows that vacuum has yet to remove decide. No row, in the table or its TOAST, is much over 2 kB.
create or replace function realtime._bus_is_full(half regclass, max_bytes bigint) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set stats_fetch_consistency = none as $$
begin
  if pg_total_relation_size(half) < max_bytes then
    return false;
  end if;
  return not current_setting('track_counts')::boolean or max_bytes <= 2048 * (
    select sum(pg_stat_get_live_tuples(part) + pg_stat_get_dead_tuples(part)) from pg_class, unnest(array[oid, reltoastrelid]) part where oid = half);
end $$;

create or replace function realtime._bus_write(sender uuid, serials bigint[], packets bytea[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  state realtime.bus_state;
begin
  select * into state from realtime.bus_state;
  if realtime._bus_is_full(('realtime.bus_' || state.half)::regclass, state.max_bytes / 2) then
    raise exception 'realtime.bus is full: traffic is too heavy for it, or a long transaction keeps vacuum from freeing its space'
      using errcode = 'configuration_limit_exceeded', hint = 'Raise realtime.bus_state.max_bytes, or set PGCAST_NATS_URL.';
  end if;
  insert into realtime.bus select state.half, sender, * from unnest(serials, packets);
end $$;

-- Returns about 4 MB at most of what each sender wrote after its position. A sender writes one batch
-- at a time, so its serials commit in order. A negative position asks only for the newest serial.
create or replace function realtime._bus_read(senders uuid[], positions bigint[])
returns table (sender uuid, serial bigint, packet bytea)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  bytes bigint;
begin
  for i in 1..cardinality(senders) loop
    sender := senders[i];
    if positions[i] < 0 then
      select coalesce(max(b.serial), 0), null into serial, packet from realtime.bus b where b.node = sender;
      return next;
      continue;
    end if;
    bytes := 0;
    for serial, packet in
      select b.serial, b.packet from realtime.bus b where b.node = sender and b.serial > positions[i] order by b.serial limit 1000
    loop
      return next;
      bytes := bytes + octet_length(packet);
      exit when bytes > 4 * 1024 * 1024;
    end loop;
  end loop;
end $$;

-- Empties the older half and makes it the one to write to, so a packet stays for 10 seconds at least.
-- It deletes, because a standby would replay the lock of a TRUNCATE, and cancel a pg_dump for it.
create or replace function realtime._bus_expire() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  older smallint;
begin
  select 1 - half into older from realtime.bus_state where turned_at < clock_timestamp() - interval '10 seconds' for update skip locked;
  if found then
    execute format('delete from realtime.bus_%s', older);
    update realtime.bus_state set half = older, turned_at = clock_timestamp();
  end if;
end $$;
