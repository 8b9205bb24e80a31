-- Removes pgcast and every stored message. The roles and the auth schema stay, since others may use them.
do $pgcast$
declare
  ours oid := to_regnamespace('realtime');
  owner name := (select pg_get_userbyid(nspowner) from pg_namespace where oid = ours);
  verbosity text := current_setting('client_min_messages');
  users text;
  generated regprocedure;
begin
  -- A schema that was dropped by hand leaves the triggers and the publication, so this goes on without it.
  if ours is not null and to_regclass('realtime.pgcast_migrations') is null and to_regproc('realtime.schema_version') is null then
    raise exception 'schema "realtime" is not pgcast''s; nothing was changed';
  end if;
  if not pg_has_role(owner, 'usage') then
    raise exception 'role % cannot act as the owner, %; nothing was changed', quote_ident(current_user), quote_ident(owner)
      using errcode = 'insufficient_privilege', hint = format('Connect as %I.', owner);
  end if;
  -- Postgres would name each of pgcast's own objects that it drops.
  set local client_min_messages = warning;

  -- Those of other owners stay, and are listed below.
  for generated in
    select oid from pg_proc where proname like 'pgcast\_%' and prosrc like '-- pgcast %' and pg_has_role(proowner, 'usage')
  loop
    execute format('drop function %s cascade', generated);
  end loop;
  if exists (select from pg_publication where pubname = 'supabase_realtime' and obj_description(oid, 'pg_publication') like 'Made by pgcast%') then
    drop publication supabase_realtime;
  end if;

  select string_agg(distinct name, E'\n') into users from (
    -- Postgres tracks no dependencies for a function whose body is a string.
    select 'function ' || p.oid::regprocedure::text
    from pg_proc p
    where p.pronamespace <> ours and exists (
      select from regexp_matches(p.prosrc, '\mrealtime"?\s*\.\s*"?(\w+)', 'gi') mention
      where lower(mention[1]) in (select proname from pg_proc where pronamespace = ours
                                  union all select relname from pg_class where relnamespace = ours))
    union all
    select pg_describe_object(d.classid, d.objid, 0)
    from pg_depend d
    where d.deptype = 'n' and d.refclassid in ('pg_class'::regclass, 'pg_proc'::regclass)
      and (pg_identify_object(d.refclassid, d.refobjid, 0)).schema = 'realtime'
      and (pg_identify_object_as_address(d.classid, d.objid, 0)).object_names[1] <> 'realtime'
      and d.classid <> 'pg_trigger'::regclass
  ) found(name);
  if users is not null then
    raise exception E'these still use the realtime schema; nothing was changed:\n%', users
      using errcode = 'dependent_objects_still_exist', hint = 'Drop or rewrite them, then uninstall again. '
        'A function named pgcast_... goes when the owner of its table calls realtime.unwatch or realtime.disable_changes.';
  end if;

  drop schema if exists realtime cascade;
  perform set_config('client_min_messages', verbosity, true);
end $pgcast$;
