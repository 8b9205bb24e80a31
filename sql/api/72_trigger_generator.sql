-- The one generator behind watch and postgres_changes. It makes a function in the table's schema that belongs to the
-- table's owner, so that the table's casts and conditions never run with other rights. The function's first line is
-- "-- pgcast " and its definition, and it holds nothing that differs between databases.
--
-- The generated code reads a row with the SQL of 70_row_sql.sql, and inserts an ordinary message. All else is left to 71_*.sql.

-- Replaces each {name} in a template.
create or replace function realtime._fill_template(template text, parts jsonb) returns text
language sql immutable
return (select string_agg(coalesce(parts ->> m[1], m[2]), '' order by place)
  from regexp_matches(template, '[{]([a-z_]+)[}]|([^{]+)', 'g') with ordinality r(m, place));

-- The statements that find the key and the topic of the side "old" or "new".
create or replace function realtime._side_source(side text, key text, topic text, condition text, path text) returns text
language sql stable
return concat_ws(E'\n        ',
  side || '_key := ' || key || ';',
  'ignored := set_config(''search_path'', ' || quote_literal(path) || ', true);',
  'passes := ' || condition || ';',
  case when path is not null then 'ignored := pg_catalog.set_config(''search_path'', ''pg_catalog, pg_temp'', true);' end,
  format(case when condition is null then '%s_topic := %s;' else '%s_topic := case when passes then %s end;' end, side, topic));

-- A partitioned table's function also reports which partitions it writes among. It remembers that for
-- the transaction, or for the session if _list_reload has found them on record already.
create or replace function realtime._trigger_source_code(relation oid, definition jsonb, owner name) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
  select realtime._fill_template($template$-- pgcast {header}
#variable_conflict use_column
declare
  watch jsonb; old_key text; new_key text; old_topic text; new_topic text; passes boolean;
  id uuid; topic text; event text; payload jsonb;
  ignored text; -- An assignment is cheaper than PERFORM.
begin
  begin -- No value may fail the write. This block writes nothing, so it takes no transaction id.
    watch := realtime._watch_for(tg_relid, {definition});
    if watch is null or ((pg_sequence_last_value('realtime.pause_in_use') = 1) is true and realtime._stays_paused(watch)) then
      return null;
    elsif watch ->> 'version' = {version} and tg_op = any ({operations}) then -- The table is as it was.
      if tg_op <> 'INSERT' then
        {read_old}
      end if;
      if tg_op <> 'DELETE' then
        {read_new}
      end if;
      id := case when {is_watch} then gen_random_uuid() end;
      topic := coalesce(new_topic, old_topic);
      event := realtime._event_of(old_topic, new_topic);
      payload := realtime._payload_of({is_watch}, id, event, {address}, watch -> 'relation', tg_relid, old_topic, new_topic,
        {images});
    end if;
  exception when others or assert_failure then
    if to_regnamespace('realtime') is null then
      return null;
    elsif watch is null then
      raise warning 'WarnSendingBroadcastMessage: a change of % is not sent: %', tg_table_name, sqlerrm using hint = 'Run pgcast migrate.';
      return null;
    end if;
  end;
{report_family}
  if {sends_every_change} and realtime._is_ready(id, old_topic, new_topic, payload) then
    insert into realtime.messages (id, topic, extension, event, payload, private, direct) values (id, topic, 'broadcast', event, payload, {private}, false);
  elsif tg_op = 'TRUNCATE' then
    perform realtime._ask_for_reload(watch, null);
  else
    if payload is null then
      select * into old_key, new_key, old_topic, new_topic, payload from realtime._read_change(watch, tg_op, tg_relid, old, new);
    end if;
    ignored := realtime._store_change(watch, old_topic, new_topic, payload);
  end if;
  if realtime._needs_ordering({list}, old_key, new_key, new.xmax) then
    ignored := realtime._keep_order(watch, {list}, tg_relid, old, old_key, old.ctid, new, new_key, new.ctid, new.xmax);
  end if;
  return null;
end$template$, jsonb_build_object(
    'header', definition, 'definition', quote_literal(definition), 'address', quote_literal(realtime._address_of(relation)),
    'is_watch', definition ->> 'kind' = 'watch', 'private', definition @> '{"private": true}',
    'sends_every_change', definition @> '{"kind": "watch", "skip_unchanged": false}',
    'version', quote_literal(new.version), 'operations', quote_literal(new.operations),
    'list', quote_literal('realtime.reported_' || tag),
    'report_family', case when (select relkind from pg_class where oid = relation) = 'p' then format($report$
  if coalesce(watch ->> 'family', tg_relid::text) is distinct from current_setting(%L, true) then
    insert into realtime.signal_inbox select family[1], null, to_jsonb(case when tg_relid = any (family) then hash_array_extended(family, 0) else 0 end)
    from realtime._family((watch ->> 'relation')::oid) family;
    ignored := set_config(%1$L, coalesce(watch ->> 'family', tg_relid::text), current_setting('realtime.family_is_new', true) is not distinct from 'true');
  end if;$report$, 'realtime.f' || tag) else '' end,
    'read_old', realtime._side_source('old', old.key, old.topic, old.condition, old.path),
    'read_new', realtime._side_source('new', new.key, new.topic, new.condition, new.path),
    'images', concat_ws(E',\n        ', old.image, new.image, coalesce(old.texts, 'null'), coalesce(new.texts, 'null'))))
  from realtime._row_sql(relation, definition, 'old', false, owner) old, realtime._row_sql(relation, definition, 'new', false, owner) new,
    to_hex(hashtextextended(definition::text, 0)) tag
