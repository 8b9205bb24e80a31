-- The two steps of a check that need more than the subscriber's rights. Even parsing or planning a query
-- can run code of the table's owner, such as a domain's CHECK, so both steps run with that owner's rights.

-- The sandbox in which _query_as_owner runs its query, or NULL if the table's owner has our rights already.
create or replace function realtime._sandbox_of_owner(relation oid) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  owner name := pg_get_userbyid(relowner) from pg_class where oid = relation;
  sandbox text;
begin
  if pg_has_role(owner, current_user, 'usage') then
    return null;
  elsif pg_has_role(current_user, owner, 'usage') then
    sandbox := realtime._sandbox(owner, 'query', 'query text, argument jsonb, out result text', 'text',
      'begin execute query into result using argument; end');
  end if;
  if sandbox is null then
    raise exception 'role % cannot act as the owner of %', quote_ident(current_user), relation::regclass using errcode = 'insufficient_privilege';
  end if;
  return sandbox;
end $$;

-- Runs a query that takes one jsonb and gives one text, as the owner of a table. The caller must roll
-- back, and until then must trust nothing in the session, not even its own search path.
create or replace function realtime._query_as_owner(relation oid, query text, argument jsonb, path text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  sandbox constant text := realtime._sandbox_of_owner(relation);
  result text;
begin
  if sandbox is not null then
    query := format('select %s(%L, $1)', sandbox, query);
  end if;
  perform set_config('search_path', path, true);
  execute query into result using argument;
  return result;
end $$;

-- The schemas whose objects the text of a role's policies cannot name. One may be closed to the role. Or it may hold
-- an operator and not be among those searched: IS DISTINCT FROM, NULLIF and CASE cannot say which operator they mean.
create or replace function realtime._unreachable_schemas(relation oid, role name, searched name[]) returns name[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    select distinct nspname from realtime._policy_dependencies(relation, role)
      join pg_namespace n on quote_ident(nspname) = (pg_identify_object(refclassid, refobjid, 0)).schema
    where not has_schema_privilege(role, n.oid, 'usage') or (refclassid = 'pg_operator'::regclass and nspname <> all (searched)));
end $$;

-- Parses such policies into pg_temp.pgcast_policies, which runs with its caller's rights. That function would keep the
-- application from dropping what it uses, so it lasts only until the caller rolls back, as _query_as_owner requires.
create or replace function realtime._parse_policies(relation oid, role name, unreachable name[]) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  function text := format('pg_temp.pgcast_policies(pgcast_images %s[], pgcast_numbers integer[], pgcast_tableoids oid[])', realtime._identity_of(relation));
  -- The test is written with every other name qualified, so nothing else is looked for in these schemas.
  path text := concat_ws(', ', 'pg_catalog', string_agg(distinct oprnamespace::regnamespace::text, ', '), 'pg_temp')
    from realtime._policy_dependencies(relation, role) join pg_operator o on refclassid = 'pg_operator'::regclass and o.oid = refobjid;
  query text := realtime._verdicts_query(relation, realtime._policy_test(relation, role), 'pgcast_images', 'pgcast_numbers',
    'tableoid' = any (realtime._policy_columns(relation, role)));
begin
  if not (select pg_has_role(relowner, 'usage') or pg_has_role(relowner, current_user, 'usage') from pg_class where oid = relation) then
    raise exception 'they use schema %: grant usage on it to the role, and if they use its operators, add it to the node''s search_path',
      array_to_string(unreachable, ', ') using errcode = 'insufficient_privilege';
  end if;
  return realtime._query_as_owner(relation,
    format('create function %1$s returns text language sql stable return (%2$s); grant execute on function %1$s to %3$I; select null',
      function, query, role), null, path);
end $$;

-- Gives a 1 for each image that refers, by a foreign key among the columns that a role's policies use, to a row that is gone.
-- The policies can then no longer tell who could read the image. NULL means that the owner's query failed.
create or replace function realtime._find_orphans(relation oid, role name, images jsonb) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp set row_security = off set jit = off as $$
declare
  test text;
  verdicts text;
begin
  select string_agg(format('(%s and not exists (select from %s parent where %s))', is_set, confrelid::regclass, refers), ' or ') into test
  from realtime._foreign_keys_within(relation, realtime._policy_columns(relation, role)), lateral (
    select string_agg(format('image ->> %L is not null', own.attname), ' and ') as is_set,
      string_agg(format('parent.%I operator(%s.%s) (image ->> %L)::%s',
        referred.attname, oprnamespace::regnamespace, oprname, own.attname, format_type(referred.atttypid, -1)), ' and ') as refers
    from unnest(conkey, confkey, conppeqop) pair(own_number, referred_number, equality)
      join pg_attribute own on own.attrelid = conrelid and own.attnum = own_number
      join pg_attribute referred on referred.attrelid = confrelid and referred.attnum = referred_number
      join pg_operator o on o.oid = equality) pairs;
  verdicts := realtime._query_as_owner(relation,
    format($query$select string_agg(case when %s then '1' else '0' end, '') from jsonb_array_elements($1) image$query$, coalesce(test, 'false')),
    images, 'pg_catalog, pg_temp');
  raise sqlstate 'PC000';
exception
  when lock_not_available then raise;
  when query_canceled or assert_failure or others then return verdicts;
end $$;
