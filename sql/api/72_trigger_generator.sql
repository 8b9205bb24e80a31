-- The one generator behind watch and postgres_changes. It makes a function in the table's schema that belongs to the
-- table's owner, so that the table's casts and conditions never run with other rights. The function's first line is
-- "-- pgcast " and its definition, and it holds nothing that differs between databases.
--
-- Its triggers are "~pgcast_<kind>:<name>" for rows and "~pgcast_truncate_<kind>:<name>". Triggers fire in the order
-- of their names, so the tilde lets a user's trigger call realtime.revoke before the change is sent.

-- The source of a trigger function.
create or replace function realtime._trigger_source_code(relation oid, definition jsonb, owner name) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  sql record;
  side text;
  reads text[];
begin
  foreach side in array array['old', 'new'] loop
    sql := realtime._row_sql(relation, definition, side, false, owner);
    reads := reads || concat_ws(E'\n        ',
      side || '_key := ' || sql.key || ';',
      'ignored := set_config(''search_path'', ' || quote_literal(sql.path) || ', true);',
      'passes := ' || sql.condition || ';',
      case when sql.path is not null then 'ignored := pg_catalog.set_config(''search_path'', ''pg_catalog, pg_temp'', true);' end,
      format(case when sql.condition is null then '%s_topic := %s;' else '%s_topic := case when passes then %s end;' end, side, sql.topic),
      format('%1$s_image := case when %1$s_topic is not null then %2$s end;', side, sql.image),
      side || '_texts := case when ' || side || '_topic is not null then ' || sql.texts || ' end;');
  end loop;
  return format($source$-- pgcast %1$s
#variable_conflict use_column
declare
  definition constant jsonb := %1$L::jsonb;
  relation oid; address text[]; reading jsonb; unaltered boolean; passes boolean; reported text; ignored text;
  old_topic text; old_image jsonb; old_texts jsonb; old_key text; old_version text;
  new_topic text; new_image jsonb; new_texts jsonb; new_key text; new_version text;
begin
  begin -- No value may fail the write. This block writes nothing, so it takes no transaction id.
    -- Postgres works out the _planned calls once, and again when the table is altered.
    relation := case when tg_relid = any (realtime._planned_family(%1$L))
      then realtime._planned_table(%1$L) end;
    reading := case when relation = realtime._planned_table(%1$L)
      then realtime._planned_reading(%1$L, true) end;
    unaltered := case when relation = realtime._planned_table(%1$L)
      then realtime._planned_reading(%1$L, false) -> 'version' = %2$L end;
    if unaltered is not true then
      relation := coalesce(relation, realtime._watched_table(tg_relid, definition, current_user));
      reading := coalesce(reading, realtime._reading(relation, definition, true));
      address := realtime._address_of(relation);
      unaltered := false;
    end if;
    if relation is null or ((pg_sequence_last_value('realtime.pause_in_use') = 1) is true and realtime._stays_paused(relation)) then
      return null;
    elsif unaltered and tg_op = any (%3$L) then
      if tg_op <> 'INSERT' then
        %4$s
      end if;
      if tg_op <> 'DELETE' then
        %5$s
      end if;
    end if;
  exception when others or assert_failure then
    if to_regnamespace('realtime') is null then
      return null;
    elsif reading is null then
      raise warning 'WarnSendingBroadcastMessage: a change of %% is not sent: %%', tg_table_name, sqlerrm using hint = 'Run pgcast migrate.';
      return null;
    end if;
    unaltered := false;
  end;
  if tg_op = 'TRUNCATE' then
    perform realtime._ask_for_reload(relation, definition, null);
    return null;
  elsif not unaltered then
    select * into old_topic, old_image, old_texts, old_key from realtime._read_carefully(relation, definition, reading, tg_op, old);
    select * into new_topic, new_image, new_texts, new_key from realtime._read_carefully(relation, definition, reading, tg_op, new);
  end if;
  ignored := realtime._report_change(relation, tg_relid, coalesce(address, %7$L), %8$L, %9$L,
    old_topic, old_image, old_texts, new_topic, new_image, new_texts);

  -- If a nested statement has reported a later version of the row, repeat that one. realtime._note_versions explains the list.
  reported := coalesce(current_setting(%6$L, true), '');
  if reported <> '*+' then
    old_version := hashtext(old_key) || concat(':', tg_relid, old.ctid);
    new_version := hashtext(new_key) || concat(':', tg_relid, new.ctid);
    if reported = '' then -- Nothing can have come before a transaction's first change.
      ignored := set_config(%6$L, concat('<' || old_version, '+' || new_version), true);
      return null;
    end if;
    reported := set_config(%6$L, realtime._note_versions(reported, old_version, new_version), true);
  end if;
  if old_key is not null and old_key is distinct from new_key and (reported = '*+' or strpos(reported, '+' || hashtext(old_key) || ':') > 0) then
    perform realtime._repeat_final_value(relation, tg_relid, definition, reading, old, null, reported <> '*+');
  end if;
  if new.xmax <> 0 and new_key is not null and (reported = '*+' or strpos(reported, '<' || new_version) > 0) then
    perform realtime._repeat_final_value(relation, tg_relid, definition, reading, new, new.ctid, reported <> '*+');
  end if;
  return null;
end$source$, definition, to_jsonb(sql.version), sql.operations, reads[1], reads[2],
    'realtime.reported_' || to_hex(hashtextextended(definition::text, 0)),
    realtime._address_of(relation), definition ->> 'private', definition -> 'skip_unchanged' = 'true');
