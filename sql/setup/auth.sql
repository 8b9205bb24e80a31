-- Supabase's policy helpers, each only where absent.
do $$
declare
  owner name := (select pg_get_userbyid(nspowner) from pg_namespace where nspname = 'realtime');
  claim constant text := $body$coalesce(nullif(current_setting('request.jwt.claim.%1$s', true), ''),
    nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> '%1$s')$body$;
  helper record;
begin
  if to_regnamespace('auth') is null then
    execute format('create schema auth authorization %I', owner);
    grant usage on schema auth to public;
  end if;
  for helper in
    select * from (values
      ('jwt', 'jsonb', $body$coalesce(nullif(current_setting('request.jwt.claim', true), ''),
        nullif(current_setting('request.jwt.claims', true), ''))::jsonb$body$),
      ('role', 'text', format(claim, 'role')),
      ('email', 'text', format(claim, 'email')),
      -- NULL for a subject that is no uuid: an error here would fail the other policies too.
      ('uid', 'uuid', format($body$case when %1$s ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}$' then (%1$s)::uuid end$body$,
        format(claim, 'sub')))
    ) helpers(name, type, body)
    where not exists (select from pg_proc where pronamespace = to_regnamespace('auth') and proname = name and pronargs = 0)
  loop
    execute format('create function auth.%I() returns %s language sql stable return %s', helper.name, helper.type, helper.body);
    execute format('grant execute on function auth.%I() to public', helper.name);
    if has_schema_privilege(owner, 'auth', 'create') then
      execute format('alter function auth.%I() owner to %I', helper.name, owner);
    end if;
  end loop;
exception when insufficient_privilege then
  raise warning 'auth.uid(), auth.jwt(), auth.role() and auth.email() are not all there: %', sqlerrm
    using hint = 'If your policies use them, install again as a role that may create them.';
end $$;
