-- Which nodes are running.

-- A node that has been silent for this long counts as gone.
create or replace function realtime._node_timeout() returns interval
language sql immutable return interval '10 seconds';

-- How long a node has been silent, not counting the 30 seconds between the heartbeats of one that is alone and quiet.
create or replace function realtime._node_silence(last_seen timestamptz, stats jsonb) returns interval
language sql
return greatest(clock_timestamp() - last_seen - case when stats ? 'quiet' then interval '30 seconds' else interval '0' end, interval '0');

-- Records that a node is alive, and returns the others that are.
create or replace function realtime._heartbeat(node uuid, host text, version text, uptime interval, bus text, stats jsonb, quiet boolean default false)
returns table (peer uuid, peer_host text, peer_bus text, silence interval)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if quiet and not exists (select from realtime.nodes n where id <> node and realtime._node_silence(last_seen, n.stats) < realtime._node_timeout()) then
    stats := stats || '{"quiet": true}';
  end if;
  update realtime.nodes n set last_seen = clock_timestamp(), stats = _heartbeat.stats where n.id = node;
  if not found then
    delete from realtime.nodes where id in (
      select id from realtime.nodes n where realtime._node_silence(last_seen, n.stats) > realtime._node_timeout() for update skip locked);
    insert into realtime.nodes (id, host, version, started_at, bus, stats)
    values (node, host, version, clock_timestamp() - uptime, bus, stats);
  end if;

  -- A quiet node does not know yet that it has company. It is woken, and gets the usual time to answer.
  update realtime.nodes woken set last_seen = clock_timestamp(), stats = woken.stats - 'quiet' where id in (
    select id from realtime.nodes n
    where id <> node and n.stats ? 'quiet' and realtime._node_silence(last_seen, n.stats) < realtime._node_timeout() for update skip locked);
  if found then
    perform realtime._send_marker();
  end if;
  return query select n.id, n.host, n.bus, realtime._node_silence(last_seen, n.stats) from realtime.nodes n
    where n.id <> node and realtime._node_silence(last_seen, n.stats) < realtime._node_timeout();
end $$;

create or replace function realtime._node_stopped(node uuid) returns void
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  delete from realtime.nodes where id = node;
end;
