-- Takes ACCESS EXCLUSIVE locks on all of the relations or on none. Other transactions take them in any
-- order, so an attempt gives way before Postgres would look for a deadlock and fail one side.
-- It is defined here because an install needs it before the other functions exist.
create or replace function realtime._lock_all(relations regclass[], attempts integer default 12) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '1ms' as $$
declare
  budget constant interval := least(current_setting('deadlock_timeout')::interval / 2, '500 ms');
  deadline timestamptz;
  statement text;
begin
  for attempt in 1..attempts loop
    begin
      deadline := clock_timestamp() + budget;
      for statement in
        -- ALTER VIEW changes nothing here. LOCK would take the tables under the view too.
        select case relkind when 'v' then format('alter view %s owner to %s', relation, relowner::regrole)
          else format('lock table only %s', relation) end
        from unnest(relations) with ordinality wanted(relation, place) join pg_class on oid = relation order by place
      loop
        perform set_config('lock_timeout', greatest(ceil(extract(epoch from deadline - clock_timestamp()) * 1000), 1)::text, true);
        execute statement;
      end loop;
      return;
    exception when lock_not_available then
      if attempt = attempts then
        raise;
      end if;
      perform pg_sleep(0.1);
    end;
  end loop;
end $$;

-- The rest runs as the installer, who may have rights on tables that the owner lacks.
select set_config('role', current_setting('pgcast.installer'), true);

-- Every install replaces the views. Only an upgrade changes what writers use, and so makes them wait.
-- The order is the one that writers take: their own tables first.
do $$
declare
  upgrading boolean := false;
begin
  if to_regproc('realtime.schema_version') is not null then
    upgrading := realtime.schema_version() < current_setting('pgcast.version')::integer;
  end if;
  perform realtime._lock_all(array(
    select c.oid::regclass from pg_class c, lateral (select c.relnamespace = 'realtime'::regnamespace) ours(ours)
    where pg_has_role(relowner, 'usage') and has_schema_privilege(relnamespace, 'usage') and case
      when relkind = 'v' then ours and (upgrading or relname <> 'capture') -- Writers use that one, and it is never replaced.
      when relkind in ('r', 'p') then upgrading and (ours or exists (select from pg_trigger where tgrelid = c.oid and tgname like 'pgcast\_%'))
    end
    order by ours, relkind <> 'v', relispartition, c.oid));
end $$;
