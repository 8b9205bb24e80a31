-- Letting an application's role do one of the things that are otherwise the owner's.

-- Grants or takes back what one of the allow_ functions stands for.
create or replace function realtime._grant_delegated(allowance text, role name, allowed boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  privileges text;
begin
  foreach privileges in array case allowance
    when 'allow_revoke' then array['execute on function realtime.revoke']
    when 'allow_pause' then array['execute on function realtime.pause, realtime.unpause']
    when 'allow_webhooks' then array[
      'execute on function realtime.add_webhook, realtime.update_webhook, realtime.set_webhook_retries, realtime.remove_webhook(bigint),
        realtime.remove_webhook(text, text), realtime.webhook_id, realtime.pause_webhook, realtime.resume_webhook,
        realtime.rotate_webhook_secret, realtime.test_webhook, realtime.redeliver',
      'select on realtime.webhook_stats, realtime.webhook_endpoints, realtime.webhook_log, realtime.webhook_dead_letters']
  end loop
    execute format(case when allowed then 'grant %s to %I' else 'revoke %s from %I' end, privileges, role);
  end loop;
end $$;

-- What has been allowed. An install grants it again, since it takes away whatever default privileges could have given.
create or replace function realtime._delegations() returns table (allowance text, role name, policy name)
language sql stable
begin atomic
  select split_part(polname, ' ', 1), rolname, polname from pg_policy join pg_roles r on r.oid = any (polroles)
  where polrelid = 'realtime.delegations'::regclass;
end;

create or replace function realtime._delegate(allowance text, role text, allowed boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  grantee constant name := realtime._role_named(role);
  recorded constant name := policy from realtime._delegations() d where (d.allowance, d.role) = (_delegate.allowance, grantee);
begin
  if grantee is null or allowed is null then
    raise exception '% takes no NULL', allowance using errcode = 'null_value_not_allowed';
  elsif allowed and grantee in ('anon', 'authenticated') then
    raise exception '% would give that right to every client of role %', allowance, grantee
      using errcode = 'invalid_grant_operation', hint = 'Allow your backend''s own role, or call from a SECURITY DEFINER function.';
  elsif grantee = (select pg_get_userbyid(nspowner) from pg_namespace where nspname = 'realtime') then
    return; -- The owner has these rights, and must keep them.
  elsif allowed and recorded is null then
    execute format('create policy %I on realtime.delegations to %I',
      allowance || ' ' || case when octet_length(grantee) > 45 then md5(grantee) else grantee end, grantee);
  elsif not allowed and recorded is not null then
    execute format('drop policy %I on realtime.delegations', recorded);
  end if;
  perform realtime._grant_delegated(allowance, grantee, allowed);
end $$;

create or replace function realtime.allow_revoke(role text, allowed boolean default true) returns void
language sql return realtime._delegate('allow_revoke', role, allowed);

create or replace function realtime.allow_pause(role text, allowed boolean default true) returns void
language sql return realtime._delegate('allow_pause', role, allowed);

create or replace function realtime.allow_webhooks(role text, allowed boolean default true) returns void
language sql return realtime._delegate('allow_webhooks', role, allowed);
