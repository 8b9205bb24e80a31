-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- One row for each call of realtime.forget, kept for as long as the messages that it erased.
create table realtime.erasures (
  id uuid primary key default gen_random_uuid(),
  topic text not null,
  -- Messages after this seq, and webhook deliveries of messages after this time, are spared.
  seq bigint not null,
  erased_at timestamptz not null default clock_timestamp(),
  -- False until the copies that webhooks hold have been erased too.
  finished boolean not null default false
);
create index erasures_topic on realtime.erasures using hash (topic);
create index erasures_age on realtime.erasures (finished, erased_at);
alter table realtime.erasures enable row level security;
