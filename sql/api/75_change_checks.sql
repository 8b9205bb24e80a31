-- What the bridge asks before it hands a captured row to a subscriber.

-- The policies that judge what a role selects from a table.
create or replace function realtime._select_policies(relation oid, role name) returns setof pg_catalog.pg_policy
language sql stable as $$
  select * from pg_catalog.pg_policy
  where polrelid = relation and polcmd in ('r', '*') and polqual is not null
    and exists (select from pg_catalog.unnest(polroles) r where r = 0 or pg_catalog.pg_has_role(role, r, 'usage'))
$$;

-- The columns that those policies use.
create or replace function realtime._policy_columns(relation oid, role name) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  -- 0 is the whole row, which leaves no dependency.
  numbers integer[] := array(
    select refobjsubid from realtime._select_policies(relation, role) p
      join pg_depend on classid = 'pg_policy'::regclass and objid = p.oid and refclassid = 'pg_class'::regclass and refobjid = relation
    where refobjsubid > 0
    union all
    select 0 from realtime._select_policies(relation, role) p where p.polqual::text like '%:varattno 0 %');
begin
  return array(select attname from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped and numbers && array[attnum, 0]);
end $$;

-- A captured table as a role sees it, or NULL if no table has that name now. bridge/changes/table.go explains the fields.
create or replace function realtime._describe_captured(identity text, role name) returns jsonb
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  address text[] := parse_ident(identity);
  class pg_class;
  published record;
  key smallint[];
  replica_key smallint[];
  judged text[];
begin
  select * into class from pg_class where oid = realtime._table_named(address[1], address[2]);
  if not found then
    return null;
  end if;
  select relation, columns into published from realtime.published_tables where relation = class.oid order by columns nulls last limit 1;
  select indkey into key from pg_index where indrelid = class.oid and indisprimary;
  select indkey into replica_key from pg_index where indrelid = class.oid and indisreplident;
  judged := realtime._policy_columns(class.oid, role);

  return jsonb_build_object('oid', class.oid::bigint, 'schema', address[1], 'name', address[2], 'layout', realtime._layout_of(class.oid),
    'enabled', published.relation is not null
      or exists (select from realtime.generated_triggers where relation = class.oid and kind = 'changes' and options = '{"by_name": true}'),
    'readable', has_schema_privilege(role, class.relnamespace, 'usage') and has_any_column_privilege(role, class.oid, 'select'),
    'secured', class.relrowsecurity and (class.relforcerowsecurity or not pg_has_role(role, class.relowner, 'usage'))
      and not exists (select from pg_roles where rolname = role and (rolsuper or rolbypassrls)),
    'columns', array(
      select jsonb_build_object('name', attname, 'type', t.typname,
        'readable', has_column_privilege(role, class.oid, attnum, 'select') and coalesce(attnum = any (published.columns), true)
          and attgenerated <> 'v',
        'virtual', attgenerated = 'v',
        'key', attnum = any (key),
        'identity', case class.relreplident when 'f' then true when 'd' then attnum = any (key) when 'i' then attnum = any (replica_key) end,
        'judged', attname = any (judged),
        'indexAs', case
          when exists (select from pg_collation where oid = attcollation and not collisdeterministic) then null
          when t.typtype = 'e' or base.type = 'varchar'::regtype then 'text'
          when base.type = any ('{int2,int4,int8,uuid,text,bool,date}'::regtype[]) then base.type::text
        end)
      from pg_attribute join pg_type t on t.oid = atttypid, lateral (select coalesce(nullif(t.typbasetype, 0), t.oid)::regtype) base(type)
      where attrelid = class.oid and attnum > 0 and not attisdropped order by attnum));
end $$;

-- A query that gives a 1 or a 0 for each row of an array of the table's type.
create or replace function realtime._verdicts_query(relation oid, test text, rows text) returns text
language sql stable
return format($$select coalesce(pg_catalog.string_agg(case when %s then '1' else '0' end, ''), '') from pg_catalog.unnest(%s) %I$$,
  test, rows, (realtime._address_of(relation))[2]);

