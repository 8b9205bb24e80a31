-- What the generated trigger functions call. All of it runs with the rights of the trigger function's owner.

-- Nobody calls this. The roles that may execute it are those that _record_watches has found entitled to
-- a watch. A privilege costs no query to test, and is current under an old snapshot too.
create or replace function realtime._may_report() returns boolean language sql return true;

-- Whether the present role may report a table's changes: it owns the table, or did when it made the triggers.
create or replace function realtime._reports_for(relation oid) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if not has_function_privilege('realtime._may_report()'::regprocedure::oid, 'execute') then
    return false;
  elsif has_table_privilege(relation, 'trigger with grant option') then
    return true;
  end if;
  return exists (select from realtime.watch_definitions d where d.relation = _reports_for.relation and runs_as = current_user);
end $$;

-- The signal that tells the subscribers to the topics that fit a pattern to load their rows again.
create or replace function realtime._reload_payload(definition jsonb, pattern text) returns jsonb
language sql stable
return case definition ->> 'kind' when 'watch'
  then jsonb_build_object('pattern', pattern, 'private', definition -> 'private' = 'true') else '{"type": "GAP"}' end;

-- The way into realtime.signals for trigger functions. The rule names the table, so the name cannot be forged; a policy would let
-- a role with BYPASSRLS pass. For a watch, the payload is its definition, and the rule writes the pattern, so no caller can choose
-- a regular expression that fails or is slow. It is made only where absent, since replacing it would make writers wait.
do $$
begin
  if to_regclass('realtime.signal_inbox') is null then
    create view realtime.signal_inbox as select null::oid as relation, null::boolean as for_watch, null::jsonb as payload where false;
  end if;
  if not exists (select from pg_rewrite where ev_class = 'realtime.signal_inbox'::regclass and rulename = 'store') then
    create rule store as on insert to realtime.signal_inbox do instead
      insert into realtime.signals (kind, topic, payload)
      select case when new.for_watch then 'reload' else 'change' end, realtime._identity_of(new.relation),
        case when new.for_watch then realtime._reload_payload(new.payload, realtime._topic_pattern(new.relation, new.payload)) else new.payload end
      where realtime._reports_for(new.relation) and realtime._wake_once(null);
  end if;
end $$;

