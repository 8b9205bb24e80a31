-- Checking captured rows against a table's policies, or against subscribers' filters, as the subscribers' role.

-- A filter as an expression. Its values are untyped literals, and so take the column's type.
create or replace function realtime._filter_test(filter jsonb) returns text
language sql stable
return (
  select string_agg(format('%s (%I %s) %s', case when negated then 'not' end, "column",
    case operator
      when 'in' then coalesce((select 'in (' || string_agg(quote_nullable(value), ', ') || ')'
        from unnest(case when with_null then array_append("values", null) else "values" end) value), 'is null and false')
      when 'is' then 'is ' || case "values"[1] when 'true' then 'true' when 'false' then 'false' when 'unknown' then 'unknown' else 'null' end
      when 'isdistinct' then 'is distinct from ' || quote_nullable("values"[1])
      else ('{"eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">=",
        "like": "like", "ilike": "ilike", "match": "~", "imatch": "~*"}'::jsonb ->> operator) || ' ' || quote_literal("values"[1])
    end,
    -- Planning this raises for a bad regular expression, which would otherwise wait for a row.
    case when operator in ('match', 'imatch') then format('and ('''' ~ %L) is not null', "values"[1]) end), ' and ')
  from jsonb_to_recordset(filter -> 'conditions') c("column" text, negated boolean, operator text, "values" text[], with_null boolean));

-- Whether a type is json or jsonb. A domain has the output function of the type at its base.
create or replace function realtime._is_json(type oid) returns boolean
language sql stable
return (select typoutput in ('json_out'::regproc, 'jsonb_out'::regproc) from pg_type where oid = type);

-- A search path with the schemas of a table's types added, so that a filter finds the operators of citext or hstore.
create or replace function realtime._path_with_types(path text, searched name[], relation oid) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (
    with recursive used(type) as (
      select atttypid from pg_attribute where attrelid = relation and attnum > 0
      union
      select unnest(array[typbasetype, typelem]) from used join pg_type t on t.oid = type)
    select concat_ws(', ', nullif(path, ''), string_agg(distinct quote_ident(nspname), ', '))
    from used join pg_type t on t.oid = type join pg_namespace n on n.oid = typnamespace
    where typtype = 'b' and typcategory <> 'A' and nspname <> all (searched));
end $$;

-- The PL/pgSQL that runs the checks of _check_rows. It is generated so that the policies are planned once for all principals,
-- while each principal gets an execution of its own: a policy's subquery keeps its result throughout one.
-- It has no parameters, so that it also serves as a DO block. It runs under the caller's search path.
create or replace function realtime._check_loop(relation oid, one_row_query text, many_rows_query text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  -- Plans do not notice that a row type has changed, so a table that is altered must give another text.
  version bigint;
  -- jsonb_populate_record reads a string as the text of a value, except for a JSON column, where it would stay a string.
  json_columns text[];
  json_assignments text;
begin
  select hashtextextended(concat(relation, array_agg((attnum, attname, atttypid, atttypmod, attcollation) order by attnum)), 0),
    coalesce(array_agg(attname::text order by attnum) filter (where realtime._is_json(atttypid)), '{}')
  into version, json_columns from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped;
  select string_agg(format('if pgcast_image operator(pg_catalog.?) %1$L then pgcast_row.%1$I := pgcast_image operator(pg_catalog.->>) %1$L; end if;', name), ' ')
  into json_assignments from unnest(json_columns) name;

  return format($loop$
#variable_conflict use_column
-- Version %1$s of the table.
declare
  pgcast_arguments pg_catalog.refcursor := 'pgcast_arguments';
  pgcast_json pg_catalog.jsonb[];
  pgcast_asked pg_catalog.text[];
  pgcast_filters pg_catalog.text[];
  pgcast_claims pg_catalog.text[];
  pgcast_subjects pg_catalog.text[];
  pgcast_headers pg_catalog.text[];
  pgcast_image pg_catalog.jsonb;
  -- With a row of NULLs to start from, a domain does not miss the columns that an image leaves out.
  pgcast_blank %2$s := row((null::%2$s).*);
  pgcast_row %2$s;
  pgcast_images %2$s[] := '{}';
  pgcast_tableoids pg_catalog.oid[];
  pgcast_all integer[];
  pgcast_numbers integer[];
  pgcast_number integer;
  pgcast_next integer := 1;
  pgcast_answer pg_catalog.text;
  pgcast_answers pg_catalog.text[] := '{}';
  pgcast_deadline pg_catalog.timestamptz := pg_catalog.clock_timestamp() operator(pg_catalog.+) interval '500 milliseconds';
begin
  fetch pgcast_arguments into pgcast_json, pgcast_tableoids, pgcast_all, pgcast_asked, pgcast_filters, pgcast_claims, pgcast_subjects, pgcast_headers;
  foreach pgcast_image in array pgcast_json loop
    pgcast_row := pg_catalog.jsonb_populate_record(pgcast_blank, pgcast_image operator(pg_catalog.-) %3$L::pg_catalog.text[]);
    %4$s
    pgcast_images := pg_catalog.array_append(pgcast_images, pgcast_row);
  end loop;

  -- One subtransaction serves until a check fails.
  loop
    begin
      for pgcast_check in pgcast_next..pg_catalog.cardinality(pgcast_asked) loop
        pgcast_numbers := coalesce(pgcast_asked[pgcast_check]::integer[], pgcast_all);
        if pgcast_filters is not null then
          execute pgcast_filters[pgcast_check] into pgcast_answer using pgcast_images, pgcast_numbers;
        else
          pgcast_answer := pg_catalog.set_config('request.jwt.claims', pgcast_claims[pgcast_check], true);
          pgcast_answer := pg_catalog.set_config('request.jwt.claim.sub', pgcast_subjects[pgcast_check], true);
          pgcast_answer := pg_catalog.set_config('request.headers', pgcast_headers[pgcast_check], true);
          pgcast_number := case pg_catalog.cardinality(pgcast_numbers) when 1 then pgcast_numbers[1] end;
          if pgcast_number is not null then
            %5$s into pgcast_answer;
          else
            %6$s into pgcast_answer;
          end if;
        end if;
        pgcast_answers[pgcast_check] := coalesce(pgcast_answer, '');
        exit when pg_catalog.clock_timestamp() operator(pg_catalog.>) pgcast_deadline;
      end loop;
      exit;
    exception when query_canceled or assert_failure or others then
      pgcast_answers := pg_catalog.array_append(pgcast_answers, pg_catalog.format('!%%s %%s', sqlstate, sqlerrm));
      pgcast_next := pg_catalog.cardinality(pgcast_answers) operator(pg_catalog.+) 1;
      exit when pg_catalog.clock_timestamp() operator(pg_catalog.>) pgcast_deadline;
    end;
  end loop;
  perform pg_catalog.set_config('realtime.answers', pgcast_answers::pg_catalog.text, true);
end$loop$, version, realtime._identity_of(relation), json_columns, json_assignments, one_row_query, many_rows_query);
end $$;

-- The statement that runs a check loop as a role, which it cannot leave. The loop is compiled
-- only when it runs, since the node itself may have no right to name the table's type.
create or replace function realtime._sandboxed(relation oid, role name, check_loop text) returns text
language plpgsql set search_path = pg_catalog, pg_temp set check_function_bodies = off as $$
declare
  sandbox text := realtime._sandbox(role, 'check_rows', '', 'void', check_loop);
begin
  if sandbox is not null then
    return format('select %s()', sandbox);
  elsif (select pg_has_role(relowner, 'pgcast_bridge', 'member') from pg_class where oid = relation) then
    return format('do %L', check_loop); -- The owner has nothing to gain from the node's rights.
  end if;
  raise exception 'checking rows of % safely needs: grant temporary on database % to %, pgcast_bridge;',
    relation::regclass, quote_ident(current_database()), quote_ident(role) using errcode = 'insufficient_privilege';
end $$;

-- Runs checks on images of a table's rows, as a role. An image has the text of each value in "columns". The nth check is about the
-- images whose numbers are in the array asked[n], or about all if that is NULL. It tests filters[n], or if there are no filters
-- the policies, for claims[n], subjects[n] and headers[n]. Its answer is a 1 or a 0 for each image, or "!" and an error.
-- The checks that there was no time for get no answer, and must be asked again.
--
-- With a "horizon", the policies see only the rows that transactions before it wrote. Every check fails unless
-- realtime._granting_tables shows that this can only take access away.
--
-- "policies" are the digests that _describe_captured gave, or NULL if no policies applied. Every check fails if they
-- have changed since, because the caller would take a wider policy's verdict for one that held when the rows were written.
--
-- "path" is the session's search path, which policies' helper functions may rely on. Nothing of the
-- checks remains, and the caller should commit, to keep the sandbox.
create or replace function realtime._check_rows(relation oid, as_role name, path text, columns text[], images jsonb[],
  asked text[], filters jsonb[], claims text[], subjects text[], headers text[], horizon xid8 default null,
  policies text[] default null) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan set extra_float_digits = 1 as $$
declare
  login constant text := current_setting('role');
  with_tableoid constant boolean := 'tableoid' = any (columns);
  tableoids constant oid[] := array(select (image ->> 'tableoid')::oid from unnest(images) image where with_tableoid);
  numbers constant integer[] := array(select generate_series(1, cardinality(images)));
  granting constant oid[] := case when horizon is not null then realtime._granting_tables(relation, as_role) end;
  are_unqualified boolean;
  arguments refcursor := 'pgcast_arguments';
  test text;
  searched name[];
  unreachable name[];
  filter_queries text[];
  check_loop text;
  call text;
  answers text[];
begin
  if as_role is null or as_role = 'none' then
    raise exception 'role % is reserved', as_role;
  end if;
  -- The policies' text must be written for the role and the path that will parse it.
  perform set_config('role', as_role, true), set_config('search_path', path, true);
  test := case when filters is null then realtime._policy_test(relation, as_role) else 'false' end;
  searched := pg_catalog.current_schemas(true);
  are_unqualified := pg_catalog.bool_and(pg_catalog.pg_table_is_visible(t)) from pg_catalog.unnest(granting) t;
  perform pg_catalog.set_config('role', login, true), pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

  if filters is not null then
    path := realtime._path_with_types(path, searched, relation);
    filter_queries := array(select realtime._verdicts_query(relation, realtime._filter_test(filter), '$1', '$2', false) from unnest(filters) filter);
  elsif columns @> realtime._policy_columns(relation, as_role) and policies is not distinct from (
    select array(select md5(p::text) from realtime._select_policies(relation, as_role) p order by oid) where realtime._policies_apply(relation, as_role))
  then
    unreachable := nullif(realtime._unreachable_schemas(relation, as_role, searched), '{}');
  else
    -- Besides, a column that the images leave out would look NULL.
    raise exception 'the policies changed during the check' using errcode = 'serialization_failure';
  end if;
  if horizon is not null then
    if are_unqualified is not true or unreachable is not null then
      raise exception 'the policies cannot be checked as of an earlier time' using errcode = 'feature_not_supported';
    end if;
    test := realtime._test_before_horizon(test, granting);
    perform set_config('realtime.horizon', horizon::xid::text, true);
  end if;
  if unreachable is null then
    check_loop := realtime._check_loop(relation, realtime._verdicts_query(relation, test, 'pgcast_images', null, with_tableoid),
      realtime._verdicts_query(relation, test, 'pgcast_images', 'pgcast_numbers', with_tableoid));
  else
    test := 'select pg_temp.pgcast_policies(pgcast_images, pgcast_numbers, pgcast_tableoids)';
    check_loop := realtime._check_loop(relation, test, test);
  end if;
  call := realtime._sandboxed(relation, as_role, check_loop);

  begin
    open arguments for select images, tableoids, numbers, asked, filter_queries, claims, subjects, headers;
    if unreachable is not null then
      perform realtime._parse_policies(relation, as_role, unreachable);
      -- The owner's code may have run, and _sandbox raises if the sandbox was tampered with.
      call := realtime._sandboxed(relation, as_role, check_loop);
    end if;
    perform pg_catalog.set_config('role', as_role, true), pg_catalog.set_config('request.jwt.claim.role', as_role, true),
      pg_catalog.set_config('search_path', path, true);
    execute call;
    answers := pg_catalog.current_setting('realtime.answers');
    raise sqlstate 'PC000';
  exception when sqlstate 'PC000' then
    return answers;
  end;
exception when query_canceled or assert_failure or others then
  -- A timeout here is no fault of any one check, so it is not reported as a check's own would be.
  return array_fill(format('!%s %s', replace(sqlstate, '57014', '57000'), sqlerrm), array[cardinality(asked)]);
end $$;
