-- Everything starts closed, whatever the database's default privileges say.
do $$
declare
  grantee text;
begin
  for grantee in select realtime._default_grantees() loop
    execute format('revoke all on all routines in schema realtime from %s', grantee);
    execute format('revoke all on all tables in schema realtime from %s', grantee);
    execute format('revoke all on all sequences in schema realtime from %s', grantee);
  end loop;
end $$;
