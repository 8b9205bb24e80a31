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
      ('jwt', 'jsonb', $body$language sql return coalesce(nullif(current_setting('request.jwt.claim', true), ''),
        nullif(current_setting('request.jwt.claims', true), ''))::jsonb$body$),
      ('role', 'text', 'language sql return ' || format(claim, 'role')),
      ('email', 'text', 'language sql return ' || format(claim, 'email')),
      -- NULL for a subject that is no uuid: an error here would fail the other policies too.
      -- Policies may call it for each row, and a pattern that counted the digits would cost ten times as much.
      ('uid', 'uuid', format($body$language plpgsql as $uid$
        declare
          digits text := pg_catalog.replace(%s, '-', '');
        begin
          return case when pg_catalog.octet_length(digits) = 32 and digits !~ '[^0-9a-fA-F]' then digits::pg_catalog.uuid end;
        end $uid$ $body$, format(claim, 'sub')))
    ) helpers(name, type, definition)
    where not exists (select from pg_proc where pronamespace = to_regnamespace('auth') and proname = name and pronargs = 0)
  loop
    execute format('create function auth.%I() returns %s stable %s', helper.name, helper.type, helper.definition);
    execute format('grant execute on function auth.%I() to public', helper.name);
    if has_schema_privilege(owner, 'auth', 'create') then
      execute format('alter function auth.%I() owner to %I', helper.name, owner);
    end if;
  end loop;
exception when insufficient_privilege then
  raise warning 'auth.uid(), auth.jwt(), auth.role() and auth.email() are not all there: %', sqlerrm
    using hint = 'If your policies use them, install again as a role that may create them.';
end $$;
