-- Today can be attached only while nobody sends yet: when this transaction or the one before it has made the table.
select realtime._add_day(parent, (now() at time zone 'UTC')::date + ahead)
from unnest(realtime._daily_tables()) parent, generate_series(0, 2) ahead
where to_regproc('realtime.schema_version') is null and realtime._publication_of_partitions(parent) is null
  and not exists (select from realtime._partitions(parent) where day is not null)
  and pg_relation_size('realtime.' || parent || '_default') = 0;

-- State that follows from other state, in case a repair or a restore has parted the two.
select realtime._publish_send_mode();
insert into realtime.webhook_queues (webhook_id, due_at)
select id, now() from realtime.webhooks w where not exists (select from realtime.webhook_queues where webhook_id = w.id);
select setval('realtime.message_seq', newest)
from realtime.message_seq, greatest(
  (select max(seq) from realtime.messages), (select max(seq) from realtime.signals),
  (select seq from realtime.expired), (select max(after_seq) from realtime.webhooks)) newest
where newest > 0 and not is_called;

do $$
begin
  -- Every version of pgcast asks this first, so it keeps its name.
  execute format('create or replace function realtime.schema_version() returns integer language sql stable return %s',
    current_setting('pgcast.version')::integer);
  grant execute on function realtime.schema_version() to public;
  perform realtime._record_install(current_setting('pgcast.build'), current_setting('pgcast.names')::text[]);
end $$;