-- For a change that events cannot describe. With a reason, the writer is warned, and a transaction asks only once.
create or replace function realtime._ask_for_reload(relation oid, definition jsonb, reason text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  asked constant text := 'realtime.reload_' || to_hex(hashtextextended(relation || definition::text, 0));
begin
  if reason is not null then
    if current_setting(asked, true) = 'on' then
      return;
    end if;
    perform set_config(asked, 'on', true);
    raise warning 'WarnSendingBroadcastMessage: subscribers to % are told to reload, because %', realtime._identity_of(relation), reason;
  end if;
  insert into realtime.signal_inbox values (relation, definition ->> 'kind' = 'watch',
    case definition ->> 'kind' when 'watch' then definition else realtime._reload_payload(definition, null) end);
end $$;

-- Whether a row that a query sees has not been replaced since. The snapshot of a repeatable-read transaction may show one that has.
create or replace function realtime._is_latest(xmax xid) returns boolean
language sql
return case when xmax = 0 or current_setting('transaction_isolation') = 'read committed' then true else (
  select pg_xact_status((next::text::bigint + age(next::xid) - age(xmax))::text::xid8) is distinct from 'committed'
  from pg_snapshot_xmax(pg_current_snapshot()) next) end;

-- The table that has a definition's name, or else its record. NULL also where the snapshot is too old to show it
-- as it is. This and _reading are volatile, so that they get a new snapshot where there is one.
create or replace function realtime._current_table(definition jsonb) returns oid
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  return c.oid from pg_class c
  where c.oid = coalesce(realtime._table_named(definition -> 'address' ->> 0, definition -> 'address' ->> 1),
      (select min(relation::oid) from realtime.watch_definitions d where d.definition = _current_table.definition and runs_as = current_user))
    and realtime._is_latest(c.xmax) and not exists (select from pg_attribute a where attrelid = c.oid and not realtime._is_latest(a.xmax));
end $$;

-- How to read a table's rows now: carefully from $1, or as a trigger function does from NEW.
create or replace function realtime._reading(relation oid, definition jsonb, careful boolean) returns jsonb
language plpgsql strict set search_path = pg_catalog, pg_temp as $$
begin
  return to_jsonb(realtime._row_sql(relation, definition, case when careful then '($1)' else 'new' end, careful));
end $$;

-- These three are declared immutable so that Postgres calls them as it plans a trigger function, and not for each row.
-- That is sound, because a plan that holds a table's oid as a constant is thrown away whenever the table is altered.
create or replace function realtime._planned_table(definition jsonb) returns oid
language plpgsql immutable as $$ begin return realtime._current_table(definition); end $$;

create or replace function realtime._planned_family(definition jsonb) returns oid[]
language plpgsql immutable as $$ begin return realtime._family(realtime._current_table(definition)); end $$;

create or replace function realtime._planned_reading(definition jsonb, careful boolean) returns jsonb
language plpgsql immutable as $$ begin return realtime._reading(realtime._current_table(definition), definition, careful); end $$;

-- The watched table that a trigger stands for, given the table or partition that it fired on. It is NULL if somebody
-- has attached the function elsewhere. A renamed table is known by its record, or else by being the function's only table.
create or replace function realtime._watched_table(fired_on oid, definition jsonb, role name) returns oid
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
begin
  return (
    with recursive lineage(id) as (
      select fired_on union select relid from pg_partition_ancestors(fired_on) union select inhparent from lineage join pg_inherits on inhrelid = id)
    select id from lineage
    where to_jsonb(realtime._address_of(id)) = definition -> 'address'
      or exists (select from realtime.watch_definitions d where d.relation = id and d.definition = _watched_table.definition and runs_as = role)
      or realtime._has_trusted_owner(id, role) and exists (
        select from realtime.generated_triggers where options = definition::text and pg_get_userbyid(runs_as) = role
        group by function having array_agg(relation::oid) = array[id])
    limit 1);
end $$;

-- A table's owner can make a query on it run code, so only a role whose rights that owner has may query it.
create or replace function realtime._has_trusted_owner(relation oid, role name) returns boolean
language sql stable
return exists (select from pg_class where oid = relation and pg_has_role(relowner, role, 'member') and realtime._is_latest(xmax));

-- A new owner of the table could give a column a type that makes the condition run a cast or a function of theirs.
create or replace function realtime._trusts_condition(relation oid, definition jsonb, role name) returns boolean
language sql stable
return definition ->> 'bound' is null or realtime._has_trusted_owner(relation, role) or not exists (
  select from realtime._followed_columns(relation, definition) join pg_attribute a on (attrelid, attnum) = (relation, number)
  where definition -> 'tested' ? written and (format_type(type, null) <> definition -> 'tested' ->> written and (type >= 16384 or definition ->> 'path' is not null)
    or not realtime._is_latest(a.xmax)));

-- Whether a write during a pause may go unsent. If so, its transaction holds the advisory lock until it ends, which
-- _close_pause looks for. The lock comes before the look at the pause, so one of the two always sees the other.
create or replace function realtime._stays_paused(source oid) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  for look in 1..2 loop
    if pg_sequence_last_value('realtime.ring_always') is distinct from 2 and not exists (
      select from realtime.paused_tables where relation = source and realtime._is_latest(xmax))
      or not pg_try_advisory_xact_lock_shared(1885823861, source::integer) then
      return false;
    end if;
  end loop;
  return true;
end $$;

-- Reads a row with SQL that is made on the spot: for an altered table, and for a row that made the prepared SQL raise.
-- A warning never quotes an error's message, which may contain a value that the writer is not allowed to read.
create or replace function realtime._read_carefully(relation oid, definition jsonb, reading jsonb, operation text, changed anyelement,
  out topic text, out image jsonb, out texts jsonb, out key text)
language plpgsql set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  query text;
  passes boolean := true;
  problem text;
begin
  if num_nulls(changed) = 1 or not reading -> 'operations' ? operation then
    return;
  elsif reading ->> 'topic' is null then
    problem := 'a column of its topic is gone';
  elsif definition ? 'bound' and not realtime._trusts_condition(relation, definition, current_user) then
    problem := 'the table has a new owner, and a column of the condition has a new type';
  elsif reading ->> 'condition' is not null then
    begin
      query := 'select ' || (reading ->> 'condition');
      perform set_config('search_path', coalesce(reading ->> 'path', 'pg_catalog, pg_temp'), true);
      execute query into passes using changed;
      perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    exception when others or assert_failure then
      problem := 'its condition failed with SQLSTATE ' || sqlstate;
    end;
  end if;
  if problem is not null then
    raise warning 'WarnSendingBroadcastMessage: a row of % is not sent, because %', realtime._identity_of(relation), problem
      using hint = 'See the view realtime.watches.';
  end if;
  execute format('select %s, topic, case when topic is not null then %s end, case when topic is not null then %s end from (select %s) t(topic)',
    coalesce(reading ->> 'key', 'null'), reading ->> 'image', coalesce(reading ->> 'texts', 'null'),
    case when passes and problem is null then reading ->> 'topic' else 'null' end)
  into key, topic, image, texts using changed;
exception when others or assert_failure then
  perform realtime._ask_for_reload(relation, definition, 'reading a row failed with SQLSTATE ' || sqlstate);
end $$;

-- The columns that an oversize change leaves out: those over 8 KiB, and the largest of the rest past 100 KiB in all.
create or replace function realtime._large_columns(relation oid, image jsonb, texts jsonb) returns text[]
language sql stable
return array(
  select key from (
    select key, size, sum(size) over (order by size, key) as total
    from jsonb_each(image), lateral (select pg_column_size(value)::bigint + coalesce(pg_column_size(texts -> key), 0)) stored(bytes),
      lateral (select case when bytes <= 8192 and realtime._numbers_too_large(value) then 8193 else bytes end) printed(size)) sizes
  where (size > 8192 or total > 102400) and key not in (select name from realtime._key_of(relation)));

-- Stores one change: as a message, or with a NULL for private, as a captured row. A side without a topic is one that subscribers
-- do not see, so a row that changes topic, or starts or stops meeting the condition, is a DELETE on one side and an INSERT on the other.
-- Every row comes here, and each expression is set up anew in each transaction, so what is rare hides behind one test.
create or replace function realtime._report_change(relation oid, fired_on oid, address text[], private boolean, skip_unchanged boolean,
  old_topic text, old_image jsonb, old_texts jsonb, new_topic text, new_image jsonb, new_texts jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  topic text := coalesce(new_topic, old_topic);
  event constant text := case when old_topic is null then 'INSERT' when new_topic is null then 'DELETE' else 'UPDATE' end;
  oversize boolean;
  large text[];
  id uuid;
  payload jsonb;
  outer_topic text;
begin
  if topic is null or old_topic <> new_topic or skip_unchanged or private is null or octet_length(topic) > realtime._max_name_bytes()
     or greatest(pg_column_size(old_image), pg_column_size(new_image)) > realtime._max_payload_bytes() / 32 then
    if old_topic <> new_topic then
      perform realtime._report_change(relation, fired_on, address, private, false, old_topic, old_image, old_texts, null, null, null);
      perform realtime._report_change(relation, fired_on, address, private, false, null, null, null, new_topic, new_image, new_texts);
      return;
    elsif topic is null or (skip_unchanged and old_image = new_image) then
      return;
    elsif octet_length(topic) > realtime._max_name_bytes() then
      perform realtime._warn_not_sent(format('topic is over %s bytes', realtime._max_name_bytes()));
      return;
    end if;
    -- jsonb holds 256 MB at most. The padding stands for the rest of the payload.
    oversize := case width_bucket(greatest(pg_column_size(old_image), pg_column_size(new_image), pg_column_size(old_texts), pg_column_size(new_texts)),
        array[realtime._max_payload_bytes() / 32, 60000000])
      when 0 then false when 1 then realtime._is_too_large(jsonb_build_array(old_image, old_texts, new_image, new_texts, repeat(' ', 1000))) else true end;
    if oversize then
      large := realtime._large_columns(relation, old_image, old_texts) || realtime._large_columns(relation, new_image, new_texts);
      select old_image - large, old_texts - large, new_image - large, new_texts - large into old_image, old_texts, new_image, new_texts;
    end if;
    if private is null then
      payload := jsonb_build_object('type', event, 'oid', relation::bigint, 'tableoid', fired_on::bigint,
        'old', old_image, 'new', new_image, 'old_text', old_texts, 'new_text', new_texts);
      insert into realtime.signal_inbox values (relation, false, case when oversize then payload || '{"trimmed": true}' else payload end);
      return;
    end if;
  end if;

  id := gen_random_uuid();
  payload := jsonb_build_object('id', id, 'table', address[2], 'record', new_image, 'schema', address[1], 'operation', event, 'old_record', old_image);
  if oversize then
    raise warning 'WarnSendingBroadcastMessage: a change of % is over % bytes; subscribers get only its key and its small columns',
      realtime._identity_of(relation), realtime._max_payload_bytes();
    payload := payload || '{"error": "payload_too_large"}';
  end if;
  if realtime._wake_once(id) and row_security_active('realtime.messages'::regclass) then -- Its policies may ask for realtime.topic().
    outer_topic := coalesce(current_setting('realtime.topic', true), '');
    topic := set_config('realtime.topic', topic, true);
  end if;
  insert into realtime.messages (id, topic, extension, event, payload, private, direct) values (id, topic, 'broadcast', event, payload, private, false);
  if outer_topic is not null then
    outer_topic := set_config('realtime.topic', outer_topic, true);
  end if;
end $$;
