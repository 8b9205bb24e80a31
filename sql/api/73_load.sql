-- Seeing what is sent, and stopping it. None of this locks an application's table.

-- With NULL, pauses all sending.
create or replace function realtime.pause("table" regclass default null) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if "table" is null then
    update realtime.settings set paused = true;
  elsif not exists (select from realtime.generated_triggers where relation = "table") then
    raise exception '% has no trigger that pgcast made', "table" using errcode = 'undefined_object',
      hint = 'For a partition, pause its parent. realtime.pause() stops the sends of your own triggers too.';
  else
    insert into realtime.paused_tables values ("table") on conflict do nothing;
  end if;
end $$;

-- Tells a table's subscribers to postgres_changes that they may have missed some.
create or replace function realtime._signal_gap(relation oid) returns void
language sql
begin atomic
  insert into realtime.signals (kind, topic, payload)
  select 'change', realtime._identity_of(relation), '{"type": "GAP"}' where realtime._wake_once(null);
end;

-- With NULL, ends the pause of all sending; tables that were paused by name stay so.
create or replace function realtime.unpause("table" regclass default null) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  captured regclass;
begin
  if "table" is null then
    update realtime.settings set paused = false where paused;
  else
    delete from realtime.paused_tables where relation = "table";
  end if;
  if found then
    for captured in select relation from realtime.generated_triggers where kind = 'changes' and relation = coalesce("table", relation) loop
      perform realtime._signal_gap(captured);
      insert into realtime.ended_pauses values (captured);
    end loop;
  end if;
end $$;

-- Whether a table's last pause has ended, and has yet to be closed.
create or replace function realtime._has_ended_pause("table" regclass) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return exists (select from realtime.ended_pauses where relation = "table")
    and not exists (select from realtime.paused_tables where relation = "table") and not (select paused from realtime.settings);
end $$;

-- A write from a pause can commit after its end. So once no such write is open, subscribers
-- are told again. Nobody waits: while one is open, this is left for the next call.
create or replace function realtime._close_pause("table" regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if realtime._has_ended_pause("table") and pg_try_advisory_xact_lock(1885823861, "table"::oid::integer) then
    delete from realtime.ended_pauses where relation = "table";
    perform realtime._signal_gap("table");
  end if;
end $$;

create or replace view realtime.watches with (security_invoker) as
  select g.relation as "table", o.topic, g.operations, o.columns, o.condition, o.private, o.skip_unchanged,
    (select paused from realtime.settings) or g.relation in (select relation from realtime.paused_tables) as paused,
    coalesce(g.problem, (
      select format('its column "%s" was renamed or dropped', name) from unnest(o.followed) name
      where not exists (select from pg_attribute where attrelid = g.relation and attname = name) limit 1)) as problem
  from realtime.generated_triggers g,
    jsonb_to_record(case g.kind when 'watch' then g.options::jsonb end)
      o(topic text, columns text[], condition text, private boolean, skip_unchanged boolean, followed text[])
  where g.kind = 'watch';

-- The last hour by topic and by table. A message counts for a table if it has the shape of broadcast_changes.
create or replace view realtime.traffic with (security_invoker) as
  select kind, name, count(*) as messages, sum(bytes) as bytes, max(inserted_at) as last_at
  from (
    select counted.kind, counted.name, coalesce(pg_column_size(payload), pg_column_size(binary_payload)) as bytes, inserted_at
    from realtime.messages, lateral (values ('topic', topic), ('table',
      case when payload ? 'operation' then quote_ident(payload ->> 'schema') || '.' || quote_ident(payload ->> 'table') end)) counted(kind, name)
    union all
    select 'table', topic, pg_column_size(payload), inserted_at from realtime.signals where kind = 'change'
  ) sent
  where name is not null and inserted_at > now() - interval '1 hour'
  group by kind, name
  order by messages desc, bytes desc;
