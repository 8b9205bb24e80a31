-- Which of a topic's stored messages a client's role could SELECT.
--
-- As in 31_policy_checks.sql, the functions that lead to a policy keep the caller's search path, and qualify every name.

-- Whether a topic's past has to be examined row by row. A join's check already answers for every row unless
-- some read policy of the role uses a column in which the topic's rows differ, or uses a whole row.
create or replace function realtime._history_restrictions(only_topic text, role text, out by_policy boolean, out by_erasure boolean)
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set enable_seqscan = off set jit = off
as $$
begin
  perform realtime._require_primary();
  by_policy := exists (
    select from pg_policy p
    -- _pgcast_enabled uses the event only to recognize the row of a check.
    where p.polrelid = 'realtime.messages'::regclass and p.polcmd in ('r', '*') and p.polname <> '_pgcast_enabled'
      and exists (select from unnest(p.polroles) r where r = 0 or pg_has_role(realtime._usable_role(role), r, 'usage'))
      and (strpos(p.polqual::text, ':varattno 0 ') > 0 or exists (
        select from pg_depend d join pg_attribute a on (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
        where d.classid = 'pg_policy'::regclass and d.objid = p.oid and d.refobjid = p.polrelid
          and a.attname not in ('topic', 'extension', 'private') offset 0)));
  by_erasure := exists (select from realtime.erasures where topic = only_topic);
end $$;

-- The seqs among the given rows that the present role can select. A row on which a policy raises an error is not one.
create or replace function realtime._select_rows(seqs bigint[], times timestamptz[]) returns bigint[]
language plpgsql as $$
declare
  readable bigint[];
begin
  -- EXECUTE, so that no plan that was made for empty partitions is kept.
  execute 'select array(select seq from realtime.messages
    where seq operator(pg_catalog.=) any ($1) and inserted_at operator(pg_catalog.=) any ($2))' into readable using seqs, times;
  return readable;
exception
  when data_exception or plpgsql_error or cardinality_violation or insufficient_privilege or assert_failure then
    if pg_catalog.cardinality(seqs) operator(pg_catalog.>) 1 then
      for i in 1..pg_catalog.cardinality(seqs) loop
        readable := pg_catalog.array_cat(readable, realtime._select_rows(seqs[i:i], times[i:i]));
      end loop;
    end if;
    return readable;
end $$;

-- The statement that calls _select_rows in a role's sandbox, or directly in a database that allows no temporary objects.
create or replace function realtime._select_rows_call(role name) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  return format('select %s($1, $2)', coalesce(
    realtime._sandbox(role, 'select_rows', 'bigint[], timestamptz[]', 'bigint[]', 'begin return realtime._select_rows($1, $2); end'),
    'realtime._select_rows'));
end $$;

-- _select_rows as a client. Nothing that the policies do remains, and the caller should commit, to keep the sandbox.
create or replace function realtime._readable_rows(
  role text, claims text, subject text, headers text, on_topic text, seqs bigint[], times timestamptz[]) returns bigint[]
language plpgsql as $$
declare
  statement constant pg_catalog.text := realtime._select_rows_call(realtime._acting_role(role));
  readable bigint[];
  ignored pg_catalog.text;
begin
  begin
    ignored := pg_catalog.set_config('role', realtime._acting_role(role), true);
    ignored := realtime._set_client(role, claims, subject, headers, on_topic);
    execute statement into readable using seqs, times;
    raise sqlstate 'PC000';
  exception when sqlstate 'PC000' then
    return readable;
  end;
end $$;
