-- The record of watches. Comparing it with the catalog shows what no trigger can report: a table or trigger that was
-- dropped, replaced, disabled or altered. Subscribers are then told to reload.

-- A regular expression for the topics of a watch. A column may have changed its type since the
-- watch was recorded, and until the next review both the old topics and the new ones count.
create or replace function realtime._reach_of(watch realtime.watch_definitions) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if exists (select from pg_attribute where attrelid = watch.relation and watch.state -> 'columns' ->> attnum::text <> attname || ' ' || atttypid) then
    return watch.pattern || replace(realtime._topic_pattern(watch.relation, watch.definition), '(?s)', '|');
  end if;
  return watch.pattern;
end $$;

-- Whether a watch can send to a topic. Its prefix is tried first, since Postgres keeps only 32 compiled regular expressions.
create or replace function realtime._reaches(watch realtime.watch_definitions, topic text) returns boolean
language sql stable
return case when starts_with(topic, coalesce((watch).definition -> 'literals' ->> 0, '')) then topic ~ realtime._reach_of(watch) else false end;

-- The topics on which clients may not send the events of a watch.
create or replace function realtime._watched_topics() returns table (pattern text, private boolean)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select distinct realtime._reach_of(w), w.definition -> 'private' = 'true' from realtime.watch_definitions w where w.kind = 'watch' and w.pattern is not null
$$;

create or replace function realtime._signal_reload(table_name text, watch realtime.watch_definitions) returns void
language sql
begin atomic
  insert into realtime.signals (kind, topic, payload)
  select case (watch).kind when 'watch' then 'reload' else 'change' end, table_name, realtime._reload_payload((watch).definition, realtime._reach_of(watch))
  where realtime._wake_once(null);
end;

-- The enum labels and the attributes of composite types, at any depth of these types. Changing one changes every row that has it.
create or replace function realtime._labels_of(types oid[]) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if (16384 > all (types)) is not false then -- Built-in types need no query.
    return '{}';
  end if;
  return (
    with recursive parts(id) as (
      select unnest(types) union
      select part from parts join pg_type t on t.oid = id, unnest(array[typbasetype, typelem] || array(
        select atttypid from pg_attribute where attrelid = typrelid union all select rngsubtype from pg_range where id in (rngtypid, rngmultitypid))) part
      where part >= 16384)
    select coalesce(jsonb_object_agg(key, label), '{}') from (
      select e.oid, concat(enumlabel, ' ', e.xmin) from parts join pg_enum e on enumtypid = id
      union all
      select id, realtime._layout_of(typrelid) from parts join pg_type t on t.oid = id where typtype = 'c') labels(key, label));
end $$;

