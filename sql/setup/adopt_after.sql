-- Gives the new realtime.messages the old one's policies and readers, and says what is left to do.
do $$
declare
  carried_over text[] := nullif(current_setting('pgcast.carried_over'), '');
  theirs oid := to_regnamespace('realtime_supabase');
  owner oid := (select nspowner from pg_namespace where nspname = 'realtime');
  step text;
  found_one record;
begin
  if carried_over is not null then
    foreach step in array carried_over loop
      begin
        execute step;
      exception when others then
        raise exception 'a policy cannot be carried over: %; nothing was changed', sqlerrm using errcode = sqlstate, detail = step,
          hint = 'Move functions and tables of your own out of schema realtime, or rewrite the policy, and try again.';
      end;
    end loop;
    raise info 'Supabase''s schema is now realtime_supabase, with all its rows. Policies carried over: %. Tables in publication supabase_realtime: %.',
      (select count(*) from pg_policies where schemaname = 'realtime_supabase' and tablename = 'messages'),
      (select count(*) from pg_publication_tables where pubname = 'supabase_realtime');
  end if;
  if theirs is null then
    return;
  end if;

  for found_one in
    select slot_name, pg_size_pretty(pg_current_wal_lsn() - restart_lsn) as held from pg_replication_slots
    where database = current_database() and starts_with(slot_name, 'supabase_realtime') order by 1
  loop
    raise warning 'replication slot % is left over, and holds back WAL (% so far) until the disk is full', found_one.slot_name, found_one.held
      using hint = format('pgcast uses no slot. Run: select pg_drop_replication_slot(%L);', found_one.slot_name);
  end loop;

  for found_one in
    select distinct pg_describe_object(d.classid, d.objid, 0) as name
    from pg_depend d
    where d.deptype = 'n' and d.refclassid in ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_type'::regclass)
      and (pg_identify_object(d.refclassid, d.refobjid, 0)).schema = 'realtime_supabase'
      and d.classid in ('pg_proc'::regclass, 'pg_policy'::regclass, 'pg_rewrite'::regclass, 'pg_trigger'::regclass, 'pg_constraint'::regclass)
      and (pg_identify_object_as_address(d.classid, d.objid, 0)).object_names[1] <> 'realtime_supabase'
    union
    select pg_describe_object(t.tableoid, t.oid, 0)
    from pg_trigger t join pg_class c on c.oid = t.tgrelid
    where c.relnamespace = theirs and c.relname = 'messages' and not t.tgisinternal
    order by 1
  loop
    raise warning '% is still bound to the old schema', found_one.name
      using hint = 'Create it again, naming schema realtime. Dropping realtime_supabase with CASCADE would drop it too.';
  end loop;

  -- Supabase made a warning of any error in a send, so some of these may never have sent anything.
  for found_one in
    select p.oid::regprocedure as name, p.prosecdef, r.rolname
    from pg_proc p join pg_roles r on r.oid = p.proowner
    where p.pronamespace not in (theirs, to_regnamespace('realtime'))
      and p.prosrc ~* '\mrealtime"?\s*\.\s*"?(send|send_binary|broadcast_changes)\M'
      and not (p.prosecdef and (r.rolbypassrls or pg_has_role(r.oid, owner, 'usage')))
    order by p.oid::regprocedure::text
  loop
    raise warning 'function % sends as %, and a send that no policy allows now fails its statement', found_one.name,
      case when found_one.prosecdef then quote_ident(found_one.rolname) else 'its caller' end
      using hint = case when found_one.prosecdef then format('Unless a policy lets that role send, run: select realtime.allow_send(%L);', found_one.rolname)
        else format('Unless a policy lets every caller send, make it SECURITY DEFINER and give it to %s.', owner::regrole) end;
  end loop;

  for found_one in
    select c.oid::regclass as name, c.relowner::regrole as table_owner
    from pg_publication_tables t join pg_class c on c.oid = to_regclass(format('%I.%I', t.schemaname, t.tablename))
    where t.pubname = 'supabase_realtime' and not pg_has_role(owner, c.relowner, 'usage') order by c.oid::regclass::text
  loop
    raise warning 'table % is in publication supabase_realtime, but belongs to %, so pgcast cannot add its triggers', found_one.name, found_one.table_owner
      using hint = 'A client that subscribes to its changes is told which call that role must run.';
  end loop;
end $$;
