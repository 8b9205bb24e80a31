-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- The running bridges. Unlogged, so that an idle database writes no WAL for their heartbeats.
create unlogged table realtime.nodes (
  id uuid primary key,
  host text not null,
  version text not null,
  started_at timestamptz not null default clock_timestamp(),
  last_seen timestamptz not null default clock_timestamp(),
  bus text not null constraint bus_is_postgres_or_nats check (bus in ('postgres', 'nats')),
  stats jsonb not null default '{}'
);
alter table realtime.nodes enable row level security;

-- What nodes pass to each other when there is no NATS. They write to one half while the other
-- ages, and then truncate that: deleted rows would pile up behind any long transaction.
create table realtime.bus (
  half smallint not null,
  node uuid not null,
  serial bigint not null,
  packet bytea not null
) partition by list (half);
-- Packets are encrypted, so they do not compress.
alter table realtime.bus alter packet set storage external, enable row level security;
create index bus_node_serial on realtime.bus (node, serial);
create unlogged table realtime.bus_0 partition of realtime.bus for values in (0)
  with (autovacuum_enabled = false, toast.autovacuum_enabled = false);
create unlogged table realtime.bus_1 partition of realtime.bus for values in (1)
  with (autovacuum_enabled = false, toast.autovacuum_enabled = false);
alter table realtime.bus_0 enable row level security;
alter table realtime.bus_1 enable row level security;

create table realtime.bus_state (
  only_row boolean primary key default true constraint bus_state_has_one_row check (only_row),
  -- Encrypts packets. Row security alone would not do: pg_read_all_data can read a table's TOAST.
  key bytea not null default sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())),
  half smallint not null default 0,
  turned_at timestamptz not null default now(),
  max_bytes bigint not null default 1024 * 1024 * 1024
    constraint bus_max_bytes_is_at_least_4_mb check (max_bytes >= 4 * 1024 * 1024)
);
insert into realtime.bus_state default values;
alter table realtime.bus_state enable row level security;
