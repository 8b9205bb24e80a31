-- Which database role a client's policies are tried as.
--
-- That is the token's role. An owner who may not create roles has no anon, authenticated or service_role, and cannot
-- try policies as itself, since they do not apply to a table's owner. But a database's owner may always become
-- pg_database_owner, to which they do apply. So that role stands in for any of the three that does not exist, or
-- that has no rights yet and that no policy names. The shipped policies then go by the token's role.

-- Whether the session's login may use the stand-in. It must have the owner's rights, so that it gains none.
create or replace function realtime._may_use_stand_in() returns boolean
language sql stable
return (select pg_has_role(session_user, relowner, 'usage') and relowner <> to_regrole('pg_database_owner')
  from pg_class where oid = 'realtime.messages'::regclass);

-- The role to become for a token's role, or NULL if this login has none.
create or replace function realtime._usable_role(role text) returns name
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  may_set constant text := case when current_setting('server_version_num')::integer < 160000 then 'member' else 'set' end;
  existing constant oid := to_regrole(quote_ident(role));
begin
  if has_table_privilege(existing, 'realtime.messages', 'select') and pg_has_role(session_user, existing, may_set) then
    return role;
  elsif role in ('anon', 'authenticated', 'service_role') and realtime._may_use_stand_in()
    and pg_has_role(session_user, 'pg_database_owner', may_set) and has_table_privilege('pg_database_owner', 'realtime.messages', 'select')
    -- A role that was made after the install has no rights until the next one, and needs the stand-in meanwhile.
    and (existing is null or not has_table_privilege(existing, 'realtime.messages', 'select') and not exists (
      select from pg_policy, unnest(polroles) named where named <> 0 and pg_has_role(existing, named, 'usage')))
  then
    return 'pg_database_owner';
  end if;
  return case when pg_has_role(session_user, existing, may_set) then role end;
end $$;

-- _usable_role, or an error whose text is shown to the client.
create or replace function realtime._acting_role(role text) returns name
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  usable constant name := realtime._usable_role(role);
begin
  if usable is null then
    raise exception 'policies cannot be checked, because % role "%"',
      case when to_regrole(quote_ident(role)) is null then 'the database has no' else 'the node''s login may not become' end, role
      using errcode = 'invalid_role_specification';
  end if;
  return usable;
end $$;

-- The role of the present client's token. Outside a check it is the present role.
create or replace function realtime._client_role() returns text
language sql stable
return case when current_user = 'pg_database_owner' then current_setting('request.jwt.claim.role', true) else current_user::text end;

-- Whether the present role stands in for a client's.
create or replace function realtime._is_stand_in() returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (current_user = 'pg_database_owner' and realtime._usable_role(realtime._client_role()) = 'pg_database_owner'
    and realtime._may_use_stand_in()) is true;
end $$;
