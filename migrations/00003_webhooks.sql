-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

alter table realtime.settings
  add webhook_retention interval not null default '30 days'
    constraint webhook_retention_is_at_least_an_hour check (webhook_retention >= '1 hour'),
  add webhook_log_retention interval not null default '7 days'
    constraint webhook_log_retention_is_not_negative check (webhook_log_retention >= '0');

-- Users' transactions write this table. No bridge waits for a row that a user
-- may lock, and there are no foreign keys, so a transaction that is left open holds up no delivery.
create table realtime.webhooks (
  id bigint primary key generated always as identity,
  channel text not null,
  prefix text collate "C" generated always as (left(split_part(channel, '%', 1), 128)) stored,
  url text not null,
  description text,
  -- Empty means every event.
  events text[] not null,
  headers jsonb not null,
  concurrency integer not null,
  ordered boolean not null,
  envelope boolean not null,
  client_messages boolean not null,
  secret text not null,
  old_secret text,
  old_secret_until timestamptz,
  -- Messages up to this seq are older than the webhook.
  after_seq bigint not null default nextval('realtime.message_seq'),
  paused boolean not null default false,
  resumed_at timestamptz not null default '-infinity',
  created_at timestamptz not null default now()
);
-- A hash, so that no error quotes the URL.
create unique index webhooks_identity on realtime.webhooks (channel, hashtextextended(url, 0));
create index webhooks_prefix on realtime.webhooks (prefix);
-- Row-level security covers neither statistics nor TOAST tables, and pg_read_all_data reads both.
alter table realtime.webhooks
  alter url set statistics 0, alter url set storage main,
  alter headers set statistics 0, alter headers set storage main,
  alter secret set statistics 0, alter secret set storage main,
  alter old_secret set statistics 0, alter old_secret set storage main;

-- The bridges' side of a webhook. Locking the row guards the webhook's lanes.
create table realtime.webhook_queues (
  webhook_id bigint primary key,
  -- The node that is sending. While there is one, due_at is the end of its lease.
  holder uuid,
  due_at timestamptz,
  -- When the endpoint last answered 410.
  gone_at timestamptz,
  pending bigint not null default 0,
  delivered bigint not null default 0,
  failed bigint not null default 0,
  dead bigint not null default 0,
  expired bigint not null default 0
) with (fillfactor = 50);
create index webhook_queues_due on realtime.webhook_queues (due_at) where due_at is not null;

-- How a user's transaction tells the bridges to look at a queue, without locking it.
create table realtime.webhook_nudges (
  webhook_id bigint not null,
  added bigint not null
);

-- What is still to be sent. A lane's deliveries go out one at a time, by id. Only the first of
-- a lane has a due_at, so finding what is due never steps over what has to wait.
create table realtime.webhook_deliveries (
  webhook_id bigint not null,
  lane bigint not null,
  id bigint not null,
  due_at timestamptz,
  queued_at timestamptz not null default now(),
  sent_at timestamptz not null,
  message_id uuid not null,
  attempts integer not null default 0,
  private boolean not null,
  topic text not null,
  event text not null,
  sender text,
  payload text,
  binary_payload bytea,
  primary key (webhook_id, lane, id)
) with (autovacuum_vacuum_scale_factor = 0.02);
create index webhook_deliveries_due on realtime.webhook_deliveries (webhook_id, due_at, id) where due_at is not null;

create table realtime.webhook_failures (
  webhook_id bigint not null,
  id bigint not null,
  failed_at timestamptz not null default now(),
  sent_at timestamptz not null,
  message_id uuid not null,
  attempts integer not null,
  status integer,
  error text,
  private boolean not null,
  topic text not null,
  event text not null,
  sender text,
  payload text,
  binary_payload bytea
);
create index webhook_failures_webhook on realtime.webhook_failures (webhook_id, failed_at);
create index webhook_failures_message on realtime.webhook_failures (message_id);
create index webhook_failures_time on realtime.webhook_failures (failed_at);

create table realtime.webhook_attempts (
  webhook_id bigint not null,
  attempted_at timestamptz not null,
  message_id uuid not null,
  attempt integer not null,
  status integer,
  duration_ms real not null,
  outcome text not null,
  topic text not null,
  event text not null,
  error text,
  -- Bytes, so that no answer can be one that the database's encoding refuses.
  response bytea
);
create index webhook_attempts_message on realtime.webhook_attempts (message_id);
create index webhook_attempts_time on realtime.webhook_attempts (attempted_at);

create table realtime.webhook_enqueuer (
  only_row boolean primary key default true constraint webhook_enqueuer_has_one_row check (only_row),
  holder uuid,
  held_until timestamptz not null default 'epoch',
  version bigint not null default 0,
  -- How many rows have been read, which numbers the deliveries.
  rows_read bigint not null default 0,
  -- The cursor, as bridge/cursor encodes it. After a full page it is instead just after
  -- the last_ row of the window from window_start to here.
  window_end text,
  window_start text,
  last_seq bigint,
  last_xid bigint,
  last_at timestamptz,
  -- The last mark that was reached, as realtime.cursor_holds wants it.
  mark_seq bigint not null default 0,
  mark_at timestamptz not null default 'epoch',
  mark_floor bigint not null default 0,
  mark_oldest_xid bigint not null default 9223372036854775807,
  switched_off boolean not null default false
) with (fillfactor = 10);
insert into realtime.webhook_enqueuer default values;

-- The replica identities let rows be deleted in a database that publishes all of its tables.
alter table realtime.webhooks enable row level security;
alter table realtime.webhook_queues enable row level security;
alter table realtime.webhook_nudges enable row level security, replica identity full;
alter table realtime.webhook_deliveries enable row level security;
alter table realtime.webhook_failures enable row level security, replica identity full;
alter table realtime.webhook_attempts enable row level security, replica identity full;
alter table realtime.webhook_enqueuer enable row level security;
