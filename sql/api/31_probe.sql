-- The probe: a client's read or write is tried against the policies, and undone.
--
-- The trying functions are not SECURITY DEFINER, which forbids a change of role, and they keep
-- the caller's search_path, which users' policy helpers may rely on.

-- The rows that read probes look for, in the order of the arguments. They take no number from the sequence.
create or replace function realtime._insert_trial_rows(topics text[], extensions text[], out times timestamptz[], out places tid[])
language plpgsql security definer set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
  with planted as (
    insert into realtime.messages (topic, extension, direct, seq)
    select topic, extension, false, 0 from unnest(topics, extensions) wanted(topic, extension)
    returning inserted_at, ctid)
  select array_agg(inserted_at), array_agg(ctid) into times, places from planted;
end $$;

-- Sets what a policy sees of a client, for the rest of the transaction. Inlined into its callers.
create or replace function realtime._become_client(as_role text, claims text, subject text, headers text, on_topic text) returns text
language sql
return pg_catalog.concat(
  pg_catalog.set_config('request.jwt.claims', claims, true),
  pg_catalog.set_config('request.jwt.claim.sub', subject, true),
  pg_catalog.set_config('request.jwt.claim.role', as_role, true),
  pg_catalog.set_config('request.headers', headers, true),
  pg_catalog.set_config('realtime.topic', on_topic, true),
  pg_catalog.set_config('role', as_role, true));

-- Gives 'allowed', 'denied', or an error's SQLSTATE and text. A read plants its row unless it is given one.
create or replace function realtime._check_policy(
  as_role text, claims text, subject text, headers text, on_topic text, on_extension text, write boolean,
  planted_at timestamptz default null, place tid default null) returns text
language plpgsql as $$
declare
  allowed boolean := true;
  ignored text;
begin
  -- To Postgres both of these mean the bridge's own role.
  if as_role is null or as_role = 'none' then
    return 'denied';
  end if;
  if not write and place is null then
    select times[1], places[1] into planted_at, place from realtime._insert_trial_rows(array[on_topic], array[on_extension]);
  end if;
  ignored := realtime._become_client(as_role, claims, subject, headers, on_topic);
  if write then
    insert into realtime.messages (topic, extension, direct) values (on_topic, on_extension, false);
  else
    allowed := exists (select from realtime.messages where inserted_at = planted_at and ctid = place);
  end if;
  raise sqlstate 'PC000';
exception
  when sqlstate 'PC000' then
    return case when allowed then 'allowed' else 'denied' end;
  when query_canceled or assert_failure or others then
    return case when write and sqlstate = '42501' and sqlerrm like '%row-level security%' then 'denied'
      else sqlstate || ' ' || sqlerrm end;
end $$;

-- Many probes, with one insert for all their rows. The answers end at the first that was
-- cancelled, because statement_timeout fires only once.
create or replace function realtime._check_policies(
  roles text[], claims text[], subjects text[], headers text[], topics text[], extensions text[], writes boolean[]) returns text[]
language plpgsql as $$
declare
  planted record;
  verdicts text[];
begin
  planted := realtime._insert_trial_rows(topics, extensions);
  for i in 1..pg_catalog.cardinality(roles) loop
    verdicts[i] := realtime._check_policy(roles[i], claims[i], subjects[i], headers[i], topics[i], extensions[i], writes[i],
      planted.times[i], planted.places[i]);
    exit when verdicts[i] like '57014 %';
  end loop;
  raise sqlstate 'PC000';
exception when sqlstate 'PC000' then
  return verdicts;
end $$;