end $$;

-- Each watch that the catalog shows, under its topmost table. Anybody can make triggers that look like these, so options is
-- not to be trusted. Those that an earlier version made, named pgcast_<kind>_<operation>, are outdated.
create or replace view realtime.generated_triggers with (security_invoker) as
  select t.tgrelid::regclass as relation, m[1] as kind, t.tgfoid as function, p.proowner as runs_as,
    substr(split_part(p.prosrc, E'\n', 1), length('-- pgcast ') + 1) as options,
    array(select operation collate "C" from (values ('delete', 8), ('insert', 4), ('update', 16)) o(operation, flag) where flag & types <> 0) as operations,
    (select nullif(concat_ws('; ', case when bool_or(tgenabled not in ('O', 'A')) then 'its triggers are disabled' end,
        case when bool_or(tgenabled is null) then 'it has gained a child' end), '')
     from unnest(realtime._family(t.tgrelid)) member left join pg_trigger on tgrelid = member and tgfoid = t.tgfoid) as problem,
    coalesce(m[2], 'default') as name, m[2] is null as outdated
  from (select tgrelid, tgfoid, regexp_match(tgname, '^~?pgcast_(watch|changes)(?::(.+)|_(?:insert|update|delete))$'), bit_or(tgtype)
        from pg_trigger where tgparentid = 0 and strpos(tgname, 'pgcast_') > 0 group by 1, 2, 3) t(tgrelid, tgfoid, m, types)
    join pg_proc p on p.oid = t.tgfoid
  where m is not null and p.prosrc like '-- pgcast %'
    and not exists (select from pg_inherits join pg_trigger on tgrelid = inhparent where inhrelid = t.tgrelid and tgfoid = t.tgfoid);

-- Refuses what is no table, or not the caller's, and returns the owner. It also lets one transaction
-- at a time change the table's triggers; writers do not wait for that.
create or replace function realtime._claim_table(relation regclass) returns name
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  class pg_class;
begin
  select * into class from pg_class where oid = relation;
  if not found then
    raise exception 'the table is NULL, or does not exist' using errcode = 'undefined_table';
  elsif class.relkind not in ('r', 'p') or class.relpersistence = 't' or class.relnamespace = 'realtime'::regnamespace then
    raise exception '% is not a table that can be watched', relation using errcode = 'wrong_object_type',
      hint = 'Views, foreign and temporary tables, and those of schema realtime cannot be. For a view, watch the tables under it.';
  elsif not pg_has_role(class.relowner, 'usage') then
    raise exception 'must be owner of table %', relation using errcode = 'insufficient_privilege';
  end if;
  perform pg_advisory_xact_lock(1885823860, relation::oid::integer);
  return pg_get_userbyid(class.relowner);
end $$;

-- Drops a function's triggers from a table, and then the caller's generated functions that watch nothing: DROP TABLE leaves them behind.
create or replace function realtime._drop_triggers(relation regclass, function oid) returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
  statement text;