-- What a watch depends on. xmin shows a change that has been undone since, such as triggers that were off for a moment.
-- A partition without a trigger for TRUNCATE gives that away by its new file.
create or replace function realtime._table_state(relation oid, function oid, definition jsonb) returns jsonb
language sql stable
begin atomic
  select jsonb_build_object(
    'identity', realtime._identity_of(relation),
    'family', hash_array_extended(realtime._family(relation), 0),
    'structure', hashtextextended(concat_ws(' ', relation, definition - 'by_name',
      -- A table's row type is renamed and moved with it.
      (select t.xmin from pg_class c join pg_type t on t.oid = reltype where c.oid = relation),
      -- Whole rows may have been sent with a column that has come and gone.
      case when jsonb_typeof(definition -> 'columns') is distinct from 'array' then (select count(*) from pg_attribute where attrelid = relation and attisdropped) end,
      -- A column that was added with a default has given every row a value.
      array_agg(attnum order by attnum) filter (where attname in (select attname from pg_attribute where attrelid = any (realtime._family(relation)) and atthasmissing)),
      -- A live table's clients hold whole rows, and tell them apart by the key that they loaded.
      case when definition -> 'live' = 'true' then (array_agg(attnum order by attnum), array(select name from realtime._key_of(relation))) end,
      (select proowner from pg_proc where oid = function),
      (select string_agg(concat_ws(' ', c.oid, (select coalesce(string_agg(t.xmin::text, ' ' order by t.oid), '') || case when bool_or(tgtype & 32 <> 0) then '' else '/' || relfilenode end
         from pg_trigger t where tgrelid = c.oid and tgfoid = function)), ',' order by c.oid) from pg_class c where c.oid = any (realtime._family(relation))),
      case when definition ->> 'kind' = 'changes' then (
        select string_agg(concat_ws(' ', p.oid, pubinsert, pubupdate, pubdelete, r.oid, n.oid), ',') from pg_publication p
          left join pg_publication_rel r on prpubid = p.oid and prrelid = relation
          left join pg_publication_namespace n on pnpubid = p.oid and pnnspid = (select relnamespace from pg_class where oid = relation)
        where pubname = 'supabase_realtime') end), 0),
    'columns', coalesce(jsonb_object_agg(attnum, attname || ' ' || atttypid), '{}'),
    'labels', realtime._labels_of(array_agg(atttypid)),
    -- A column that has been altered and yet is as it was may have had another name meanwhile.
    'column_xmins', coalesce(jsonb_object_agg(to_hex(hashtextextended(a::text, 0)), a.xmin::text), '{}'),
    -- Together, these two show an ALTER TABLE that rewrote values.
    'column_versions', hashtextextended(string_agg(a.xmin::text, ' ' order by attnum), 0),
    'files', (select sum(relfilenode::bigint) from pg_class where oid = any (realtime._family(relation))))
  from pg_attribute a
  where attrelid = relation and attnum > 0 and not attisdropped
    and (jsonb_typeof(definition -> 'columns') is distinct from 'array' or attnum in (select number from realtime._followed_columns(relation, definition)));
end;

-- The definition in a trigger function's first line. An earlier version wrote less there.
create or replace function realtime._definition_of(found realtime.generated_triggers) returns jsonb
language sql stable
return found.options::jsonb || jsonb_build_object('kind', found.kind, 'name', found.name) || case when not found.outdated then '{}' else
  jsonb_build_object('address', realtime._address_of(found.relation), 'operations', found.operations)
    || coalesce(to_jsonb(realtime._split_template(coalesce(found.options::jsonb ->> 'topic', '-'))), '{}') end;

-- The numbers and present names of the columns that the function of an earlier version follows. Its source has
-- the numbers, after the table and the cluster that they hold for. NULL after a restore.
create or replace function realtime._earlier_columns(found realtime.generated_triggers) returns jsonb
language sql stable
begin atomic
  select jsonb_object_agg(written, jsonb_build_array(attnum, coalesce(attname, '')))
  from pg_proc p, regexp_match(prosrc, $$oid_in_cluster[(]'([0-9]+)', '(-?[0-9]+)'[)], '([{][0-9,]*[}])', names$$) m,
    unnest(realtime._text_array(found.options::jsonb -> 'followed'), m[3]::smallint[]) f(written, number)
    left join pg_attribute on (attrelid, attnum) = (found.relation, number) and not attisdropped
  where p.oid = found.function and m[2] || ' ' || m[1] = realtime._numbering(found.relation);
end;

-- Brings the record of one table's watches in line with the catalog, and says whether it wrote anything.
-- Any role may call it, since it takes nothing on the caller's word.
create or replace function realtime._record_watches(relation oid) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
  g realtime.generated_triggers;
  known realtime.watch_definitions;
  latest realtime.watch_definitions;
  families text[]; -- Those that writes have reported.
  wrote boolean := false;
