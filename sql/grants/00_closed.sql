-- Everything starts closed, whatever the database's default privileges say. What is retired keeps
-- its grants, because calls that are under way still need them.
do $$
declare
  grantees text := (select string_agg(g, ', ') from realtime._default_grantees() g);
begin
  execute format('revoke all on routine %s from %s', (
    select string_agg(oid::regprocedure::text, ', ') from pg_proc where pronamespace = 'realtime'::regnamespace
      -- A restore without privileges opens the retired ones too, so those with the owner's rights are closed.
      and (oid not in (select realtime._retired_functions()) or (prosecdef and proacl is null))), grantees);
  execute format('revoke all on table %s from %s', (
    select string_agg(oid::regclass::text, ', ') from pg_class where relnamespace = 'realtime'::regnamespace
      and relkind in ('r', 'p', 'v', 'S') and oid not in (select realtime._retired_views())), grantees);
end $$;
