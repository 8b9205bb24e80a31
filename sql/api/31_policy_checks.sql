-- Checking a client's rights: its read or write is tried against the policies, and then undone.
--
-- A read is tried without storing anything, so that joins leave no dead rows and no WAL. Postgres applies the
-- SELECT policies to the row of an INSERT ... RETURNING before it looks at constraints. So the check inserts a row
-- that breaks a NOT NULL constraint, and that error means "allowed". Any other error is the SELECT policies' if the
-- insert gets as far as the constraint without RETURNING. If it does not, a trial row is stored and looked for.
--
-- Users' policy helpers may rely on the caller's search path. So the functions that lead to a policy
-- have no SET clause, and qualify every name.

-- Lets any role insert a row that can never be stored. Its name makes Postgres try it first, so that no other
-- permissive INSERT policy runs for such a row.
select realtime._ensure_policy('realtime.messages', '~pgcast_read_check', null, 'for insert with check (direct is null)');

-- Whether that row would meet a restrictive INSERT policy or a BEFORE INSERT trigger, which a client's read must not run.
create or replace function realtime._inserts_run_users_code() returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  messages constant oid := 'realtime.messages'::regclass;
  before_insert constant smallint := 2 | 4;
begin
  return exists (select from pg_policy where polrelid = messages and polcmd in ('a', '*') and not polpermissive and polwithcheck is not null)
    or exists (select from pg_trigger where tgrelid = messages and tgtype & before_insert = before_insert);
end $$;

-- The rows that read checks look for, in the order of the arguments. They take no number from the sequence.
create or replace function realtime._insert_trial_rows(topics text[], extensions text[], out times timestamptz[], out places tid[])
language plpgsql security definer set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
  with inserted as (
    insert into realtime.messages (topic, extension, private, direct, seq)
    select topic, extension, true, false, 0 from unnest(topics, extensions) wanted(topic, extension)
    returning inserted_at, ctid)
  select array_agg(inserted_at), array_agg(ctid) into times, places from inserted;
end $$;

-- Sets what a policy sees of a client, apart from the database role, for the rest of the transaction.
create or replace function realtime._set_client(role text, claims text, subject text, headers text, on_topic text) returns text
language sql
return concat(
  set_config('request.jwt.claims', claims, true),
  set_config('request.jwt.claim.sub', subject, true),
  set_config('request.jwt.claim.role', role, true),
  set_config('request.headers', headers, true),
  set_config('realtime.topic', on_topic, true));

create or replace function realtime._failure_verdict(write boolean, state text, message text) returns text
language sql immutable
return case when write and state = '42501' and message like '%row-level security%' then 'denied' else state || ' ' || message end;

-- Tries to insert that row, and gives 'allowed' if only the constraint stops it. Step 1 reads it back. Steps 2 and 3
-- do not, and step 3 plans the statement anew, since planning an INSERT policy can raise an error too.
create or replace function realtime._try_unstorable_row(on_topic text, of_extension text, step integer) returns text
language plpgsql as $$
declare
  in_schema pg_catalog.text;
  in_column pg_catalog.text;
begin
  if step operator(pg_catalog.=) 1 then
    insert into realtime.messages (topic, extension, private, direct) values (on_topic, of_extension, true, null) returning topic into on_topic;
  elsif step operator(pg_catalog.=) 2 then
    insert into realtime.messages (topic, extension, private, direct) values (on_topic, of_extension, true, null);
  else
    execute 'insert into realtime.messages (topic, extension, private, direct) values ($1, $2, true, null)' using on_topic, of_extension;
  end if;
  raise exception 'a trigger has changed the row';
exception when assert_failure or others then
  get stacked diagnostics in_schema := schema_name, in_column := column_name;
  if sqlstate operator(pg_catalog.=) '23502' and in_schema operator(pg_catalog.=) 'realtime' and in_column operator(pg_catalog.=) 'direct' then
    return 'allowed';
  end if;
  return realtime._failure_verdict(true, sqlstate, sqlerrm);
end $$;

-- Runs the checks from number "first" on as the present role, for as long as they are that role's.
-- Each gives 'allowed', 'denied', or an error's SQLSTATE and text. The verdicts also end after a
-- check that was cancelled, because statement_timeout fires only once, and with 'unclear' for a read that needs a
-- trial row while places is NULL.
create or replace function realtime._try_policies(first integer, roles text[], claims text[], subjects text[], headers text[],
  topics text[], extensions text[], writes boolean[], times timestamptz[], places tid[]) returns text[]
language plpgsql as $$
declare
  verdict pg_catalog.text;
  verdicts pg_catalog.text[];