begin
  if not pg_try_advisory_xact_lock(1885823860, relation::integer) then
    return false; -- The transaction that is changing these triggers records them itself.
  end if;
  -- The reports are taken before the catalog is read, so that none is newer than what it is compared with.
  if exists (select from pg_class where oid = relation and relkind = 'p') then
    with taken as (delete from realtime.reloads where private is null and starts_with(pattern, relation || ' ') returning pattern)
    select array_agg(distinct split_part(pattern, ' ', 2)), count(*) > 0 into families, wrote from taken;
  end if;
  for known in
    update realtime.watch_definitions d set relation = null where d.relation = relation
      and not exists (select from realtime.generated_triggers t where t.relation = relation and (t.kind, t.name) = (d.kind, d.name))
    returning d.*
  loop
    known.relation := relation;
    perform realtime._signal_reload(known.state ->> 'identity', known);
    wrote := true;
  end loop;

  for g in select t.* from realtime.generated_triggers t where t.relation = relation loop
    select d.* into known from realtime.watch_definitions d where d.relation = relation and (d.kind, d.name) = (g.kind, g.name);
    begin
      latest := row(relation, g.kind, g.name, null, pg_get_userbyid(g.runs_as), realtime._definition_of(g), null, null, realtime._numbering(relation), null);
      -- A new definition counts only on the table that it was made for, and only for a role that is entitled to it.
      continue when (known.runs_as, known.definition) is distinct from (latest.runs_as, latest.definition) and (
        realtime._watched_table(relation, latest.definition, latest.runs_as) is distinct from relation and known.definition is distinct from latest.definition
        or (select relpersistence from pg_class where oid = relation) = 't'
        or not (realtime._can_send(latest.runs_as) or g.kind = 'changes' and exists (select from realtime.published_tables p where p.relation = relation)));
      latest.table_name := quote_ident(latest.definition -> 'address' ->> 0) || '.' || quote_ident(latest.definition -> 'address' ->> 1);
      latest.pattern := case g.kind when 'watch' then realtime._topic_pattern(relation, latest.definition) end;
      latest.state := realtime._table_state(relation, g.function, latest.definition);
      latest.columns := (select coalesce(jsonb_object_agg(written, jsonb_build_array(number, coalesce(f.name, ''))), '{}')
        from realtime._followed_columns(relation, latest.definition) f);
      if g.outdated then
        latest.columns := coalesce(realtime._earlier_columns(g), latest.columns);
      end if;
      if not has_function_privilege(g.runs_as, 'realtime._may_report()', 'execute') then
        perform pg_advisory_xact_lock(1885823860, 0); -- Two grants at once would fail.
        execute format('grant execute on function realtime._may_report() to %I', latest.runs_as);
        wrote := true;
      end if;
      continue when latest is not distinct from known and families is null;
      perform realtime._row_sql(relation, latest.definition, 'new', false, latest.runs_as), '' ~ latest.pattern;
      continue when latest.table_name is null;
    exception when data_exception or program_limit_exceeded then
      continue; -- pgcast did not write this definition.
    end;

    -- This also removes the record of a dropped table whose name and watch this one has taken over.
    for known in
      delete from realtime.watch_definitions d
      where (d.kind, d.name) = (g.kind, g.name) and (d.relation = relation or (d.table_name = latest.table_name
        and not exists (select from realtime.generated_triggers t where t.relation = d.relation and (t.kind, t.name) = (d.kind, d.name))))
      returning d.*
    loop
      if (known.state -> 'structure', known.state -> 'identity') <> (latest.state -> 'structure', latest.state -> 'identity') or known.relation is null
         or not latest.state -> 'columns' @> (known.state -> 'columns') or not latest.state -> 'labels' @> (known.state -> 'labels')
         or latest.state ->> 'family' <> any (families)
         or exists (select from jsonb_each(latest.state -> 'column_xmins') where value <> known.state -> 'column_xmins' -> key)
         or (known.state -> 'files' <> latest.state -> 'files' and known.state -> 'column_versions' <> latest.state -> 'column_versions') then
        perform realtime._signal_reload((watch).state ->> 'identity', watch)
        from (select distinct on (case g.kind when 'watch' then realtime._reload_payload((watch).definition, (watch).pattern)::text else (watch).state ->> 'identity' end) watch
              from (values (known), (latest)) v(watch)) s;
      end if;
    end loop;
    -- A wildcard's subscribers have missed a new capture's rows so far. A live table's would mistake a new watch's events for its own.
    if not found and (g.kind = 'changes' or exists (select from realtime.watch_definitions d where d.relation = relation and d.definition -> 'live' = 'true')) then
      perform realtime._signal_reload(latest.state ->> 'identity', latest);
    end if;
    insert into realtime.watch_definitions select latest.*;
    wrote := true;
  end loop;
  return wrote;
