-- Sets Supabase's realtime schema aside. Does nothing if the schema is absent or pgcast's.
do $$
declare
  theirs oid := to_regnamespace('realtime');
  relations name[] := array(select relname from pg_class where relnamespace = theirs);
  messages oid := (select oid from pg_class where relnamespace = theirs and relname = 'messages');
  owner name := (select pg_get_userbyid(nspowner) from pg_namespace where oid = theirs);
  slots text;
begin
  perform set_config('pgcast.carried_over', '', true);
  if theirs is null or 'pgcast_migrations' = any (relations) then
    return;
  end if;
  if not relations @> '{schema_migrations,subscription}' then
    raise exception 'schema "realtime" is neither pgcast''s nor Supabase''s; nothing was changed'
      using errcode = 'duplicate_schema', hint = 'Rename or drop that schema first.';
  end if;
  if not pg_has_role(owner, 'usage') then
    raise exception 'role % may not rename schema "realtime", which belongs to %; nothing was changed', quote_ident(current_user), quote_ident(owner)
      using errcode = 'insufficient_privilege',
        hint = 'Connect as supabase_admin, and add --owner postgres. A hosted Supabase database is not supported.';
  end if;
  if to_regnamespace('realtime_supabase') is not null then
    raise exception 'schema "realtime_supabase" is in the way; nothing was changed'
      using errcode = 'duplicate_schema', hint = 'Rename or drop it first.';
  end if;
  -- Left running, it would apply its own migrations to the new schema.
  select string_agg(slot_name, ', ') into slots from pg_replication_slots
  where active and database = current_database() and starts_with(slot_name, 'supabase_realtime');
  if slots is not null then
    raise exception 'Supabase Realtime is still reading from %; nothing was changed', slots
      using errcode = 'object_in_use', hint = 'Stop it, and keep it from starting again.';
  end if;

  -- Written out while they still say "realtime", so that they will bind to the new schema.
  perform set_config('pgcast.carried_over', array(
    select format('create policy %I on realtime.messages as %s for %s to %s', policyname, permissive, cmd,
        (select string_agg(quote_ident(role), ', ') from unnest(roles) role))
      || coalesce(' using (' || qual || ')', '') || coalesce(' with check (' || with_check || ')', '')
    from pg_policies where schemaname = 'realtime' and tablename = 'messages'
    union all
    select format('grant select on realtime.messages to %s', grantee::regrole)
    from pg_class, aclexplode(relacl) where oid = messages and privilege_type = 'SELECT' and grantee not in (0, relowner)
  )::text, true);
  alter schema realtime rename to realtime_supabase;
end $$;