begin
  for i in first..pg_catalog.cardinality(roles) loop
    exit when (roles[i] operator(pg_catalog.=) roles[first]) is not true or pg_catalog.starts_with(verdict, '57014')
      or verdict operator(pg_catalog.=) 'unclear';
    begin
      verdict := realtime._set_client(roles[i], claims[i], subjects[i], headers[i], topics[i]);
      verdict := 'allowed';
      if writes[i] then
        insert into realtime.messages (topic, extension, private, direct) values (topics[i], extensions[i], true, false);
      elsif places is null then
        verdict := realtime._try_unstorable_row(topics[i], extensions[i], 1);
        if verdict operator(pg_catalog.<>) 'allowed' then
          if realtime._try_unstorable_row(topics[i], extensions[i], case when verdict operator(pg_catalog.=) 'denied' then 2 else 3 end)
            operator(pg_catalog.<>) 'allowed'
          then
            verdict := 'unclear';
          end if;
        end if;
      elsif not exists (
        select from realtime.messages where inserted_at operator(pg_catalog.=) times[i] and ctid operator(pg_catalog.=) places[i]
      ) then
        verdict := 'denied';
      end if;
      raise sqlstate 'PC000';
    exception
      when sqlstate 'PC000' then null;
      when query_canceled or assert_failure or others then verdict := realtime._failure_verdict(writes[i], sqlstate, sqlerrm);
    end;
    verdicts := pg_catalog.array_append(verdicts, verdict);
  end loop;
  return verdicts;
end $$;

-- The statement that calls _try_policies in a role's sandbox, or directly in a database that allows no temporary objects.
create or replace function realtime._policy_check_call(role name) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  arguments constant text := '($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)';
begin
  return 'select ' || coalesce(realtime._sandbox(role, 'try_policies',
    'integer, text[], text[], text[], text[], text[], text[], boolean[], timestamptz[], tid[]', 'text[]',
    format('begin return realtime._try_policies%s; end', arguments)), 'realtime._try_policies') || arguments;
end $$;

-- Checks many clients' rights, with at most one insert for all their trial rows. The verdicts are those of _try_policies,
-- for the first check at least. Nothing of the checks remains, and the caller should commit, to keep the sandboxes.
create or replace function realtime._check_policies(
  roles text[], claims text[], subjects text[], headers text[], topics text[], extensions text[], writes boolean[]) returns text[]
language plpgsql as $$
declare
  login constant pg_catalog.text := pg_catalog.current_setting('role');
  role pg_catalog.text;
  calls pg_catalog.jsonb := '{}';
  times pg_catalog.timestamptz[];
  places pg_catalog.tid[];
  first integer := 1;
  found_now pg_catalog.text[];
  verdicts pg_catalog.text[] := '{}';
  ignored pg_catalog.text;
begin
  foreach role in array roles loop
    continue when calls operator(pg_catalog.?) role;
    begin
      calls := pg_catalog.jsonb_set(calls, array[role], pg_catalog.to_jsonb(realtime._policy_check_call(realtime._acting_role(role))));
    exception when others then
      -- Its checks fail with this error, and those of other roles go on.
      calls := pg_catalog.jsonb_set(calls, array[role], pg_catalog.to_jsonb(
        pg_catalog.format('select array[%L]', realtime._failure_verdict(false, sqlstate, sqlerrm))));
    end;
  end loop;

  begin
    if false operator(pg_catalog.=) any (writes) and realtime._inserts_run_users_code() then
      select * into times, places from realtime._insert_trial_rows(topics, extensions);
    end if;
    while first operator(pg_catalog.<=) pg_catalog.cardinality(roles) loop
      begin
        ignored := pg_catalog.set_config('role', realtime._acting_role(roles[first]), true);
        execute calls operator(pg_catalog.->>) roles[first] into found_now
          using first, roles, claims, subjects, headers, topics, extensions, writes, times, places;
        ignored := pg_catalog.set_config('role', login, true);
      exception when others then
        found_now := array[realtime._failure_verdict(false, sqlstate, sqlerrm)];
      end;
      if found_now[pg_catalog.cardinality(found_now)] operator(pg_catalog.=) 'unclear' and places is null then
        found_now := pg_catalog.trim_array(found_now, 1);
        select * into times, places from realtime._insert_trial_rows(topics, extensions);
      end if;
      verdicts := pg_catalog.array_cat(verdicts, found_now);
      exit when pg_catalog.starts_with(verdicts[pg_catalog.cardinality(verdicts)], '57014');
      first := first operator(pg_catalog.+) pg_catalog.cardinality(found_now);
    end loop;
    raise sqlstate 'PC000';
  exception when sqlstate 'PC000' then
    return verdicts;
  end;
end $$;
