-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- CACHE 1: the reader's cursor needs numbers to be handed out in order.
create sequence realtime.message_seq cache 1;

create table realtime.messages (
  topic text not null,
  extension text not null,
  payload jsonb,
  event text,
  private boolean default false,
  updated_at timestamptz not null default now(),
  inserted_at timestamptz not null default clock_timestamp(),
  id uuid not null default gen_random_uuid(),
  binary_payload bytea,
  -- For a message that a client sent: its token's subject ('' if none), the
  -- join that it came from, and when it stops being replayed.
  sender text,
  origin bigint,
  expires_at timestamptz,
  -- False when the writer has seen to the doorbell, which spares it the trigger.
  direct boolean not null default true,
  -- pg_current_xact_id, but with no detour through text.
  xid bigint not null default txid_current(),
  -- After xid, since defaults are worked out in the order of their columns: the
  -- cursor needs the transaction to have its xid before the row has its seq.
  seq bigint not null default nextval('realtime.message_seq')
) partition by range (inserted_at);

-- No key repeats, so a search for duplicates would only cost the senders.
create index messages_seq on realtime.messages (seq) with (deduplicate_items = off);
create index messages_xid_seq on realtime.messages (xid, seq) with (deduplicate_items = off);
create index messages_topic_seq on realtime.messages (topic collate "C", seq) with (deduplicate_items = off);
create table realtime.messages_default partition of realtime.messages default;
alter table realtime.messages enable row level security;
alter table realtime.messages_default enable row level security, replica identity full;

-- What the database tells the bridges and no client may read or forge. It shares
-- the messages' sequence, so bridges see both in one order.
create table realtime.signals (
  kind text not null,
  topic text not null,
  payload jsonb not null,
  inserted_at timestamptz not null default clock_timestamp(),
  xid bigint not null default txid_current(),
  seq bigint not null default nextval('realtime.message_seq')
) partition by range (inserted_at);

create index signals_seq on realtime.signals (seq) with (deduplicate_items = off);
create index signals_xid_seq on realtime.signals (xid, seq) with (deduplicate_items = off);
create table realtime.signals_default partition of realtime.signals default;
alter table realtime.signals enable row level security;
alter table realtime.signals_default enable row level security, replica identity full;

-- The default compression takes a sender several times as long, to the same size.
-- +goose StatementBegin
do $$
declare
  name text;
begin
  foreach name in array array['messages', 'messages_default', 'signals', 'signals_default'] loop
    execute format('alter table realtime.%I alter payload set compression lz4', name);
  end loop;
  alter table realtime.messages alter binary_payload set compression lz4;
  alter table realtime.messages_default alter binary_payload set compression lz4;
exception when feature_not_supported then
  null; -- This server was built without it.
end $$;
-- +goose StatementEnd

-- The newest row, and the highest xid, that upkeep has removed, and how often it has removed any.
create table realtime.expired (
  only_row boolean primary key default true constraint expired_has_one_row check (only_row),
  seq bigint not null default 0,
  inserted_at timestamptz not null default 'epoch',
  xid bigint not null default 0,
  removals bigint not null default 0
);
insert into realtime.expired default values;

create table realtime.settings (
  only_row boolean primary key default true constraint settings_has_one_row check (only_row),
  retention interval not null default '72 hours'
    constraint retention_is_at_least_10_minutes check (retention >= '10 minutes'),
  notify text not null default 'auto'
    constraint notify_is_auto_always_or_never check (notify in ('auto', 'always', 'never')),
  -- Signs the cursors that clients hold.
  cursor_key bytea not null default uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);
insert into realtime.settings default values;

-- Sequences, because every sender reads these and a table would cost it a query.
-- Until when, in epoch milliseconds, some bridge wants to be rung:
create unlogged sequence realtime.ring_until minvalue 0;
-- 1 while settings.notify is 'always':
create sequence realtime.ring_always minvalue 0 maxvalue 1;
