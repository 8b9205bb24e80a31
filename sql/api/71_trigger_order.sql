-- Making the last event for a key that row's final value.

-- Row triggers fire in the order of the changes, except that those of a nested statement fire first. To notice that, a
-- transaction lists the row versions that it has reported: "+" before a new one, and "<" before one that was replaced.
-- A long list becomes "*", or "*+" if it had a new version, and from then on the table itself is asked.
-- The writer can read the list, so it has only the hashes of keys.
create or replace function realtime._note_versions(reported text, old_version text, new_version text) returns text
language sql immutable
return case
  when not starts_with(reported, '*') and octet_length(reported) < 4000
    then coalesce(replace(reported, '+' || old_version, '') || '<' || old_version, reported) || coalesce('+' || new_version, '')
  when new_version is not null or strpos(reported, '+') > 0 then '*+' else '*' end;

-- Reports the final value of a row's key, after an event that may have come too late. version is the row's
-- place if that event showed it as present, and NULL if it showed it as gone.
create or replace function realtime._repeat_final_value(relation oid, fired_on oid, definition jsonb, reading jsonb,
  changed anyelement, version tid, certain boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
  operation text;
  latest record;
  before record;
  after record;
begin
  begin
    -- A search by key takes predicate locks. Where a nested statement has made that search already, they are no new ones.
    if not (realtime._has_trusted_owner(relation, current_user) and realtime._has_trusted_owner(fired_on, current_user))
       or (version is null and not certain and current_setting('transaction_isolation') = 'serializable') then
      raise insufficient_privilege;
    elsif version is not null and not certain then
      execute format('select exists (select from only %s where ctid = $1)', fired_on::regclass) into certain using version;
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
    perform realtime._ask_for_reload(relation, definition, 'the final value of a row could not be read');
    return;
  end;
  operation := case when version is null then 'INSERT' when latest.tableoid is null then 'DELETE' else 'UPDATE' end;
  before := realtime._read_carefully(relation, definition, reading, operation, case when version is not null then changed end);
  after := realtime._read_carefully(relation, definition, reading, operation, latest.image);
  perform realtime._report_change(relation, coalesce(latest.tableoid, fired_on), realtime._address_of(relation),
    definition -> 'private' = 'true', definition -> 'skip_unchanged' = 'true', before.topic, before.image, before.texts, after.topic, after.image, after.texts);
end $$;
