-- Checking a client's rights: its read or write is tried against the policies, and then undone.
--
-- Users' policy helpers may rely on the caller's search path. So the functions that lead to a policy
-- have no SET clause, and qualify every name.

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

-- Sets what a policy sees of a client, apart from its role, for the rest of the transaction.
create or replace function realtime._set_client(claims text, subject text, headers text, on_topic text) returns text
language sql
return concat(
  set_config('request.jwt.claims', claims, true),
  set_config('request.jwt.claim.sub', subject, true),
  set_config('request.jwt.claim.role', current_user, true),
  set_config('request.headers', headers, true),
  set_config('realtime.topic', on_topic, true));

create or replace function realtime._failure_verdict(write boolean, state text, message text) returns text
language sql immutable
return case when write and state = '42501' and message like '%row-level security%' then 'denied' else state || ' ' || message end;

-- Runs the checks from number "first" on as the present role, for as long as they are that role's.
-- Each gives 'allowed', 'denied', or an error's SQLSTATE and text. The verdicts also end after a
-- check that was cancelled, because statement_timeout fires only once.
create or replace function realtime._try_policies(first integer, roles text[], claims text[], subjects text[], headers text[],
  topics text[], extensions text[], writes boolean[], times timestamptz[], places tid[]) returns text[]
language plpgsql as $$
declare
  verdict pg_catalog.text;
  verdicts pg_catalog.text[];
begin
  for i in first..pg_catalog.cardinality(roles) loop
    exit when (roles[i] operator(pg_catalog.=) roles[first]) is not true or pg_catalog.starts_with(verdict, '57014');
    begin
      verdict := realtime._set_client(claims[i], subjects[i], headers[i], topics[i]);
      verdict := 'allowed';
      if writes[i] then
        insert into realtime.messages (topic, extension, private, direct) values (topics[i], extensions[i], true, false);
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

-- Checks many clients' rights, with one insert for all their trial rows. The verdicts are those of _try_policies,
-- for the first check at least. Nothing of the checks remains, and the caller should commit, to keep the sandboxes.
create or replace function realtime._check_policies(
  roles text[], claims text[], subjects text[], headers text[], topics text[], extensions text[], writes boolean[]) returns text[]
language plpgsql as $$
declare
  login constant pg_catalog.text := pg_catalog.current_setting('role');
  role pg_catalog.text;
  calls pg_catalog.jsonb := '{}';
  trial pg_catalog.record;
  first integer := 1;
  found_now pg_catalog.text[];
  verdicts pg_catalog.text[] := '{}';
  ignored pg_catalog.text;
begin
  foreach role in array roles loop
    continue when calls operator(pg_catalog.?) role;
    begin
      calls := pg_catalog.jsonb_set(calls, array[role], pg_catalog.to_jsonb(realtime._policy_check_call(role)));
    exception when others then
      -- Its checks fail with this error, and those of other roles go on.
      calls := pg_catalog.jsonb_set(calls, array[role], pg_catalog.to_jsonb(
        pg_catalog.format('select array[%L]', realtime._failure_verdict(false, sqlstate, sqlerrm))));
    end;
  end loop;

  begin
    trial := realtime._insert_trial_rows(topics, extensions);
    while first operator(pg_catalog.<=) pg_catalog.cardinality(roles) loop
      begin
        ignored := pg_catalog.set_config('role', roles[first], true);
        execute calls operator(pg_catalog.->>) roles[first] into found_now
          using first, roles, claims, subjects, headers, topics, extensions, writes, trial.times, trial.places;
        ignored := pg_catalog.set_config('role', login, true);
      exception when others then
        found_now := array[realtime._failure_verdict(false, sqlstate, sqlerrm)];
      end;
      verdicts := pg_catalog.array_cat(verdicts, found_now);
      exit when pg_catalog.starts_with(verdicts[pg_catalog.cardinality(verdicts)], '57014');
      first := first operator(pg_catalog.+) pg_catalog.cardinality(found_now);
    end loop;
    raise sqlstate 'PC000';
  exception when sqlstate 'PC000' then
    return verdicts;
  end;
end $$;
