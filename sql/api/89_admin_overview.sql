-- The figures of the dashboard's overview. They are read every few seconds, so their cost is bounded whatever the traffic.

-- Counts each topic's stored messages since a moment. The newest 10,000 are counted exactly. The range of seq before
-- them is cut into equal parts, a short run of rows is read from each, and those counts are scaled up.
create or replace function realtime._count_messages(since timestamptz)
returns table (topic text, private boolean, messages bigint, bytes bigint, last_seq bigint, last_at timestamptz, estimated boolean)
language plpgsql stable
set search_path = pg_catalog, pg_temp set jit = off set enable_seqscan = off set enable_bitmapscan = off as $$
declare
  max_rows constant integer := 10000;
  run_length constant integer := 10;
  low constant bigint := realtime._seq_at(since);
  exact_from constant bigint := coalesce((select seq from realtime.messages where seq >= low order by seq desc offset max_rows limit 1), low);
  scale constant bigint := (exact_from - low) / max_rows + 1;
begin
  return query
    with runs (start, stop, weight) as (
      select exact_from, 9223372036854775807, 1::bigint
      union all
      -- A hash places the run within its part, so that senders that take regular turns are sampled evenly.
      select greatest(start, low), least(start + run_length, exact_from), scale
      from generate_series(low / run_length / scale, exact_from / run_length / scale) part,
        lateral (select (part * scale + abs(hashint8(part)::bigint) % scale) * run_length) placed (start))
    select m.topic, m.private, sum(weight)::bigint, coalesce(sum(m.size * weight), 0)::bigint, max(m.seq), max(m.inserted_at), scale > 1
    from runs, lateral (
      select r.topic, r.private, r.seq, r.inserted_at, coalesce(pg_column_size(r.payload), pg_column_size(r.binary_payload)) as size
      from realtime.messages r where r.seq >= start and r.seq < stop and r.inserted_at >= since offset 0) m
    group by m.topic, m.private;
end $$;

-- Rates are averages over this long, as those of the nodes are.
create or replace function realtime._rate_window() returns interval
language sql immutable return interval '5 seconds';

-- How many messages are being stored per second, whether or not anyone subscribes to them.
create or replace function realtime._stored_per_second() returns float8
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select (coalesce(sum(messages), 0) / extract(epoch from realtime._rate_window()))::float8
  from realtime._count_messages(now() - realtime._rate_window())
$$;

-- The ten topics with the most stored messages in the last five minutes, and their present rates. bytes is the space
-- that their payloads take after compression. payload_bytes is the size of the newest one counted, as subscribers get it.
create or replace function realtime._rank_topics()
returns table (topic text, private boolean, messages bigint, per_second float8, bytes bigint, last_at timestamptz,
  payload_bytes integer, estimated boolean)
language sql stable security definer set search_path = pg_catalog, pg_temp set jit = off as $$
  select busy.topic, busy.private, busy.messages, (coalesce(recent.messages, 0) / extract(epoch from realtime._rate_window()))::float8,
    busy.bytes, busy.last_at,
    (select coalesce(octet_length(p.json_text), octet_length(p.bytes))
     from realtime.messages m, realtime._read_payload(m.seq, m.inserted_at) p where m.seq = busy.last_seq limit 1),
    busy.estimated
  from (select * from realtime._count_messages(now() - interval '5 minutes') order by messages desc, topic limit 10) busy
    left join realtime._count_messages(now() - realtime._rate_window()) recent
      on recent.topic = busy.topic and recent.private is not distinct from busy.private
  order by busy.messages desc, busy.topic
$$;

create or replace function realtime.busiest_topics()
returns table (topic text, private boolean, messages bigint, per_second float8, bytes bigint, last_at timestamptz)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select topic, private, messages, per_second, bytes, last_at from realtime._rank_topics()
$$;

-- The nodes that have missed several heartbeats in the last five minutes. A node that
-- stops cleanly deletes its row, so these have crashed, hang, or cannot reach the database.
create or replace function realtime._silent_nodes()
returns table (id uuid, host text, version text, started_at timestamptz, last_seen timestamptz)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select id, host, version, started_at, last_seen from realtime.nodes
  where realtime._node_silence(last_seen, stats) between realtime._node_timeout() * 0.4 and interval '5 minutes'
$$;
