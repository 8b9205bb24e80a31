-- The default bus between nodes. It is polled and never notifies, so no commit waits for it.

create or replace function realtime._bus_key() returns bytea
language sql stable security definer set search_path = pg_catalog, pg_temp
return (select key from realtime.bus_state);

create or replace function realtime._bus_write(sender uuid, serials bigint[], packets bytea[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  state realtime.bus_state;
begin
  select * into state from realtime.bus_state;
  if pg_total_relation_size(('realtime.bus_' || state.half)::regclass) >= state.max_bytes / 2 then
    raise exception 'realtime.bus is full: traffic is too heavy for it, or a lock such as pg_dump''s keeps it from being emptied'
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

-- Empties the older half and makes it the one to write to. A packet so stays for 10 seconds at least.
create or replace function realtime._bus_expire() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '20ms' as $$
declare
  older smallint;
begin
  select 1 - half into older from realtime.bus_state
  where turned_at < clock_timestamp() - interval '10 seconds'
    and pg_total_relation_size(('realtime.bus_' || half)::regclass) > 1024 * 1024
  for update skip locked;
  if found then
    execute format('truncate realtime.bus_%s', older);
    update realtime.bus_state set half = older, turned_at = clock_timestamp();
  end if;
exception when lock_not_available then
  null; -- The next call tries again.
end $$;
