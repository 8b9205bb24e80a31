-- Supabase's policy helpers, each only where absent.
do $$
declare
  owner name := (select pg_get_userbyid(nspowner) from pg_namespace where nspname = 'realtime');
  claim constant text := $body$language sql return coalesce(nullif(current_setting('request.jwt.claim.%1$s', true), ''),
    nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> '%1$s')$body$;
  helper record;
begin
  if to_regnamespace('auth') is null then
    -- Neon's extension needs the schema and two of the names for itself.
    if exists (select from pg_available_extensions where name = 'pg_session_jwt') then
      raise info 'schema auth is left for the extension pg_session_jwt, so there is no auth.uid() or auth.jwt() yet'
        using hint = 'Policies can use realtime.subject() and realtime.claims(). For the others, run either '
          '"create extension pg_session_jwt;" or "create schema auth;", and install again.';
      return;
    end if;
    execute format('create schema auth authorization %I', owner);
  end if;
  -- A schema that holds anything else is the application's, and its rights are not ours to change.
  if not has_schema_privilege('public', 'auth', 'usage') and not exists (
    select from pg_depend d where refclassid = 'pg_namespace'::regclass and refobjid = 'auth'::regnamespace
      and not exists (select from pg_proc p where (p.tableoid, p.oid) = (classid, objid) and proname in ('jwt', 'role', 'email', 'uid'))
  ) then
    grant usage on schema auth to public;
  end if;
  for helper in
    select * from (values
      ('jwt', 'jsonb', $body$language sql return coalesce(nullif(current_setting('request.jwt.claim', true), ''),
        nullif(current_setting('request.jwt.claims', true), ''))::jsonb$body$),
      ('role', 'text', format(claim, 'role')),
      ('email', 'text', format(claim, 'email')),
      -- NULL for a subject that is no uuid: an error here would fail the other policies too. Policies may call it
      -- for each row, so it has no SET clause, and no pattern that counts the digits, which costs ten times as much.
      ('uid', 'uuid', $body$language plpgsql as $uid$
        declare
          subject pg_catalog.text := pg_catalog.current_setting('request.jwt.claim.sub', true);
          claims pg_catalog.text;
        begin
          if (subject operator(pg_catalog.<>) '') is not true then
            claims := pg_catalog.current_setting('request.jwt.claims', true);
            subject := case when claims operator(pg_catalog.<>) '' then claims::pg_catalog.jsonb operator(pg_catalog.->>) 'sub' end;
          end if;
          subject := pg_catalog.replace(subject, '-', '');
          return case when pg_catalog.octet_length(subject) operator(pg_catalog.=) 32 and subject operator(pg_catalog.!~) '[^0-9a-fA-F]'
            then subject::pg_catalog.uuid end;
        end $uid$ $body$)
    ) helpers(name, type, definition)
    where not exists (
      select from pg_proc where pronamespace = to_regnamespace('auth') and proname = name and pronargs = 0
        -- An earlier pgcast's auth.uid() left its types to the caller's search path, and is replaced.
        and strpos(prosrc, 'digits text := pg_catalog.replace(') = 0)
  loop
    execute format('create or replace function auth.%I() returns %s stable %s', helper.name, helper.type, helper.definition);
    execute format('grant execute on function auth.%I() to public', helper.name);
    if has_schema_privilege(owner, 'auth', 'create') then
      execute format('alter function auth.%I() owner to %I', helper.name, owner);
    end if;
  end loop;
exception when insufficient_privilege then
  raise warning 'auth.uid(), auth.jwt(), auth.role() and auth.email() are not all there: %', sqlerrm
    using hint = 'If your policies use them, install again as a role that may create them.';
end $$;
