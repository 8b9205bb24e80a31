-- Noticing an install that is damaged, or that another build of pgcast made.

-- What the schema has now. A version is a hash of a function's source and kind; its settings may be tuned.
create or replace function realtime._inventory() returns table (name text, item text, version text)
language sql stable set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
  select proname::text, 'function ' || oid::regprocedure, left(encode(sha256(convert_to(prosecdef || prosrc, 'SQL_ASCII')), 'hex'), 12)
  from pg_proc where pronamespace = 'realtime'::regnamespace and oid not in (select realtime._retired_functions())
  union all
  select relname, case relkind when 'S' then 'sequence ' when 'v' then 'view ' when 'i' then 'index ' when 'I' then 'index ' else 'table ' end || oid::regclass, ''
  from pg_class where relnamespace = 'realtime'::regnamespace and oid not in (select realtime._retired_views())
  union all
  select proname, format('trigger %I on %s', tgname, tgrelid::regclass), ''
  from pg_trigger join pg_proc p on p.oid = tgfoid join pg_class c on c.oid = tgrelid
  where pronamespace = 'realtime'::regnamespace and relnamespace = pronamespace and tgparentid = 0
  union all
  select relname, format('policy %I on %s', polname, polrelid::regclass), ''
  from pg_policy join pg_class c on c.oid = polrelid where relnamespace = 'realtime'::regnamespace and polname ~ '^[_~]pgcast_'
$$;

-- Records the present state of the objects with these names as the right one. The record is a
-- function, because that survives a TRUNCATE of every table and a dump of the structure alone.
create or replace function realtime._record_install(build text, names text[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  execute format('create or replace function realtime._recorded_install() returns jsonb language sql stable return %L::jsonb',
    (select jsonb_build_object('build', build, 'items', jsonb_object_agg(item, version)) from realtime._inventory() where name = any (names)));
  perform realtime._close_function('realtime._recorded_install()');
end $$;

-- What keeps a node of this build from using the schema, or NULL. An install mends all of it.
create or replace function realtime._install_problem(build text) returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  recorded jsonb := realtime._recorded_install();
  problem text;
  relation regclass;
  has_row boolean;
begin
  if recorded ->> 'build' <> build then
    return 'its functions are those of another build of pgcast';
  end if;
  select min(key || case when version is null then ' is missing' else ' has been changed' end) into problem
  from jsonb_each_text(recorded -> 'items') left join realtime._inventory() on item = key where version is distinct from value;
  if problem is not null then
    return problem;
  end if;
  for relation in
    select c.oid from pg_class c join pg_attribute on attrelid = c.oid
    where relnamespace = 'realtime'::regnamespace and relkind = 'r' and attname = 'only_row' order by relname
  loop
    execute format('select exists (select from %s)', relation) into has_row;
    if not has_row then
      return format('table %s is empty', relation);
    end if;
  end loop;
  return null;
end $$;