-- The policies as one expression, combined as Postgres does. Names are qualified for the present search path.
create or replace function realtime._policy_test(relation oid, role name) returns text
language sql stable as $$
  select pg_catalog.concat_ws(' and ',
    '(' || coalesce(pg_catalog.string_agg(test, ' or ') filter (where polpermissive), 'false') || ')',
    pg_catalog.string_agg(test, ' and ') filter (where not polpermissive))
  from realtime._select_policies(relation, role), pg_catalog.format('(%s)', pg_catalog.pg_get_expr(polqual, polrelid)) test
$$;

-- A filter as an expression. Its values are untyped literals, and so take the column's type.
create or replace function realtime._filter_test(filter jsonb) returns text
language sql stable
return (
  select string_agg(format('%s (%I %s)', case when negated then 'not' end, "column", case operator
    when 'in' then format('in (%s)', (select string_agg(quote_literal(value), ', ') from unnest("values") value))
    when 'is' then 'is ' || case "values"[1] when 'true' then 'true' when 'false' then 'false' when 'unknown' then 'unknown' else 'null' end
    when 'isdistinct' then 'is distinct from ' || quote_nullable("values"[1])
    else ('{"eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">=",
      "like": "like", "ilike": "ilike", "match": "~", "imatch": "~*"}'::jsonb ->> operator) || ' ' || quote_literal("values"[1])
    end), ' and ')
  from jsonb_to_recordset(filter) c("column" text, negated boolean, operator text, "values" text[])
  -- This raises now for a bad regular expression, which would otherwise wait for a row.
  where case when operator in ('match', 'imatch') then ('' ~ "values"[1]) is not null else true end);

-- A policy may use what is in a schema that is closed to the role, which its text then cannot name.
-- Such policies are parsed here into a temporary function, which still runs with its caller's rights.
create or replace function realtime._bind_policies(relation oid, role name) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  function text := format('pg_temp.pgcast_policies(%s[])', realtime._identity_of(relation));
begin
  if not exists (
    select from realtime._select_policies(relation, role) p
      join pg_depend d on classid = 'pg_policy'::regclass and objid = p.oid
      join pg_namespace n on quote_ident(nspname) = (pg_identify_object(d.refclassid, d.refobjid, 0)).schema
    where not has_schema_privilege(role, n.oid, 'usage')
  ) then
    return false;
  end if;
  execute format('create or replace function %s returns text language sql stable return (%s)',
    function, realtime._verdicts_query(relation, realtime._policy_test(relation, role), '$1'));
  execute format('grant execute on function %s to %I', function, role);
  return true;
end $$;

-- Answers questions about images of a table's rows, as a role. The nth question is about the images
-- in asked[n], an array of their numbers or 'all'. It has a filter, or else the claims, subject and headers
-- to try the policies with. Its answer is a 1 or a 0 for each image, or "!" and an error. Questions that
-- there was no time for get none, and must be asked again.
--
-- The loop is a block of its own so that the policies are planned once for all claims, while each
-- set of claims gets its own execution: a policy's subquery keeps its result throughout one.
-- The caller must roll back. Like realtime._check_policy, this is not SECURITY DEFINER and keeps the caller's search path.
create or replace function realtime._evaluate_rows(relation oid, as_role text, by_policy boolean, images jsonb,
  asked text[], filters text[], claims text[], subjects text[], headers text[]) returns text[]
language plpgsql set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  caller text := pg_catalog.current_setting('role');
  -- A block takes no arguments, but it can fetch them.
  arguments refcursor := 'pgcast_arguments';
  bound boolean;
  test text;
  ask text;
