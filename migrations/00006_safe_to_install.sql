-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- realtime._next_seq uses these to leave lastval() as it was.
create unlogged sequence realtime.lastval_kept minvalue -9223372036854775808 cycle;
create unlogged sequence realtime.lastval_unknown minvalue -9223372036854775808 maxvalue -9000000000000000000 cycle;

-- What upkeep could not do yet, and why. It is unlogged, so that no logical replica needs it.
create unlogged table realtime.upkeep_waits (
  task text primary key,
  reason text not null,
  since timestamptz not null default now(),
  -- When upkeep last warned of the wait.
  warned_at timestamptz,
  -- The transactions that have to end first, and when they were noted.
  awaited text[],
  noted_at timestamptz
);

-- An update would queue a deferred trigger, and a table that has one pending cannot be altered.
alter table realtime.settings disable trigger user;

-- Postgres logs the first 31 bytes of each column of a row that breaks a constraint, so the key is twice that long.
alter table realtime.settings alter cursor_key set default sha512(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
  || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));
update realtime.settings set cursor_key = default;

-- A longer retention would reach back before the first date that Postgres has. Intervals compare
-- by their total, so the years are limited apart: a negative number of days could offset them.
update realtime.settings set
  retention = justify_interval(least(retention, '100 years')),
  webhook_retention = justify_interval(least(webhook_retention, '100 years')),
  webhook_log_retention = justify_interval(least(webhook_log_retention, '100 years'))
where greatest(retention, webhook_retention, webhook_log_retention) > '100 years'
  or greatest(abs(extract(year from retention)), abs(extract(year from webhook_retention)), abs(extract(year from webhook_log_retention))) > 100;
alter table realtime.settings
  enable trigger user,
  add constraint retention_is_at_most_100_years
    check (retention <= '100 years' and abs(extract(year from retention)) <= 100),
  add constraint webhook_retention_is_at_most_100_years
    check (webhook_retention <= '100 years' and abs(extract(year from webhook_retention)) <= 100),
  add constraint webhook_log_retention_is_at_most_100_years
    check (webhook_log_retention <= '100 years' and abs(extract(year from webhook_log_retention)) <= 100);

-- Old packets are deleted, and autovacuum frees their space for new ones. Neither TRUNCATE nor vacuum may
-- shrink the files: that takes a lock which a standby replays, and which cancels a pg_dump there.
alter table realtime.bus_0 set (
  autovacuum_enabled = true, autovacuum_vacuum_cost_delay = 0, autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false,
  toast.autovacuum_enabled = true, toast.autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_scale_factor = 0, toast.vacuum_truncate = false);
alter table realtime.bus_1 set (
  autovacuum_enabled = true, autovacuum_vacuum_cost_delay = 0, autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false,
  toast.autovacuum_enabled = true, toast.autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_scale_factor = 0, toast.vacuum_truncate = false);
