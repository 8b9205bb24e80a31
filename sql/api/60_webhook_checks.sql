-- Validation of a webhook's settings. No error quotes a URL, a secret or a header's value, since errors are logged.

-- Scheme, host and port: the part of a URL that is not a credential.
create or replace function realtime._webhook_origin(url text) returns text
language sql immutable
return regexp_replace(url, '^([^/]*//)(?:[^/?#]*@)?([^/?#]*).*$', E'\\1\\2');

create or replace function realtime._webhook_url_problem(url text) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp set standard_conforming_strings = on as $$
declare
  authority text := substring(url from '^[^/]*//([^/?#]*)');
  address text[] := regexp_match(authority, '^(?:.*@)?(?:\[([0-9A-Fa-f:.]+)\]|((?:[A-Za-z0-9_-]|[^ -~])(?:[A-Za-z0-9._-]|[^ -~])*))(?::([0-9]{1,5}))?$');
begin
  if url is null or url = '' then
    return 'is missing';
  elsif octet_length(url) > 2000 then
    return 'is over 2000 bytes';
  elsif url !~* '^https?://' then
    return 'must start with https:// or http://';
  elsif url ~ '[[:space:][:cntrl:]]' then
    return 'has white space or a control character in it';
  elsif url ~ '%(?![0-9A-Fa-f]{2})' then
    return 'has a % that two hex digits do not follow; write it as %25';
  elsif address is null or address[2] like '%..%' or address[1] not like '%:%' then
    return 'has no valid host and port';
  elsif address[3]::integer not between 1 and 65535 then
    return 'has a port that is not from 1 to 65535';
  elsif substring(authority from '^(.*)@') !~ '^[A-Za-z0-9._~!$&''()*+,;=:%@-]*$' then
    return 'has a user name or password that must be percent-encoded';
  end if;
  perform address[1]::inet;
  return null;
exception when invalid_text_representation then
  return 'has no valid IPv6 address between its brackets';
end $$;

create or replace function realtime._webhook_headers_problem(headers jsonb) returns text
language sql immutable
return case
  when jsonb_typeof(headers) is distinct from 'object' then 'headers must be a JSON object of names and strings'
  when octet_length(headers::text) > 4000 then 'headers are over 4000 bytes'
  else (
    select min(case
      when key !~ '^[A-Za-z0-9!#$%&''*+.^_`|~-]+$' then 'header names may have only letters, digits and marks such as -'
      when key ~* '^(webhook-.*|x-realtime-.*|host|content-length|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect)$'
        then format('header %s is set by pgcast', key)
      when jsonb_typeof(value) <> 'string' or value #>> '{}' ~ '[^ -~]'
        then format('header %s must be a string of printable ASCII', key)
    end) from jsonb_each(headers))
end;

-- Raises an error that names the first setting that is not valid.
create or replace function realtime._check_webhook(hook realtime.webhooks) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  problem text := coalesce('URL ' || realtime._webhook_url_problem(hook.url), realtime._webhook_headers_problem(hook.headers), case
    when (hook.concurrency between 1 and 1000) is not true then 'concurrency must be from 1 to 1000'
    when num_nulls(hook.ordered, hook.envelope, hook.client_messages) > 0 then 'ordered, envelope and client_messages must be true or false'
    when cardinality(hook.events) > 1000 then 'events are over 1000'
    when exists (select from unnest(hook.events) e where (octet_length(e) <= realtime._max_name_bytes()) is not true)
      then format('events must be names of up to %s bytes', realtime._max_name_bytes())
    when hook.events && array['*', '%'] then 'events are exact names; leave them out to get every event'
    when octet_length(hook.description) > 1000 then 'description is over 1000 bytes'
    when cardinality(hook.retries) > 100 or array_ndims(hook.retries) > 1
      or exists (select from unnest(hook.retries) pause where (pause between '0' and '7 days') is not true)
      then 'retries must be a list of up to 100 pauses, each from 0 to 7 days'
    when hook.secret !~ '^whsec_([A-Za-z0-9+/]{4}){8,21}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$'
      then 'secret must be whsec_ and the base64 of 24 to 64 bytes'
  end);
begin
  if problem is not null then
    raise exception 'the webhook''s %', problem using errcode = 'invalid_parameter_value';
  end if;
end $$;

create or replace function realtime._trimmed(value text) returns text
language sql immutable return btrim(value, E' \t\r\n');

create or replace function realtime._new_webhook_secret() returns text
language sql return 'whsec_' || encode(sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())), 'base64');

-- Returns 'active', 'paused', or 'disabled' if the endpoint has answered 410 since it was last resumed.
create or replace function realtime._webhook_state(paused boolean, resumed_at timestamptz, gone_at timestamptz) returns text
language sql immutable
return case when paused then 'paused' when gone_at > resumed_at then 'disabled' else 'active' end;
