-- Making a trigger or a policy makes writers wait, so an install makes one only if it is absent or
-- calls the wrong function. Each only calls a function, which can be replaced freely.

-- definition is the whole CREATE TRIGGER statement.
create or replace function realtime._ensure_trigger(relation regclass, name name, function regproc, definition text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  present oid := (select tgfoid from pg_trigger where tgrelid = relation and tgname = name);
begin
  if present = function then
    return;
  elsif present is not null then
    execute format('drop trigger %I on %s', name, relation);
  end if;
  execute definition;
end $$;

-- clauses is what follows the table's name in CREATE POLICY. With a NULL function, any policy of that name will do.
create or replace function realtime._ensure_policy(relation regclass, name name, function regproc, clauses text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  present oid := (select oid from pg_policy where polrelid = relation and polname = name);
begin
  if exists (select from pg_depend where classid = 'pg_policy'::regclass and objid = present and refobjid = coalesce(function, refobjid)) then
    return;
  elsif present is not null then
    execute format('drop policy %I on %s', name, relation);
  end if;
  execute format('create policy %I on %s %s', name, relation, clauses);
end $$;
