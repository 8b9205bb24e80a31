-- Which nodes are running.

-- A node that has been silent for this long counts as gone.
create or replace function realtime._node_timeout() returns interval
language sql immutable return interval '10 seconds';

-- Records that a node is alive, and returns the others that are.
create or replace function realtime._heartbeat(node uuid, host text, version text, uptime interval, bus text, stats jsonb)
returns table (peer uuid, peer_host text, peer_bus text, silence interval)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  update realtime.nodes n set last_seen = clock_timestamp(), stats = _heartbeat.stats where n.id = node;
  if not found then
    delete from realtime.nodes n where n.id in (
      select id from realtime.nodes where last_seen < clock_timestamp() - realtime._node_timeout() for update skip locked);
    insert into realtime.nodes (id, host, version, started_at, bus, stats)
    values (node, host, version, clock_timestamp() - uptime, bus, stats);
  end if;
  return query select n.id, n.host, n.bus, clock_timestamp() - n.last_seen from realtime.nodes n
    where n.id <> node and n.last_seen > clock_timestamp() - realtime._node_timeout();
end $$;

create or replace function realtime._node_stopped(node uuid) returns void
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  delete from realtime.nodes where id = node;
end;