end $$;

-- Removes the record of a watch, given its table or the name of a table that is gone, and tells its subscribers.
-- A definer function cannot see its caller's role, so the login must be able to act as the watch's or the table's owner.
create or replace function realtime._forget_watch(relation oid, table_name text, kind text, name text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  known realtime.watch_definitions;
begin
  for known in
    delete from realtime.watch_definitions d
    where (d.kind, d.name) = (kind, name)
      and (d.relation = relation or (d.table_name = table_name and not exists (select from pg_class where oid = d.relation)))
      and exists (select from pg_roles r where pg_has_role(session_user, r.oid, 'member')
        and (rolname in (d.runs_as, current_user) or r.oid = (select relowner from pg_class where oid = d.relation)))
    returning d.*
  loop
    perform realtime._signal_reload(known.state ->> 'identity', known);
  end loop;
  return found;
end $$;

-- This form also takes the name of a table that has been dropped, and then undoes enable_changes for it too.
create or replace function realtime.unwatch("table" text, name text default 'default') returns boolean
language sql
return case when to_regclass("table") is not null then realtime.unwatch(to_regclass("table"), name)
  when (select bool_or(realtime._forget_watch(null, qualified, kind, name))
    from unnest('{watch,changes}'::text[]) kind, unnest(current_schemas(false)::text[] || null::text) s,
    lateral (select string_agg(quote_ident(part), '.') from unnest(s || parse_ident("table")) part) q(qualified)) then true
  else realtime.unwatch("table"::regclass, name) end;

-- The reloads of watches are listed apart, so that a resume need not search realtime.signals for them.
-- So is the report of a table's family that is not the recorded one. It is neither private nor public, and so reaches no topic.
create or replace function realtime._list_reload() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- A signal that is replicated or restored comes with its entry in the list.
  if new.xid <> txid_current() or realtime._is_mirror() then
    return null;
  elsif new.kind = 'reload' then
    insert into realtime.reloads values (new.seq, new.xid, new.payload ->> 'pattern', new.payload -> 'private' = 'true');
  else
    insert into realtime.reloads select new.seq, new.xid, concat(new.payload ->> 'relation', ' ', new.payload ->> 'family')
    where not exists (select from realtime.watch_definitions where relation = (new.payload ->> 'relation')::oid and state -> 'family' = new.payload -> 'family');
    perform set_config('realtime.family_is_new', found::text, true);
  end if;
  return null;
end $$;

select realtime._ensure_trigger('realtime.signals', 'list_reload', 'realtime._list_reload',
  $$create trigger list_reload after insert on realtime.signals for each row when (new.kind like 'reload%') execute function realtime._list_reload();
    alter table realtime.signals enable always trigger list_reload$$);

-- Before a resume: notices at once what has happened to the watches that could send to a topic.
create or replace function realtime._review_topic(topic text, private boolean) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' as $$
begin
  perform realtime._record_watches(relation) from realtime.watch_definitions d
  where relation is not null and realtime._reaches(d, topic) and (definition -> 'private' = 'true') = private;
exception when lock_not_available then
  null; -- A migration is at work, and the next review will tell the subscriber.
end $$;

-- Whether a topic was told to reload after a cursor. The arguments are those of _read_page.
create or replace function realtime._was_reloaded(topic text, private boolean, after_seq bigint, late_first bigint[], late_end bigint[], late_after bigint[])
returns boolean language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
  return exists (
    select from realtime.reloads r
    where r.private = _was_reloaded.private and topic ~ pattern and (seq > after_seq
      or exists (select from unnest(late_first, late_end, late_after) ended(first_xid, end_xid, seen_seq) where xid >= first_xid and xid < end_xid and seq > seen_seq)));
end $$;
