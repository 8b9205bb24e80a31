-- What generated triggers call as they fire. Names come from the catalog's caches, not from
-- queries: those would show a repeatable-read transaction the table as it once was.

-- The schema and name of a table, and with a number, the name of that column too.
create or replace function realtime.address_of(relation oid, column_number integer default 0) returns text[]
language sql stable
return (pg_identify_object_as_address('pg_class'::regclass, relation, column_number)).object_names;

create or replace function realtime.identity_of(relation oid) returns text
language sql stable return (pg_identify_object('pg_class'::regclass, relation, 0)).identity;

-- The table that a trigger was made for, given the partition or child on which it fired.
create or replace function realtime.trigger_source(relation oid, trigger_name name) returns oid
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

-- What columns are called now, or '' for one that is gone. They are followed by number, so that
-- no other column can take the place of one. A restore renumbers them, and then names must do.
create or replace function realtime.follow_columns(relation oid, known_as oid, numbers integer[], names text[]) returns text[]
language plpgsql stable as $$
begin
  for i in 1..pg_catalog.cardinality(names) loop
    if relation <> known_as then
      perform from pg_catalog.pg_attribute where attrelid = relation and attname = names[i];
      names[i] := case when found then names[i] else '' end;
    elsif pg_catalog.has_column_privilege(relation, numbers[i]::smallint, 'select') is null then
      names[i] := '';
    else
      names[i] := (realtime.address_of(relation, numbers[i]))[3];
    end if;
  end loop;
  return names;
end $$;

create or replace function realtime.warn_not_watched(relation oid, problem text) returns void
language plpgsql as $$
begin
  raise warning 'WarnSendingBroadcastMessage: changes of % are not sent, because %', realtime.identity_of(relation), problem
    using hint = 'Call realtime.watch or realtime.enable_changes for the table again.';
end $$;

-- False while paused, and where a table has passed to an owner whose casts would run with the
-- rights of the trigger function's owner.
create or replace function realtime.trigger_may_run(source oid, runs_as name) returns boolean
language plpgsql stable security definer set search_path = '' as $$
declare
  paused boolean;
  owner name;
begin
  select s.paused or exists (select from realtime.paused_tables where relation = source),
    (select pg_get_userbyid(relowner) from pg_class where oid = source)
  into paused, owner from realtime.settings s;
  if not paused and owner <> runs_as then
    if not pg_has_role(owner, runs_as, 'usage')
       and exists (select from pg_cast c join pg_proc p on p.oid = c.castfunc where pg_get_userbyid(p.proowner) = owner) then
      perform realtime.warn_not_watched(source, 'the table has a new owner');
      return false;
    end if;
  end if;
  return not paused;
end $$;

-- The query that gives a condition's verdict on each of some rows. The condition keeps the names
-- that its columns had when it was written.
create or replace function realtime.condition_query(condition text, alias text, written text[], names text[], rows text) returns text
language sql stable
return format(E'select array(select (%s\n) is true from (select %s from %s r) %I)', condition,
  (select string_agg(format('r.%I as %I', name, was), ', ') from unnest(names, written) c(name, was) where name <> ''), rows, alias);
