-- Running other people's code, such as policies, with exactly one role's rights.
--
-- SET ROLE is not enough: the code could call set_config('role', 'none', true) and go on as the
-- node's login. Postgres refuses any change of role inside a SECURITY DEFINER function, so such code
-- runs inside one that belongs to the role. That function is temporary, which leaves no trace in dumps.

-- Leaves a function executable by its owner alone, whatever default privileges have granted.
create or replace function realtime._close_function(function regprocedure) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  execute format('revoke all on function %s from %s', function, (
    select concat_ws(', ', 'public', string_agg(distinct a.grantee::regrole::text, ', '))
    from pg_proc p, aclexplode(p.proacl) a where p.oid = function and a.grantee not in (0, p.proowner)));
end $$;

-- Returns the qualified name of a temporary PL/pgSQL function that runs as the role, and that only the
-- role may call. It is made once for each backend, provided that the transaction commits.
-- The function keeps its caller's search path. NULL means that the role or the caller lacks the TEMPORARY privilege.
create or replace function realtime._sandbox(role name, name text, arguments text, result text, body text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  function text := format('pg_temp.pgcast_%s_%s_%s', name, quote_ident(role)::regrole::oid,
    to_hex(hashtextextended(arguments || result || body, 0)));
begin
  if exists (select from pg_proc where oid = to_regproc(function) and prosecdef and proowner = quote_ident(role)::regrole) then
    return function;
  elsif to_regproc(function) is not null then
    raise exception 'function % is not the sandbox of role %', function, quote_ident(role) using errcode = 'duplicate_function';
  elsif not (has_database_privilege(current_database(), 'temporary') and has_database_privilege(role, current_database(), 'temporary')) then
    return null;
  end if;
  execute format('create function %s(%s) returns %s language plpgsql security definer as %L', function, arguments, result, body);
  perform realtime._close_function(function::regproc::oid);
  execute format('alter function %s owner to %I', function, role);
  return function;
end $$;
