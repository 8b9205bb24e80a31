-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- Each watch, and each table that is captured for postgres_changes, as it was last seen. The trigger
-- functions carry their own definitions, so realtime._record_watches can fill this table again.
create table realtime.watch_definitions (
  -- NULL once the triggers are gone.
  relation regclass,
  kind text not null constraint kind_is_watch_or_changes check (kind in ('watch', 'changes')),
  name text not null,
  -- The table's qualified name when the watch was made.
  table_name text not null,
  -- The owner of the trigger function.
  runs_as name not null,
  definition jsonb not null,
  -- A regular expression for the topics that fit a watch's template, valid in Postgres and in Go.
  pattern text,
  -- Maps each column that the definition names to its number and its latest name.
  columns jsonb not null,
  -- The cluster and the table that those numbers belong to. A restore renumbers columns.
  numbered_in text not null,
  -- What realtime._table_state gave.
  state jsonb not null,
  unique (relation, kind, name)
);
alter table realtime.watch_definitions replica identity full;

-- The signals of the kind 'reload', with the topics that each is for. A row whose private is NULL reaches no topic:
-- it reports the partitions that a write found, for the next review of the watches.
create table realtime.reloads (
  seq bigint primary key,
  xid bigint not null,
  pattern text,
  private boolean
);

-- Always empty: a rule turns each insert into one into realtime.signals. A view's rule would not fire for replicated writes.
create unlogged table realtime.signal_inbox (
  relation oid,
  for_watch boolean,
  payload jsonb,
  constraint inbox_stays_empty check (false)
);

-- 1 while there may be a pause, so that triggers need not query for one otherwise.
create sequence realtime.pause_in_use minvalue 0 maxvalue 1;
