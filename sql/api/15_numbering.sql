-- Numbering messages without disturbing lastval(): an application may insert an order into a
-- watched table, and then use lastval() for the order's items.

-- lastval() for a login that has the schema owner's rights, while a trigger runs as a role that lacks them. Otherwise NULL.
create or replace function realtime._lastval_of_owner() returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  return case when pg_has_role(session_user, current_user, 'usage') then lastval() end;
exception when insufficient_privilege then
  return null;
end $$;

-- Takes the next message number.
--
-- lastval() reads the session's own copy of whichever sequence was advanced last, and setval() sets
-- that copy. So this advances a spare sequence, and sets it to the old value. If the present role may
-- not read the old value, it advances one that the login may not read either, so that lastval() fails.
-- Every send calls it, so it has no SET clause and qualifies every name.
create or replace function realtime._next_seq() returns bigint
language plpgsql as $$
declare
  kept bigint;
  seq bigint;
  ignored bigint;
begin
  begin -- The block writes nothing, so it takes no transaction id.
    kept := pg_catalog.lastval();
  exception
    when object_not_in_prerequisite_state then kept := 0; -- The session has used no sequence.
    when insufficient_privilege then kept := realtime._lastval_of_owner();
  end;
  seq := pg_catalog.nextval('realtime.message_seq');
  if kept is null then
    ignored := pg_catalog.nextval('realtime.lastval_unknown');
  else
    ignored := pg_catalog.nextval('realtime.lastval_kept');
    ignored := pg_catalog.setval('realtime.lastval_kept', kept);
    -- This clears the value that other sessions can see, and leaves the session's copy.
    ignored := pg_catalog.setval('realtime.lastval_kept', 0, false);
  end if;
  return seq;
end $$;

-- Stores a row that means nothing. Every node sees the sequence move, and an idle one then looks for work.
create or replace function realtime._send_marker() returns void
language sql
begin atomic
  insert into realtime.signals (kind, topic, payload) select 'marker', '', '{}' where realtime._wake_once(null);
end;

-- Only where it is not the default yet, since this makes writers wait.
do $$
declare
  numbered record;
begin
  for numbered in
    select * from (values ('realtime.messages'::regclass, 'seq'), ('realtime.signals', 'seq'), ('realtime.webhooks', 'after_seq')) c(relation, name)
    where not exists (
      select from pg_attrdef a join pg_depend on classid = a.tableoid and objid = a.oid
      where adrelid = relation and refobjid = 'realtime._next_seq'::regproc)
  loop
    execute format('alter table %s alter %I set default realtime._next_seq()', numbered.relation, numbered.name);
  end loop;
end $$;
