-- What the catalog says about the policies that limit which rows of a captured table a role is sent.

-- Whether row-level security limits what a role is sent. The secret key's role gets every row, as on Supabase.
create or replace function realtime._policies_apply(relation oid, role name) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return role <> 'service_role' and relrowsecurity and (relforcerowsecurity or not pg_has_role(role, relowner, 'usage'))
    and not exists (select from pg_roles where rolname = role and (rolsuper or rolbypassrls))
  from pg_class where oid = relation;
end $$;

-- The policies that limit what a role is sent.
create or replace function realtime._select_policies(relation oid, role name) returns setof pg_catalog.pg_policy
language sql stable
begin atomic
  select * from pg_policy
  where polrelid = relation and polcmd in ('r', '*') and polqual is not null and (select realtime._policies_apply(relation, role))
    and exists (select from unnest(polroles) grantee where grantee = 0 or pg_has_role(role, grantee, 'usage'));
end;

-- A text that changes with the columns and the policies that a role has for a table. It is the
-- same for anon and authenticated, so that it does not change when a subscriber signs in.
create or replace function realtime._access_version(relation oid, role name) returns text
language plpgsql stable strict set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
declare
  roles constant name[] := case when role in ('anon', 'authenticated') then '{anon,authenticated}' else array[role] end;
begin
  return md5(string_agg(concat_ws(' ', has_schema_privilege(r.oid, relnamespace, 'usage'), realtime._policies_apply(relation, rolname),
    array(select attnum from pg_attribute where attrelid = relation and attnum > 0 and not has_column_privilege(r.oid, relation, attnum, 'select') order by 1),
    array(select (p.oid, p.xmin) from realtime._select_policies(relation, rolname) join pg_policy p using (polrelid, oid) order by p.oid)), ';' order by rolname))
  from pg_class c, pg_roles r where c.oid = relation and rolname = any (roles);
end $$;

-- The objects that those policies name: functions, operators, types, tables and columns.
create or replace function realtime._policy_dependencies(relation oid, role name) returns setof pg_catalog.pg_depend
language sql stable
begin atomic
  select d.* from realtime._select_policies(relation, role) p join pg_depend d on classid = 'pg_policy'::regclass and objid = p.oid;
end;

-- The policies as one expression, combined as Postgres does. Its names are written for the present role and search path.
create or replace function realtime._policy_test(relation oid, role name) returns text
language sql stable
return (
  select concat_ws(' and ',
    string_agg(test, ' and ' order by polname) filter (where not polpermissive),
    '(' || coalesce(string_agg(test, ' or ' order by polname desc) filter (where polpermissive),
      (not realtime._policies_apply(relation, role))::text) || ')')
  from realtime._select_policies(relation, role), format('(%s)', pg_get_expr(polqual, polrelid)) test);

-- The columns that the policies use, which may include tableoid.
create or replace function realtime._policy_columns(relation oid, role name) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  -- Postgres records no dependency on a whole row, so the parse tree must tell.
  whole_row boolean := exists (select from realtime._select_policies(relation, role) where polqual::text like '%:varattno 0 %');
  numbers integer[] := array(
    select refobjsubid from realtime._policy_dependencies(relation, role) where refclassid = 'pg_class'::regclass and refobjid = relation);
begin
  return array(
    select attname from pg_attribute
    where attrelid = relation and not attisdropped and (attnum = any (numbers) or (whole_row and attnum > 0)) order by attnum);
end $$;

-- The functions that the policies call, directly or by an operator, and that may read more than their arguments and the token.
create or replace function realtime._policy_calls(relation oid, role name) returns setof pg_catalog.pg_proc
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return query
    select f.* from realtime._policy_dependencies(relation, role) d
      left join pg_operator o on refclassid = 'pg_operator'::regclass and o.oid = refobjid
      join pg_proc f on f.oid = case when refclassid = 'pg_proc'::regclass then refobjid else oprcode::oid end
    where provolatile <> 'i' and f.oid::regprocedure::text <> all (
      '{auth.uid(),auth.jwt(),auth.role(),auth.email(),realtime.subject(),realtime.claims(),realtime.topic()}');
end $$;

-- What the policies may read besides the row and the token. That is read when a change is checked,
-- so it may differ from what it was when the row was written.
--   'none'       nothing
--   'principal'  only facts about the subscriber, as is_admin() gives
--   'row'        facts about the row, such as who shares it
create or replace function realtime._policy_lookups(relation oid, role name) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  -- The parse trees of the policies that read a table.
  trees text := string_agg(polqual::text, ' ') from realtime._select_policies(relation, role) where polqual::text ~ ':relid [1-9]';
begin
  -- A subquery refers to the outer row, or gives a set (ALL, ANY, a row comparison or ARRAY) to compare it with.
  if trees ~ ':varlevelsup [1-9]|:subLinkType [1236] ' then
    return 'row';
  end if;
  return case
    when bool_or(pronargs > 0 or proretset or t.typcategory = 'A') then 'row'
    when count(*) > 0 or trees is not null then 'principal'
    else 'none' end
  from realtime._policy_calls(relation, role) join pg_type t on t.oid = prorettype;
end $$;

-- The foreign keys whose columns are all among some columns of a table.
create or replace function realtime._foreign_keys_within(relation oid, columns text[]) returns setof pg_catalog.pg_constraint
language sql stable
begin atomic
  select * from pg_constraint k
  where conrelid = relation and contype = 'f'
    and conkey <@ array(select attnum from pg_attribute where attrelid = relation and attname = any (columns))
    -- A key that refers to a partitioned table has a copy for each partition.
    and not exists (select from pg_constraint whole where whole.oid = k.conparentid and whole.conrelid = relation);
end;

-- The query that gives a 1 or a 0 for each of some images of rows: whether it passes a test. "images" is the SQL
-- for an array of the table's type, and "numbers" for the subscripts of those to test. Without "numbers" the query is
-- for the one at pgcast_number, and its plan looks up what a plan for many rows would gather first.
create or replace function realtime._verdicts_query(relation oid, test text, images text, numbers text, with_tableoid boolean) returns text
language sql stable
return format('select %s from (select (%s[pgcast_number]).* %s %s) %I',
  format(case when numbers is null then '%s' else 'pg_catalog.string_agg(%s, '''')' end, format('case when %s then ''1'' else ''0'' end', test)),
  images, case when with_tableoid then ', pgcast_tableoids[pgcast_number] as tableoid' end,
  'from pg_catalog.unnest(' || numbers || ') pgcast_number', (realtime._address_of(relation))[2]);
