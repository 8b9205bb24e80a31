-- Which tables are captured for postgres_changes. Their rows go to realtime.signals, under the table's name.

-- A table that the publication does not list stays captured only if it was enabled by name.
create or replace function realtime._make_capture(relation regclass) returns void
language sql
return realtime._make_triggers(relation, jsonb_build_object('kind', 'changes', 'name', 'default', 'operations', '{delete,insert,update}'::text[],
  'by_name', not exists (select from realtime.published_tables p where p.relation = _make_capture.relation)));

create or replace function realtime._is_captured(relation oid) returns boolean
language sql stable
return exists (select from realtime.published_tables p where p.relation = _is_captured.relation)
  or exists (select from realtime.watch_definitions d where d.relation = _is_captured.relation and kind = 'changes' and definition -> 'by_name' = 'true');

-- Every table that is captured or should be. A problem keeps its changes from being delivered, and a notice does not.
create or replace view realtime.captured_tables with (security_invoker) as
  select relation as "table", bool_or(published or by_name) as enabled,
    case
      when not bool_or(has_triggers) then 'it has no triggers yet'
      when not bool_or(published or by_name) then 'it has left the publication'
      else max(problem)
    end as problem,
    (select (realtime._watch_status(d)).notice from realtime.watch_definitions d where d.relation = known.relation and kind = 'changes') as notice
  from (
    select relation, true, false, false, null::text from realtime.published_tables
    union all
    select relation, false, definition -> 'by_name' = 'true', cardinality(operations) = 3, problem
    from realtime.generated_triggers join realtime.watch_definitions using (relation, kind) where kind = 'changes'
  ) known(relation, published, by_name, has_triggers, problem)
  group by relation;

create or replace function realtime.enable_changes("table" regclass) returns void
language sql
begin atomic
  select realtime._require_sending_owner("table");
  select realtime._make_capture("table");
end;

-- False if the table was not captured.
create or replace function realtime.disable_changes("table" regclass) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._claim_table("table");
  if exists (select from realtime.published_tables where relation = "table") then
    raise exception '% is in the publication supabase_realtime', "table" using errcode = 'object_not_in_prerequisite_state',
      hint = format('First run: alter publication supabase_realtime drop table %s;', "table");
  end if;
  return realtime._remove_watch("table", 'changes', 'default');
end $$;

-- The names of a table's columns by number, with the dropped ones. Adding a column only appends to it.
create or replace function realtime._layout_of(relation oid) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return coalesce(string_agg(to_json(attname)::text || ',', '' order by attnum), '') from pg_attribute where attrelid = relation and attnum > 0;
end $$;

-- The captured tables with these names, where '*' is any.
create or replace function realtime._find_captured(schema_name text, table_name text)
returns table (relation oid, identity text, layout text, enabled boolean, settled boolean)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  named regclass := realtime._table_named(schema_name, table_name);
begin
  if '*' not in (schema_name, table_name) then
    return query
      select c."table"::oid, realtime._identity_of(c."table"), realtime._layout_of(c."table"),
        c.enabled, c.problem is null and not realtime._has_ended_pause(c."table")
      from realtime.captured_tables c where c."table" = named;
  else
    return query
      select c."table"::oid, realtime._identity_of(c."table"), realtime._layout_of(c."table"),
        c.enabled, c.problem is null and not realtime._has_ended_pause(c."table")
      from (select * from realtime.captured_tables offset 0) c, realtime._address_of(c."table") address
      where schema_name in ('*', address[1]) and table_name in ('*', address[2]);
  end if;
end $$;

-- Closes a table's pause, and brings its triggers in line with the publication or says why it cannot. The
-- short lock timeout bounds how long the table's writers wait; on SQLSTATE 55P03, try again later.
create or replace function realtime._reconcile(relation oid) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' set jit = off as $$
declare
  state record;
begin
  perform pg_advisory_xact_lock(1885823860, relation::integer), realtime._record_watches(relation), realtime._close_pause(relation);
  select "table", enabled, problem into state from realtime.captured_tables where "table" = relation::regclass and problem is not null;
  if not found then
    return;
  elsif not pg_has_role((select relowner from pg_class where oid = relation), 'usage') then
    raise exception 'role % cannot change the triggers of %. As the owner of that table, run: select realtime.%(%);',
      quote_ident(current_user), state."table", case when state.enabled then 'enable_changes' else 'disable_changes' end,
      quote_literal(state."table") using errcode = 'insufficient_privilege';
  elsif not state.enabled then
    perform realtime._drop_triggers(g.relation, function) from realtime.generated_triggers g where g.relation = state."table" and kind = 'changes';
    perform realtime._record_watches(relation);
  elsif state.problem like '%disabled%' then
    raise exception 'the triggers of % are disabled', state."table" using errcode = 'object_not_in_prerequisite_state';
  else
    perform realtime._make_capture(relation);
  end if;
end $$;

-- What a node does every few seconds. It writes nothing unless something has changed, and skips a table that a migration has locked.
create or replace function realtime._review_watches() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' set jit = off as $$
declare
  reviewed oid;
begin
  for reviewed in select relation::oid from realtime.generated_triggers union select relation from realtime.watch_definitions where relation is not null loop
    begin
      if not realtime._record_watches(reviewed) then
        raise sqlstate 'PC000'; -- This frees its lock, of which thousands would fill Postgres's lock table.
      end if;
    exception when lock_not_available or sqlstate 'PC000' then
      null;
    end;
  end loop;
  perform realtime._close_pause(relation) from (select distinct relation from realtime.ended_pauses) ended;
  -- postgres_changes keeps no record of a table that is gone, since the publication says what should be captured.
  delete from realtime.watch_definitions where relation is null and kind = 'changes' and definition -> 'by_name' <> 'true';
  delete from realtime.reloads where seq < (select seq from realtime.expired);
  delete from realtime.paused_tables where not exists (select from pg_class where oid = relation);
  perform realtime._clear_pause_flag();
end $$;

-- Writes the triggers again that have become slow, because their table or its policies have changed, or that miss replicated writes.
create or replace function realtime._refresh_triggers() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '100ms' set jit = off as $$
declare
  stale record;
begin
  for stale in
    select d.*, g.function
    from realtime.watch_definitions d join realtime.generated_triggers g using (relation, kind, name) join pg_class c on c.oid = d.relation,
      realtime._watch_status(d) s
    where s.problem is null and pg_has_role(relowner, 'usage') and case d.kind
      when 'changes' then s.notice is not null and realtime._is_captured(d.relation)
      else (g.origin_only or s.notice like '%slower%') and not g.outdated and realtime._has_trusted_owner(d.relation, d.runs_as) end
  loop
    begin
      perform realtime._claim_table(stale.relation);
      -- The watch may have been replaced or removed meanwhile.
      continue when not exists (select from realtime.generated_triggers g where g.function = stale.function and realtime._definition_of(g) = stale.definition);
      if stale.kind = 'changes' then
        perform realtime._make_capture(stale.relation);
      else
        perform realtime._write_triggers(stale.relation, stale.definition, stale.function::regprocedure::text, stale.runs_as);
      end if;
    exception when lock_not_available or syntax_error_or_access_rule_violation then
      null; -- The triggers go on working meanwhile.
    end;
  end loop;
end $$;