begin
  if as_role is null or as_role = 'none' then
    raise exception 'role % is reserved', as_role;
  end if;
  bound := by_policy and realtime._bind_policies(relation, as_role);
  open arguments for select images, asked, filters, claims, subjects, headers;
  perform pg_catalog.set_config('request.jwt.claim.role', as_role, true), pg_catalog.set_config('role', as_role, true);
  test := case when by_policy and not bound then realtime._policy_test(relation, as_role) end;
  -- The images were cut down for the policies of a moment ago, and a column that is left out would look NULL.
  if by_policy and not ((images -> 0) ?& realtime._policy_columns(relation, as_role)) then
    raise exception 'the policies changed during the check' using errcode = 'serialization_failure';
  end if;
  ask := case
    when bound then 'pgcast_answer := pg_temp.pgcast_policies(pgcast_rows)'
    -- A plan for one row looks up what a plan for many would gather first.
    when by_policy then pg_catalog.format($ask$if cardinality(pgcast_rows) = 1 then
              select case when %s then '1' else '0' end into pgcast_answer from coalesce(pgcast_rows[1]) %I;
            else
              %s into pgcast_answer;
            end if$ask$, test, (realtime._address_of(relation))[2], realtime._verdicts_query(relation, test, 'pgcast_rows'))
    else pg_catalog.format($ask$execute realtime._verdicts_query(%s, realtime._filter_test(pgcast_filters[pgcast_next]::jsonb), '$1')
      into pgcast_answer using pgcast_rows$ask$, relation)
  end;
  execute pg_catalog.format('do %L', pg_catalog.format($block$
    #variable_conflict use_column
    declare
      pgcast_arguments refcursor := 'pgcast_arguments';
      pgcast_json jsonb; pgcast_asked text[]; pgcast_filters text[]; pgcast_claims text[]; pgcast_subjects text[]; pgcast_headers text[];
      -- With a row of NULLs to start from, a domain does not miss the columns that an image leaves out.
      pgcast_blank %1$s := row((null::%1$s).*);
      pgcast_images %1$s[];
      pgcast_rows %1$s[];
      pgcast_number integer;
      pgcast_next integer := 1;
      pgcast_answer text;
      pgcast_answers text[] := '{}';
      pgcast_until timestamptz := clock_timestamp() + interval '500 milliseconds';
    begin
      fetch pgcast_arguments into pgcast_json, pgcast_asked, pgcast_filters, pgcast_claims, pgcast_subjects, pgcast_headers;
      close pgcast_arguments;
      pgcast_images := array(select jsonb_populate_record(pgcast_blank, image) from jsonb_array_elements(pgcast_json) image);
      -- One subtransaction serves until a question fails.
      <<pgcast_questions>>
      loop
        begin
          loop
            exit pgcast_questions when pgcast_next > cardinality(pgcast_asked) or (pgcast_next > 1 and clock_timestamp() > pgcast_until);
            pgcast_answer := set_config('request.jwt.claims', pgcast_claims[pgcast_next], true)
              || set_config('request.jwt.claim.sub', pgcast_subjects[pgcast_next], true)
              || set_config('request.headers', pgcast_headers[pgcast_next], true);
            if pgcast_asked[pgcast_next] = 'all' then
              pgcast_rows := pgcast_images;
            else
              pgcast_rows := '{}';
              foreach pgcast_number in array pgcast_asked[pgcast_next]::integer[] loop
                pgcast_rows := array_append(pgcast_rows, pgcast_images[pgcast_number]);
              end loop;
            end if;
            %2$s;
            pgcast_answers[pgcast_next] := pgcast_answer;
            pgcast_next := pgcast_next + 1;
          end loop;
        exception when query_canceled or assert_failure or others then
          exit when pgcast_next > cardinality(pgcast_asked);
          pgcast_answers[pgcast_next] := '!' || sqlstate || ' ' || sqlerrm;
          pgcast_next := pgcast_next + 1;
        end;
      end loop;
      perform set_config('realtime.answers', pgcast_answers::text, true);
    end$block$, realtime._identity_of(relation), ask));
  perform pg_catalog.set_config('role', caller, true);
  return pg_catalog.current_setting('realtime.answers');
exception when query_canceled or others then
  return pg_catalog.array_fill('!' || sqlstate || ' ' || sqlerrm, array[pg_catalog.cardinality(asked)]);
end $$;
