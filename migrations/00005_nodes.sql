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
