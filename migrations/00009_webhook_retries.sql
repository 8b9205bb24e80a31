-- +goose Up
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- The pause before each retry. NULL means those of the node that sends.
alter table realtime.webhooks add retries interval[];

-- While any old snapshot is open, Postgres keeps the deliveries that have been sent, and their index entries.
-- Searches begin at these floors, so that they need not step over those. 63_webhook_enqueue.sql has the rules.
alter table realtime.webhook_queues add due_floor timestamptz not null default '-infinity', add id_floor bigint not null default 0;

-- Such a snapshot also keeps each version of a queue's row, and a unique index would visit them all at every update.
-- The ids are unique without it, since they are the webhooks'.
alter table realtime.webhook_queues drop constraint webhook_queues_pkey, replica identity full;
create index webhook_queues_webhook on realtime.webhook_queues (webhook_id);

-- It stays empty. Each of its policies records a call of allow_revoke, allow_pause or allow_webhooks. Unlike a row,
-- a policy follows its role through a rename or a dump, and goes with DROP OWNED.
create table realtime.delegations ();
alter table realtime.delegations enable row level security, replica identity full;
