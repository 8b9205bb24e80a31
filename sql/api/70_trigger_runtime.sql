-- What generated triggers call as they fire. Names come from the catalog's caches, not from
-- queries: those would show a repeatable-read transaction the table as it once was.

-- The schema and name of a table, and with a number, the name of that column too.
create or replace function realtime._address_of(relation oid, column_number integer default 0) returns text[]
language sql stable
return (pg_identify_object_as_address('pg_class'::regclass, relation, column_number)).object_names;

-- A table's qualified name, spelled the same in every session.
create or replace function realtime._identity_of(relation oid) returns text
language plpgsql stable set quote_all_identifiers = off as $$
begin
  return (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity;
end $$;

-- The table that a trigger was made for, given the partition or child on which it fired.
create or replace function realtime._trigger_source(relation oid, trigger_name name) returns oid
language plpgsql stable as $$
declare
  parent oid;
begin
  loop
    select i.inhparent into parent from pg_catalog.pg_inherits i
    where i.inhrelid = relation and (
      exists (select from pg_catalog.pg_trigger where tgrelid = i.inhparent and tgname = trigger_name)
      -- The trigger is newer than this snapshot.
      or not exists (select from pg_catalog.pg_trigger where tgrelid = relation and tgname = trigger_name));
    exit when parent is null;
    relation := parent;
  end loop;
  return relation;
end $$;

-- An oid if this is the cluster that gave it out, or else 0: a restore into another can give a table its
-- old oid with new column numbers. Immutable, since no plan outlives its server.
create or replace function realtime._oid_in_cluster(known_as oid, cluster bigint) returns oid
language plpgsql immutable as $$
begin
  return case when (pg_catalog.pg_control_system()).system_identifier = cluster then known_as else 0 end;
end $$;

-- What columns are called now, or '' for one that is gone. They are followed by number, so that
-- no other column can take the place of one. A restore renumbers them, and then names must do.
create or replace function realtime._follow_columns(relation oid, known_as oid, numbers integer[], names text[]) returns text[]
language plpgsql stable as $$
begin
  for i in 1..pg_catalog.cardinality(names) loop
    if relation <> known_as then
      perform from pg_catalog.pg_attribute where attrelid = relation and attname = names[i];
      names[i] := case when found then names[i] else '' end;
    elsif pg_catalog.has_column_privilege(relation, numbers[i]::smallint, 'select') is null then
      names[i] := '';
    else
      names[i] := (realtime._address_of(relation, numbers[i]))[3];
    end if;
  end loop;
  return names;
end $$;

create or replace function realtime._warn_not_watched(relation oid, problem text) returns void
language plpgsql as $$
begin
  raise warning 'WarnSendingBroadcastMessage: changes of % are not sent, because %', realtime._identity_of(relation), problem
    using hint = 'Call realtime.watch or realtime.enable_changes for the table again.';
end $$;

-- Whether a table has the name, the owner and the columns that its trigger function was made for.
--
-- It is declared immutable so that Postgres asks once, as it plans the call, and not for each
-- statement. That is sound only with constants: a plan that holds a table's oid as a constant is
-- thrown away whenever the table is altered.
create or replace function realtime._is_unaltered(relation oid, address text[], owner name, numbers integer[], names text[]) returns boolean
language plpgsql immutable as $$
begin
  perform from pg_catalog.pg_class where oid = relation and pg_catalog.pg_get_userbyid(relowner) = owner
    -- An old snapshot may show a row that has been replaced.
    and (xmax = 0 or pg_catalog.current_setting('transaction_isolation') = 'read committed');
  if not found then
    return false;
  end if;
  return realtime._address_of(relation) = address and realtime._follow_columns(relation, relation, numbers, names) = names;
end $$;

-- Whether a write that has seen a pause may go unsent. If so, its transaction holds the advisory lock until it
-- ends, which realtime._close_pause looks for. The lock comes before this second look, so one always sees the other.
create or replace function realtime._stays_paused(source oid) returns boolean
language plpgsql as $$
begin
  if not pg_catalog.pg_try_advisory_xact_lock_shared(1885823861, source::integer) then
    return false;
  elsif pg_catalog.pg_sequence_last_value('realtime.ring_always') = 2 then
    return true;
  end if;
  -- An old snapshot may show a row that has been deleted.
  return exists (select from realtime.paused_tables
    where relation::oid = source and (xmax = 0 or pg_catalog.current_setting('transaction_isolation') = 'read committed'));
end $$;

-- False, with a warning, where a table has passed to an owner whose code could run with the rights
-- of the trigger function's owner: a cast, or any function that a condition might come to call.
create or replace function realtime._trusts_owner(relation oid, has_condition boolean) returns boolean
language plpgsql stable as $$
declare
  owner oid := relowner from pg_catalog.pg_class where oid = relation;
begin
  if pg_catalog.pg_has_role(owner, current_user, 'usage') is not false then
    return true;
  end if;
  perform from pg_catalog.pg_shdepend d
  where refclassid = 'pg_catalog.pg_authid'::regclass and refobjid = owner and deptype = 'o' and classid = 'pg_catalog.pg_proc'::regclass
    and dbid = (select oid from pg_catalog.pg_database where datname = pg_catalog.current_database())
    and (has_condition or exists (select from pg_catalog.pg_cast where castfunc = d.objid))
  limit 1;
  if found then
    perform realtime._warn_not_watched(relation, 'the table has a new owner');
    return false;
  end if;
  return true;
end $$;

-- The query that gives a condition's verdict on each of some rows. The condition keeps the names
-- that its columns had when it was written.
create or replace function realtime._condition_query(condition text, alias text, written text[], names text[], rows text) returns text
language sql stable
return format(E'select array(select (%s\n) is true from (select %s from %s r) %I)', condition,
  (select string_agg(format('r.%I as %I', name, was), ', ') from unnest(names, written) c(name, was) where name <> ''), rows, alias);
