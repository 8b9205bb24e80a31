-- Locks the views that are about to be replaced, all or none. Readers take them in any order, so
-- an attempt gives way before Postgres would look for a deadlock and fail one side.
do $$
declare
  patience constant text := current_setting('lock_timeout');
  budget constant interval := least(current_setting('deadlock_timeout')::interval / 2, '500 ms');
  until timestamptz;
  view regclass;
begin
  for attempts_left in reverse 9..0 loop
    begin
      until := clock_timestamp() + budget;
      -- Writers use realtime.capture, which is never replaced.
      for view in
        select oid from pg_class where relnamespace = 'realtime'::regnamespace and relkind = 'v' and relname <> 'capture'
          and pg_get_userbyid(relowner) = current_user order by oid
      loop
        perform set_config('lock_timeout', greatest(ceil(extract(epoch from until - clock_timestamp()) * 1000), 1)::text, true);
        -- This changes nothing. LOCK would take the tables under the view too.
        execute format('alter view %s owner to current_user', view);
      end loop;
      exit;
    exception when lock_not_available then
      if attempts_left = 0 then
        raise;
      end if;
      perform pg_sleep(0.1);
    end;
  end loop;
  perform set_config('lock_timeout', patience, true);
end $$;
