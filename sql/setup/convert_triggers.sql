-- Replaces the triggers of an earlier version, and puts right what a restore can lose. It runs as the installer, who may
-- have rights on tables that the owner lacks. An upgrade has locked those tables, so no write falls between old and new.
select setval('realtime.pause_in_use', 1) from realtime.settings where paused or exists (select from realtime.paused_tables);
select set_config('role', current_setting('pgcast.installer'), true);

do $$
declare
  old record;
  options jsonb;
  schemas name[];
  binder text;
  bound jsonb;
begin
  perform realtime._review_watches();
  for old in
    select d.*, d as known, pg_get_userbyid(relowner) as owner, prosrc, (realtime._watch_status(d)).notice,
      pg_has_role(relowner, 'usage') and has_schema_privilege(relnamespace, 'usage') as may_alter,
      exists (select from realtime.generated_triggers t where (t.relation, t.kind) = (d.relation, d.kind) and t.problem like '%disabled%') as disabled
    from realtime.watch_definitions d join realtime.generated_triggers g using (relation, kind, name)
      join pg_class c on c.oid = d.relation join pg_proc p on p.oid = g.function
    where outdated
  loop
    begin
      options := old.definition;
      if not old.may_alter then
        raise exception 'role % may not alter the table', quote_ident(current_user);
      elsif old.disabled then
        raise exception 'they are disabled';
      elsif old.kind = 'changes' then
        perform realtime._make_triggers(old.relation, options - '{literals,fields}'::text[]);
        continue;
      elsif old.notice like '%its column%' then -- Only the table's owner knows what a name should mean now.
        raise exception 'a column that they use was renamed or dropped';
      end if;
      bound := null;
      if options ->> 'condition' is not null then
        -- Parsing a condition can run code, and the table's owner wrote it.
        schemas := array(select (parse_ident(s[1]))[1] from regexp_matches(
          replace(substring(old.prosrc from 'set_config[(]''search_path'', ''((?:[^'']|'''')*)'''), '''''', ''''), '(?:"(?:[^"]|"")*"|[^", ]+)', 'g') s);
        binder := realtime._sandbox(old.owner, 'bind', 'regclass, text, name[]', 'jsonb', 'begin return realtime._bind_condition($1, $2, $3); end');
        if binder is null then
          raise exception 'their condition is read in a temporary function, for which the installer and role % need TEMPORARY on the database', quote_ident(old.owner);
        end if;
        execute format('select %s($1, $2, $3)', binder) into bound using old.relation, options ->> 'condition', schemas;
      end if;
      perform realtime._make_triggers(old.relation, realtime._watch_definition(old.relation, options ->> 'topic', realtime._text_array(options -> 'operations'),
        realtime._text_array(options -> 'columns'), options ->> 'condition', options -> 'private' = 'true', options -> 'skip_unchanged' = 'true', 'default', false, bound));
    exception when others then
      raise warning '% keeps the triggers of an earlier version, because %', old.relation, sqlerrm
        using hint = format('%s As the owner of the table, run: %s',
          case when old.disabled then 'They send nothing while they are disabled.' else 'They go on working.' end, realtime._call_for(old.known, old.table_name));
    end;
  end loop;

  -- A restore without privileges leaves the generated functions open to all.
  perform realtime._close_function(function) from realtime.generated_triggers join pg_proc p on p.oid = function
  where has_function_privilege('public', function, 'execute') and pg_has_role(runs_as, 'usage') and has_schema_privilege(pronamespace, 'usage');
end $$;

select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';

-- The earlier version let any role make triggers and store changes. Its remaining triggers now go through the same check as ours.
do $$
begin
  if exists (select from pg_rewrite where ev_class = to_regclass('realtime.capture') and rulename = 'store' and pg_get_ruledef(oid) !~ 'signal_inbox') then
    create or replace rule store as on insert to realtime.capture do instead
      insert into realtime.signal_inbox values (nullif(current_setting('realtime.capturing', true), '')::oid, false, new.change);
  end if;
  execute coalesce('revoke all on function ' || (select string_agg(oid::regprocedure::text, ', ') from pg_proc
    where pronamespace = 'realtime'::regnamespace and proname in ('make_capture', 'make_watch', 'make_triggers')) || ' from public', '');
end $$;
