-- What `pgcast explain` and `pgcast doctor` need beyond a node's other rights.

-- A topic's newest message and recent events, the newest of its public or private namesake, and if
-- both are silent a name that may have been meant. It reads a bounded number of rows.
create or replace function realtime._recent_sends(name text, is_private boolean,
  out newest timestamptz, out events text[], out newest_opposite timestamptz, out similar_topic text)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
  select max(inserted_at) filter (where private = is_private), (array_agg(distinct event) filter (where private = is_private))[:10],
    max(inserted_at) filter (where private <> is_private)
  into newest, events, newest_opposite
  from (select inserted_at, private, event from realtime.messages
        where topic collate "C" between name and name and event is not null
        order by topic collate "C" desc, seq desc limit 1000) recent;
  if newest is null and newest_opposite is null then
    select topic into similar_topic from (select topic from realtime.messages order by seq desc limit 10000) recent
    where topic <> name and lower(btrim(topic)) in (lower(btrim(name)), 'realtime:' || lower(name), substring(lower(name) from '^realtime:(.*)'))
    limit 1;
  end if;
end $$;

-- Takes the way of any other message, but webhooks ignore its extension.
create or replace function realtime._send_test_message(name text) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
  insert into realtime.messages (topic, extension, event, payload, private)
  values ('pgcast:doctor:' || name, 'doctor', 'test', jsonb_build_object('name', name), true)
$$;

create or replace function realtime._notify_mode() returns text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select notify from realtime.settings
$$;

create or replace function realtime._is_paused() returns boolean
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select paused from realtime.settings
$$;

-- A row for each watch, and for each table of postgres_changes. paused is the table's own pause.
create or replace function realtime._sending_tables() returns table ("table" text, kind text, topic text, operations text[],
  columns text[], condition text, private boolean, paused boolean, problem text, notice text, name text, live boolean, fix text)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select coalesce(t."table"::text, table_name), kind, topic, operations, columns, condition, private,
    exists (select from realtime.paused_tables where relation = t."table"), problem, notice, name, live, fix
  from (
    select "table", table_name, 'watch' as kind, topic, operations, columns, condition, private, problem, notice, name, live, fix from realtime.watches
    union all
    select "table", null, 'changes', null, '{delete,insert,update}', null, null, null, problem, notice, null, false,
      case when coalesce(problem, notice) is not null then format('select realtime.enable_changes(%L);', "table") end
    from realtime.captured_tables where enabled
    union all
    select null, table_name, kind, null, '{delete,insert,update}', null, null, null, problem, null, null, false, realtime._call_for(d, table_name)
    from realtime.watch_definitions d, realtime._watch_status(d)
    where kind = 'changes' and definition -> 'by_name' = 'true'
      and not exists (select from realtime.captured_tables c where c."table" = d.relation or c."table"::text = table_name)) t
$$;

create or replace function realtime._partition_health()
returns table (parent text, has_default boolean, has_today boolean, has_days_ahead boolean, is_stale boolean, publication name)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set timezone = 'UTC' as $$
declare
  days boolean[];
begin
  foreach parent in array realtime._daily_tables() loop
    has_default := to_regclass('realtime.' || parent || '_default') is not null;
    days := array(select to_regclass('realtime.' || parent || to_char(current_date + ahead, '_YYYY_MM_DD')) is not null
                  from generate_series(0, 2) ahead);
    publication := realtime._publication_of_partitions(parent);
    has_today := days[1];
    has_days_ahead := days[2] or days[3];
    -- A day goes when its last row has expired, so rows outstay their retention by up to a day.
    execute format('select exists (select from (select inserted_at from realtime.%I order by seq limit 1) oldest where inserted_at < $1)', parent)
      into is_stale using now() - (select retention from realtime.settings) - interval '25 hours';
    return next;
  end loop;
end $$;

-- The tasks that upkeep has been unable to do for ten minutes or more.
create or replace function realtime._overdue_upkeep() returns table (task text, reason text, waited interval)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select task, reason, now() - since from realtime.upkeep_waits where warned_at is not null order by task
$$;

-- The age of the oldest message that no node has yet compared with the webhooks, or NULL.
create or replace function realtime._webhook_enqueue_lag() returns interval
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select now() - inserted_at from realtime.messages
  where seq > greatest((select mark_seq from realtime.webhook_enqueuer), (select min(after_seq) from realtime.webhooks))
  order by seq limit 1
$$;
