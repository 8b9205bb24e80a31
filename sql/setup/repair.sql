-- Puts back what the migrations made and something has since removed: a dropped table, index or
-- sequence, or the one row of a table that was emptied. It runs their statements for those again.
do $$
declare
  statements constant jsonb := current_setting('pgcast.statements');
  installed constant bigint := (select max(version_id) from realtime.pgcast_migrations);
  missing constant text[] := array(
    select makes from jsonb_to_recordset(statements) s(version bigint, makes text)
    where version <= installed and makes is not null and to_regclass('realtime.' || makes) is null);
  statement record;
  is_empty boolean;
begin
  for statement in select * from jsonb_to_recordset(statements) s(version bigint, target text, makes text, sql text) where version <= installed loop
    if statement.target = any (missing) or statement.makes = any (missing) then
      execute statement.sql;
    elsif statement.sql like 'insert into % default values' then
      execute format('select not exists (select from realtime.%I)', statement.target) into is_empty;
      if is_empty then
        execute statement.sql;
      end if;
    end if;
  end loop;
  if missing <> '{}' then
    raise warning 'these were missing from schema realtime, and have been made again: %', array_to_string(missing, ', ')
      using hint = 'Rows and policies of your own that a dropped table had are not back.';
  end if;
end $$;
