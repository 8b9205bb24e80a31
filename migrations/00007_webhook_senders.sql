-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- The configurations of the nodes that have lately sent this database's webhooks, or were held back.
-- A copy of the database inherits the rows, which is how its nodes learn that it is a copy.
create table realtime.webhook_senders (
  -- The host and port that the node connects to, the database's name and the cluster's identifier.
  address text not null,
  -- 64 bits of one hash over all of the node's keys.
  keys_fingerprint bigint not null,
  held boolean not null,
  last_seen timestamptz not null default now(),
  primary key (address, keys_fingerprint)
);
alter table realtime.webhook_senders enable row level security;
