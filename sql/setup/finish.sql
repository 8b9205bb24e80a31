do $$
begin
  -- Today can be attached only while nobody sends yet: on the first install.
  if to_regprocedure('realtime.schema_version()') is null then
    perform realtime._add_day(parent, (now() at time zone 'UTC')::date + ahead)
    from unnest(realtime._daily_tables()) parent, generate_series(0, 2) ahead;
  end if;
  execute format('create or replace function realtime.schema_version() returns integer language sql stable return %s',
    current_setting('pgcast.version')::integer);
  grant execute on function realtime.schema_version() to public;
end $$;
