-- Makes the roles that are absent. What the installer may not do is left to an administrator.
do $$
declare
  owner name := (select pg_get_userbyid(nspowner) from pg_namespace where nspname = 'realtime');
  step text;
  left_over text[];
begin
  for step in
    with clients(name) as (values ('anon'), ('authenticated'), ('service_role')),
    -- A node becomes a client role only to try its policies; NOINHERIT keeps it from their rights.
    memberships(role, member) as (
      select name, 'pgcast_bridge' from clients union all select 'pgcast_bridge', owner)
    select format('create role %I nologin noinherit;', name)
    from (select name from clients union all select 'pgcast_bridge') roles where to_regrole(name) is null
    union all
    select format('grant %I to %I;', role, member) from memberships
    where pg_has_role(to_regrole(quote_ident(member)), to_regrole(role),
      case when current_setting('server_version_num')::int < 160000 then 'member' else 'set' end) is not true
  loop
    begin
      execute step;
    exception
      when duplicate_object or unique_violation then null; -- An install in another database got there first.
      when insufficient_privilege or undefined_object then left_over := left_over || step;
    end;
  end loop;

  if left_over is not null then
    raise warning '% may not set up pgcast''s roles, so %', quote_ident(current_user),
      case when num_nonnulls(to_regrole('anon'), to_regrole('authenticated'), to_regrole('service_role')) = 0
          and (select pg_get_userbyid(datdba) = owner from pg_database where datname = current_database())
        then format('nodes must log in as %I, policies cannot name a role, and postgres_changes is refused; the rest works', owner)
        else 'sending and public topics work, but private topics may be refused' end
      using hint = E'To change that, have an administrator run the following, then install again:\n' || array_to_string(left_over, E'\n');
  end if;
end $$;
