-- The admin API's commands on webhooks. The functions of the manual are written for migrations, which are repeated and
-- so overwrite. These call them, but refuse what would destroy a setting or a secret without the operator asking for it.

-- A URL's path, to tell webhooks apart. Many services put a credential in the
-- path, so only segments that are short numbers or plain lower-case words are kept.
create or replace function realtime._webhook_path(webhook bigint) returns text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select array_to_string(array(
      select case when segment collate "C" ~ '^([a-z]{1,15}([._-][a-z]{1,15}){0,3})?[_-]?[0-9]{0,3}$' then segment else '***' end
      from unnest(string_to_array(substring(url from '^[^/]*//[^/?#]*([^?#]*)'), '/')) segment), '/')
    || case when strpos(url, '?') > 0 then '?***' else '' end
  from realtime.webhooks where id = webhook
$$;

-- Finds an event name that was probably meant as a list, a pattern or a keyword, and so would match no message.
-- The escapes are what pasting and other keyboards bring: invisible characters, curly quotes, and other scripts' commas.
-- None is below U+0100, where it would match a byte of an ordinary letter in a SQL_ASCII database.
create or replace function realtime._events_problem(events text[]) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
  select min(case
    when btrim(name) = '' then 'An event name is empty'
    when name <> btrim(name) then format('The event name "%s" starts or ends with a space', name)
    when name ~ '[*%]' then format('"%s" is no pattern: events are exact names. Name each one, or name none to get every event', name)
    when name ~ '[\u200b\u200e\u200f\u2060\ufeff]' then format('The event name "%s" has an invisible character. Type it again', name)
    when name ~ '[][{},;|"''[:cntrl:]\u2018\u2019\u201c\u201d\u060c\u3001\uff0c\uff1b]'
      then format('"%s" would be taken as one name. Give each name by itself, without quotes or brackets', name)
    when lower(name) in ('all', 'any', 'none', 'null')
      then format('"%s" would match only an event of that name. Name none to get every event, or pause the webhook to get none', name)
  end) from unnest(events) name
$$;

create or replace function realtime._require_event_names(events text[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  problem text := realtime._events_problem(events);
begin
  if problem is not null then
    raise exception '%', problem using errcode = 'invalid_parameter_value', column = 'events',
      hint = 'If an event really has that name, set it with realtime.update_webhook.';
  end if;
end $$;

-- add_webhook, but only for a channel and URL that have no webhook yet.
create or replace function realtime._create_webhook(channel text, url text, events text[], headers jsonb, concurrency integer,
  ordered boolean, envelope boolean, client_messages boolean, description text, given_secret text, retries interval[],
  out id bigint, out secret text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._require_event_names(events);
  secret := realtime.add_webhook(channel, url, events, headers, concurrency, ordered, envelope, client_messages, description, given_secret);
  id := realtime.webhook_id(channel, url);
  -- A check before the call would miss a webhook that another transaction is adding. The error undoes the call.
  if (select w.created_at <> now() from realtime.webhooks w where w.id = _create_webhook.id) then
    raise exception 'Webhook #% already sends these topics to this URL', id
      using errcode = 'unique_violation', column = 'url', hint = 'Nothing was changed. Edit that webhook instead.';
  end if;
  perform realtime.set_webhook_retries(id, retries);
end $$;

-- update_webhook, which can also change single headers: header_changes has their new values, or null to remove one.
create or replace function realtime._edit_webhook(webhook bigint, url text, events text[], headers jsonb, header_changes jsonb,
  concurrency integer, ordered boolean, envelope boolean, client_messages boolean, description text, expected jsonb,
  sets_retries boolean, retries interval[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  hook realtime.webhooks := realtime._locked_webhook(webhook);
begin
  -- The view leaves out the secrets, which an error would otherwise quote.
  perform realtime._require_unchanged(to_jsonb(w), expected) from realtime.webhook_endpoints w where w.id = webhook;
  perform realtime._require_event_names(array(select unnest(events) except select unnest(hook.events)));
  select coalesce(jsonb_object_agg(key, value), '{}') into headers from (
    select * from jsonb_each(coalesce(headers, hook.headers)) where lower(key) not in (select lower(jsonb_object_keys(header_changes)))
    union all
    select * from jsonb_each(header_changes) where value <> 'null') merged;
  perform realtime.update_webhook(webhook, url, events, headers, concurrency, ordered, envelope, client_messages, description);
  perform realtime.set_webhook_retries(webhook, retries) where sets_retries;
end $$;

-- rotate_webhook_secret. A webhook has at most two secrets, so a rotation during an overlap ends
-- the older one at once. The caller must ask for that, with end_overlap or with an overlap of 0.
create or replace function realtime._rotate_secret(webhook bigint, overlap interval, end_overlap boolean) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if (realtime._locked_webhook(webhook)).old_secret_until > clock_timestamp() and overlap > '0' and end_overlap is not true then
    raise exception 'The last rotation''s overlap is still running, and the endpoint may still use the secret from before it'
      using errcode = 'object_not_in_prerequisite_state', column = 'end_overlap',
        hint = 'Another rotation ends that secret at once. Wait for the overlap to end, or confirm that it may end now (end_overlap).';
  end if;
  return realtime.rotate_webhook_secret(webhook, overlap);
end $$;
