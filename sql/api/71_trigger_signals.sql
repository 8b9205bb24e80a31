-- How a trigger function, which has only the rights of its table's owner, stores a captured row or a reload.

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
--
-- A partition can come and go between two reviews, and leave no trace in the catalog. So with NULL in for_watch, the payload is a
-- hash of the table's family at a write, for _record_watches to compare with what it finds. Nodes ignore that signal.
do $$
begin
  if not exists (select from pg_rewrite where ev_class = 'realtime.signal_inbox'::regclass and rulename = 'store') then
    create rule store as on insert to realtime.signal_inbox do instead
      insert into realtime.signals (kind, topic, payload)
      select case new.for_watch when true then 'reload' when false then 'change' else 'reload_if_undone' end, realtime._identity_of(new.relation),
        case new.for_watch when true then realtime._reload_payload(new.payload, realtime._topic_pattern(new.relation, new.payload))
          when false then new.payload else jsonb_build_object('relation', new.relation, 'family', new.payload::bigint) end
      where realtime._reports_for(new.relation) and realtime._wake_once(null);
    alter table realtime.signal_inbox enable always rule store;
  end if;
end $$;

-- For a change that events cannot describe. With a reason, the writer is warned, and a transaction asks only once.
create or replace function realtime._ask_for_reload(watch jsonb, reason text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  asked constant text := 'realtime.reload_' || to_hex(hashtextextended(watch ->> 'relation' || (watch ->> 'definition'), 0));
begin
  if reason is not null then
    if current_setting(asked, true) = 'on' then
      return;
    end if;
    perform set_config(asked, 'on', true);
    raise warning 'WarnSendingBroadcastMessage: subscribers to % are told to reload, because %', watch ->> 'name', reason;
  end if;
  insert into realtime.signal_inbox values ((watch ->> 'relation')::oid, watch -> 'definition' ->> 'kind' = 'watch',
    case watch -> 'definition' ->> 'kind' when 'watch' then watch -> 'definition' else '{"type": "GAP"}' end);
end $$;
