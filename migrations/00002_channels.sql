-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

create table realtime.channels (
  id uuid primary key default gen_random_uuid(),
  pattern text not null constraint channel_pattern_is_unique unique,
  description text,
  enabled boolean not null default true,
  access text not null default 'policies'
    constraint access_is_policies_subscribe_or_publish check (access in ('policies', 'subscribe', 'publish')),
  store_client_messages boolean not null default true,
  max_payload_bytes integer not null default 65536
    constraint max_payload_bytes_is_from_1_to_3000000 check (max_payload_bytes between 1 and 3000000),
  created_at timestamptz not null default now(),
  updated_at timestamptz not null default now(),
  -- What realtime.topic_prefixes looks for.
  prefix text collate "C" generated always as (left(split_part(pattern, '%', 1), 128)) stored
);

create index channels_prefix on realtime.channels (prefix);
create index channels_disabled on realtime.channels (prefix) where not enabled;
