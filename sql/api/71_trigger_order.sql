-- The last step of a trigger function: making the last event for a key that row's final value.

-- Row triggers fire in the order of the changes, except that those of a nested statement fire first. To notice that, a
-- transaction lists the row versions that it has reported: "+" before a new one, and "<" before one that was replaced.
-- A long list becomes "*", or "*+" if it had a new version, and from then on the table itself is asked.
-- The writer can read the list, so it has only the hashes of keys.
create or replace function realtime._keep_order(watch jsonb, setting text, fired_on oid,
  old anyelement, old_key text, old_place tid, new anyelement, new_key text, new_place tid, new_xmax xid) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  list text := current_setting(setting, true);
  old_version constant text := hashtext(old_key) || concat(':', fired_on, old_place);
  new_version constant text := hashtext(new_key) || concat(':', fired_on, new_place);
begin
  if list <> '' is not true then -- Nothing can have come before a transaction's first change.
    list := set_config(setting, concat('<' || old_version, '+' || new_version), true);
    return;
  end if;
  list := set_config(setting, case
    when list not like '*%' and octet_length(list) < 4000
      then concat(coalesce(replace(list, '+' || old_version, '') || '<' || old_version, list), '+' || new_version)
    when new_key is not null or list like '%+%' then '*+' else '*' end, true);
  if old_key is not null and old_key is distinct from new_key and (list = '*+' or strpos(list, '+' || hashtext(old_key) || ':') > 0) then
    perform realtime._repeat_final_value(watch, fired_on, old, null, list <> '*+');
  end if;
  if new_xmax <> 0 and new_key is not null and (list = '*+' or strpos(list, '<' || new_version) > 0) then
    perform realtime._repeat_final_value(watch, fired_on, new, new_place, list <> '*+');
  end if;
end $$;

-- False where _keep_order would do nothing, as for most rows of a large statement.
create or replace function realtime._needs_ordering(setting text, old_key text, new_key text, new_xmax xid) returns boolean
language sql stable
return coalesce(old_key, new_key) is not null
  and (current_setting(setting, true) = '*+' and new_xmax = 0 and coalesce(old_key = new_key, true)) is not true;

-- Reports the final value of a row's key, after an event that may have come too late. place is where the row
-- was if that event showed it as present, and NULL if it showed it as gone.
create or replace function realtime._repeat_final_value(watch jsonb, fired_on oid, changed anyelement, place tid, certain boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
  relation constant oid := watch ->> 'relation';
  latest record;
begin
  begin
    -- A search by key takes predicate locks. Where a nested statement has made that search already, they are no new ones.
    if not (realtime._has_trusted_owner(relation, current_user) and realtime._has_trusted_owner(fired_on, current_user))
       or (place is null and not certain and current_setting('transaction_isolation') = 'serializable') then
      raise insufficient_privilege;
    elsif place is not null and not certain then
      execute format('select exists (select from only %s where ctid = $1)', fired_on::regclass) into certain using place;
      if certain then
        return; -- The row was only locked.
      end if;
    end if;
    execute format('select coalesce(t.*) as image, t.tableoid from %s t where %s', relation::regclass,
      (select string_agg(format('t.%I %s ($1).%1$I', name, equality), ' and ') from realtime._key_of(relation))) into latest using changed;
    if latest.tableoid is null and row_security_active(relation) then
      raise insufficient_privilege;
    end if;
  exception when others or assert_failure then
    perform realtime._ask_for_reload(watch, 'the final value of a row could not be read');
    return;
  end;
  perform realtime._store_change(watch, old_topic, new_topic, payload) from realtime._read_change(watch,
    case when place is null then 'INSERT' when latest.tableoid is null then 'DELETE' else 'UPDATE' end,
    coalesce(latest.tableoid, fired_on), case when place is not null then changed end, latest.image);
end $$;