$$;

-- Makes a function and its triggers fit the table as it is now. What is right already is left alone, so that a repeated
-- call takes no lock that holds up writers. The triggers are "~pgcast_<kind>:<name>" and "~pgcast_truncate_<kind>:<name>".
-- Triggers fire in the order of their names, so the tilde lets a user's trigger call realtime.revoke before the change is sent.
create or replace function realtime._write_triggers(relation regclass, definition jsonb, function text, owner name) returns void
language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
#variable_conflict use_variable
declare
  source constant text := realtime._trigger_source_code(relation, definition, owner);
  suffix constant text := concat(definition ->> 'kind', ':', definition ->> 'name');
  operations constant text[] := realtime._text_array(definition -> 'operations');
  wanted record;
begin
  if source is distinct from (select prosrc from pg_proc where oid = to_regprocedure(function)) then
    -- The settings keep records and topics the same whatever the writer's session has set.
    execute format($create$create or replace function %s returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp
      set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 set bytea_output = 'hex' as %L$create$, function, source);
    execute format('alter function %s owner to %I', function, owner);
    perform realtime._close_function(function::regprocedure);
  end if;
  -- Postgres gives a partition its parent's row triggers, but not the one for TRUNCATE.
  for wanted in
    select t.*, c.oid::regclass as member from pg_class c, (values
      ('~pgcast_' || suffix, array_to_string(operations, ' or '), 'row'), ('~pgcast_truncate_' || suffix, 'truncate', 'statement')) t(name, events, level)
    where c.oid = any (realtime._family(relation))
      and case level when 'row' then c.oid = relation or not relispartition else relkind in ('r', 'p') and pg_has_role(relowner, 'usage') end
      and (not exists (select from pg_trigger where (tgrelid, tgname, tgfoid, tgenabled) = (c.oid, t.name, function::regprocedure, 'A'))
        or level = 'row' and exists (select from realtime.generated_triggers g where (g.relation, g.function) = (relation, function::regprocedure)
          and (g.operations <> operations or g.problem is not null or g.origin_only)))
  loop
    execute format('create or replace trigger %I after %s on %s for each %s execute function %s', wanted.name, wanted.events, wanted.member, wanted.level, function);
    begin -- ALWAYS makes it fire for replicated writes too.
      execute format('alter table %s enable always trigger %I', wanted.member, wanted.name);
    exception when object_in_use then
      null; -- This transaction has deferred checks on the table. _refresh_triggers does it later.
    end;
  end loop;
  perform realtime._record_watches(relation);
end $$;
