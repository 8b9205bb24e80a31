-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- Tables whose generated triggers do nothing for now.
create table realtime.paused_tables (
  relation regclass primary key,
  paused_at timestamptz not null default now()
);

-- Captured tables whose pause has ended, while transactions that wrote during it may still be open.
create table realtime.ended_pauses (relation regclass not null);
alter table realtime.ended_pauses replica identity full;

alter table realtime.settings add column paused boolean not null default false;

-- 2 while settings.paused is set, so that a sender learns both settings from one read.
alter sequence realtime.ring_always maxvalue 2;