begin
  for statement in
    select format('drop trigger %I on %s', tgname, tgrelid::regclass) from pg_trigger
    where tgrelid = any (realtime._family(relation)) and tgfoid = function and tgparentid = 0
  loop
    execute statement;
  end loop;
  for statement in
    select format('drop function if exists %s cascade', p.oid::regprocedure) from pg_proc p
    where proname ~ '^pgcast_(watch|changes)_' and prosrc like '-- pgcast %' and prorettype = 'trigger'::regtype
      and pg_has_role(proowner, 'usage') and has_schema_privilege(pronamespace, 'usage')
      and p.oid not in (select tgfoid from pg_trigger where tgname !~ '^~pgcast_truncate_')
  loop
    execute statement;
  end loop;
end $$;

-- Makes or replaces a watch. What is right already is left alone, so a repeated call takes no lock that holds up writers.
create or replace function realtime._make_triggers(relation regclass, definition jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
declare
  owner constant name := realtime._claim_table(relation);
  address constant text[] := realtime._address_of(relation);
  kind constant text := definition ->> 'kind';
  suffix constant text := kind || ':' || (definition ->> 'name');
  operations constant text[] := realtime._text_array(definition -> 'operations');
  present realtime.generated_triggers;
  function text;
  source text;
  statement text;
begin
  select g.* into present from realtime.generated_triggers g
  where g.kind || ':' || g.name = suffix and _make_triggers.relation = any (realtime._family(g.relation));
  if present.relation <> relation then
    raise exception '% is covered by the triggers of its parent, %', relation, present.relation using errcode = 'duplicate_object';
  elsif present.outdated or pg_get_userbyid(present.runs_as) is distinct from owner then
    perform realtime._drop_triggers(relation, present.function);
    -- The name is taken if the table that had this table's name keeps its watch.
    select candidate into function from generate_series(0, 999) attempt,
      format('%I.%I()', address[1], format('pgcast_%s_%s_%s', kind, to_hex(hashtext(address[2] || suffix || attempt)), address[2])::name) candidate
    where to_regprocedure(candidate) is null limit 1;
  else
    function := present.function::regprocedure;
  end if;
  definition := definition || jsonb_build_object('address', address);
  if exists (select from realtime._followed_columns(relation, definition) where name is distinct from written) then
    perform realtime._forget_watch(relation, null, kind, definition ->> 'name'); -- The names mean today's columns from now on.
  end if;

  source := realtime._trigger_source_code(relation, definition, owner);
  if source is distinct from (select prosrc from pg_proc where oid = to_regprocedure(function)) then
    -- The settings keep records and topics the same whatever the writer's session has set.
    execute format($create$create or replace function %s returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp
      set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 set bytea_output = 'hex' as %L$create$, function, source);
    execute format('alter function %s owner to %I', function, owner);
    perform realtime._close_function(function::regprocedure);
  end if;
  -- Postgres gives a partition its parent's row triggers, but not the one for TRUNCATE.
  for statement in
    select format('create or replace trigger %I after %s on %s for each %s execute function %s', t.name, events, c.oid::regclass, level, function)
    from pg_class c, (values
      ('~pgcast_' || suffix, array_to_string(operations, ' or '), 'row'), ('~pgcast_truncate_' || suffix, 'truncate', 'statement')) t(name, events, level)
    where c.oid = any (realtime._family(relation))
      and case level when 'row' then c.oid = relation or not relispartition else relkind in ('r', 'p') and pg_has_role(relowner, 'usage') end
      and (level = 'row' and (present.operations <> operations or present.problem is not null) or not exists (
        select from pg_trigger where tgrelid = c.oid and tgname = t.name and tgfoid = function::regprocedure and tgenabled in ('O', 'A')))
  loop
    execute statement;
  end loop;
  perform realtime._record_watches(relation);
end $$;

-- False if there was no such watch.
create or replace function realtime._remove_watch(relation regclass, kind text, name text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  function oid;
begin
  perform realtime._claim_table(relation);
  select g.function into function from realtime.generated_triggers g
  where (g.relation, g.kind, g.name) = (_remove_watch.relation, _remove_watch.kind, _remove_watch.name);
  perform realtime._drop_triggers(relation, function);
  return realtime._forget_watch(relation, realtime._identity_of(relation), kind, name) or function is not null;
end $$;
