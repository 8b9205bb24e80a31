-- realtime.watch: a broadcast for each changed row of a table.

-- A column's name, given as it is or else as SQL would read it.
create or replace function realtime._column_named(relation regclass, given text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  names text[] := array(select attname from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped order by attnum);
  name text;
begin
  foreach name in array array[given, btrim(given), lower(btrim(given)), replace(substring(given from '^\s*"(.*)"\s*$'), '""', '"')] loop
    if exists (select from pg_attribute where attrelid = relation and attname = name and attgenerated = 'v') then
      raise exception 'column "%" is virtual, and triggers do not see its value', name
        using errcode = 'feature_not_supported', hint = 'Make it GENERATED ALWAYS AS (...) STORED.';
    elsif name = any (names) then
      return name;
    end if;
  end loop;
  raise exception 'table % has no column "%"', relation, given
    using errcode = 'undefined_column', hint = format('Its columns are %s.', array_to_string(names, ', '));
end $$;

-- A topic template as pieces of text and columns, in order.
create or replace function realtime._template_parts(relation regclass, template text) returns table (literal text, column_name text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  piece text;
begin
  if template = '' or octet_length(template) > realtime._max_name_bytes() then
    raise exception 'the topic must have 1 to % bytes', realtime._max_name_bytes() using errcode = 'invalid_parameter_value';
  end if;
  for piece in select m[1] from regexp_matches(template, '\{\{|\}\}|\{[^{}]+\}|[^{}]+|.', 'g') m loop
    if piece in ('{', '}') then
      raise exception 'the topic "%" has a stray %', template, piece
        using errcode = 'invalid_parameter_value', hint = 'Write a column as {name}, and a brace as {{ or }}.';
    end if;
    literal := case when piece in ('{{', '}}') then left(piece, 1) when piece not like '{%' then piece end;
    column_name := case when literal is null then realtime._column_named(relation, substr(piece, 2, length(piece) - 2)) end;
    return next;
  end loop;
end $$;

-- Whether a role can send to some topic at least. Its policies still judge each message.
create or replace function realtime._can_send(role name) returns boolean
language sql stable
return exists (select from pg_roles where rolname = role and rolbypassrls)
  or pg_has_role(role, (select relowner from pg_class where oid = 'realtime.messages'::regclass), 'usage')
  or exists (
    select from pg_policy p, unnest(p.polroles) grantee
    where p.polrelid = 'realtime.messages'::regclass and p.polpermissive and p.polcmd in ('a', '*') and p.polname <> '_pgcast_write'
      and (grantee = 0 or pg_has_role(role, grantee, 'usage')));

create or replace function realtime._require_sending_owner(relation regclass) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  owner name := realtime._owner_of_own_table(relation);
begin
  if not realtime._can_send(owner) then
    raise exception 'role %, which owns %, may not send', quote_ident(owner), relation using errcode = 'insufficient_privilege',
      hint = format('As the owner of schema realtime, run: select realtime.allow_send(%L);', owner);
  end if;
end $$;

create or replace function realtime._warn_topic_too_long() returns boolean
language plpgsql as $$
begin
  perform realtime._warn_not_sent(format('topic is over %s bytes', realtime._max_name_bytes()));
  return false;
end $$;

-- The part of a trigger function that fills old_passes and new_passes. A failure must not fail the
-- write. The block writes nothing, so it takes no transaction id.
create or replace function realtime._condition_step(relation regclass, condition text, followed text[], schemas name[]) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  alias text := (realtime._address_of(relation))[2];
  path text := (select concat_ws(', ', string_agg(quote_ident(s), ', '), 'pg_temp') from unnest(schemas) s where s !~ '^pg_temp');
  trial text := realtime._condition_query(condition, alias, followed, followed, relation::text);
  by_row boolean := realtime._needs_row_triggers(relation);
  -- The oid has the plan thrown away when the table is altered.
  pinned text := format('(select %%s.* where %L::oid is not null)', relation::oid);
begin
  begin
    perform set_config('search_path', path, true);
    -- PREPARE runs none of it.
    execute 'prepare pgcast_condition as ' || trial;
    deallocate pgcast_condition;
    perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  exception when syntax_error_or_access_rule_violation or data_exception then
    raise exception 'the condition is not valid: %', sqlerrm using errcode = sqlstate,
      hint = 'Write it as a WHERE clause on the table''s columns, with no NEW or OLD.';
  end;
  return format($step$
  declare
    old_query text := case when not unaltered then realtime._condition_query(%1$L, %2$L, %3$L, names, %4$L) end;
    new_query text := case when not unaltered then realtime._condition_query(%1$L, %2$L, %3$L, names, %5$L) end;
  begin
    ignored := set_config('search_path', %6$L, true);
    if has_old and unaltered then
      %7$s into old_passes;
    elsif has_old then
      execute old_query into old_passes using old;
    end if;
    if has_new and unaltered then
      %8$s into new_passes;
    elsif has_new then
      execute new_query into new_passes using new;
    end if;
    ignored := pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  exception when others then
    perform realtime._warn_not_watched(source, 'its condition failed: ' || sqlerrm);
    return null;
  end;$step$, condition, alias, followed,
    case when by_row then '(select ($1).*)' else 'pgcast_old' end, case when by_row then '(select ($1).*)' else 'pgcast_new' end, path,
    realtime._condition_query(condition, alias, followed, followed, case when by_row then format(pinned, 'old') else 'pgcast_old' end),
    realtime._condition_query(condition, alias, followed, followed, case when by_row then format(pinned, 'new') else 'pgcast_new' end));
end $$;

-- A row that changes topic leaves one as a DELETE and enters the other as an INSERT.
create or replace function realtime._watch_events(old_topic text, new_topic text) returns text[]
language sql immutable
return case
  when old_topic = new_topic then '{UPDATE}'::text[]
  when old_topic is null and new_topic is null then '{}'
  when old_topic is null then '{INSERT}'
  when new_topic is null then '{DELETE}'
  else '{DELETE,INSERT}'
end;

-- The code that turns changed rows into messages. The payload is drafted whole, in one pass, and
-- topic and record read it: in them %1$s stands for "old" or "new", and %2$L for that side's key in the draft.
-- The same expressions serve as assignments for one row, which need no executor, and as subqueries for many.
create or replace function realtime._watch_steps(topic text, record text, private boolean, skip_unchanged boolean,
  out one_row text, out many_rows text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  old_topic text := format(topic, 'old', 'old_record');
  new_topic text := format(topic, 'new', 'record');
  whole text := case when record is null then 'draft' else format($sql$draft || jsonb_build_object('old_record', %s, 'record', %s)$sql$,
    format(record, 'old', 'old_record'), format(record, 'new', 'record')) end;
  is_news text := case when not skip_unchanged then 'true'
    else $sql$(old_topic, whole -> 'old_record') is distinct from (new_topic, whole -> 'record')$sql$ end;
  id text := 'case when event = tg_op then draft_id else gen_random_uuid() end';
  event_topic text := $sql$case event when 'DELETE' then old_topic else new_topic end$sql$;
  payload text := $sql$case when event = tg_op then whole else whole || jsonb_build_object(
        'id', id, 'operation', event, case event when 'DELETE' then 'record' else 'old_record' end, null) end$sql$;
  stored_topic text := $sql$case when policies_apply then set_config('realtime.topic', topic, true) else topic end$sql$;
  stored_payload text := 'case when realtime._is_too_large(payload) then realtime._payload_too_large(topic) else payload end';
  store text := 'insert into realtime.messages (id, topic, extension, event, payload, private, direct)';
  topic_fits text := 'case when octet_length(topic) <= realtime._max_name_bytes() then true else realtime._warn_topic_too_long() end';
begin
  one_row := format($sql$
  draft := jsonb_build_object('id', draft_id, 'table', address[2], 'record', new_row, 'schema', address[1], 'operation', tg_op, 'old_record', old_row);
  old_topic := %s;
  new_topic := %s;
  whole := %s;
  foreach event in array realtime._watch_events(old_topic, new_topic) loop
    id := %s;
    topic := %s;
    payload := %s;
    continue when not (%s and %s);
    topic := %s;
    payload := %s;
    %s values (id, topic, 'broadcast', event, payload, %L, not realtime._wake_once(id));
  end loop;$sql$, old_topic, new_topic, whole, id, event_topic, payload, is_news, topic_fits, stored_topic, stored_payload, store, private);
  -- TO_JSONB of a row is a fifth cheaper than jsonb_build_object. Each OFFSET keeps a value from being worked out twice.
  many_rows := format($sql$
    %s
    select id, %s, 'broadcast', event, %s, %L, not realtime._wake_once(id)
    from (
      select id, event, topic, %s as payload
      from (
        select %s as id, event, %s as topic, whole
        from (
          select *, unnest(realtime._watch_events(old_topic, new_topic)) as event
          from (
            select draft_id, %s as old_topic, %s as new_topic, %s as whole
            from (
              select place, draft_id, to_jsonb(fields) as draft
              from (select *, gen_random_uuid() as draft_id from changed) identified, lateral (
                select draft_id as id, address[2] as table, new_row as record, address[1] as schema, tg_op as operation, old_row as old_record) fields
              offset 0) drafts offset 0) sides
          where %s) events) addressed offset 0) messages
    where %s;$sql$, store, stored_topic, stored_payload, private, payload, id, event_topic, old_topic, new_topic, whole, is_news, topic_fits);
end $$;

create or replace function realtime._make_watch(relation regclass, topic text, operations text[], columns text[], condition text,
  private boolean, skip_unchanged boolean, schemas name[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  -- The columns that the function follows through renames. It has their present names in "names".
  followed text[];
  topic_columns text[];
  topic_sql text;
  record_sql text;
  prologue text;
begin
  perform realtime._require_sending_owner(relation);
  topic := coalesce(topic, regexp_replace(array_to_string(realtime._address_of(relation), ':'), '[{}]', '\&\&', 'g'));
  operations := array(select distinct lower(btrim(o)) from unnest(operations) o order by 1);
  if (operations <> '{}' and operations <@ '{insert,update,delete}') is not true then
    raise exception 'operations must be some of insert, update and delete, not %', operations using errcode = 'invalid_parameter_value';
  elsif private is null or skip_unchanged is null then
    raise exception 'private and skip_unchanged must be true or false' using errcode = 'null_value_not_allowed';
  elsif columns = '{}' then
    raise exception 'the list of columns is empty' using errcode = 'invalid_parameter_value', hint = 'Leave it out to send every column.';
  end if;
  columns := (select array_agg(distinct realtime._column_named(relation, c)) from unnest(columns) c);
  topic_columns := array(select column_name from realtime._template_parts(relation, topic) where column_name is not null);
  followed := array(
    select attname from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped and attgenerated <> 'v'
      and (attname = any (topic_columns || columns) or strpos(lower(condition), lower(replace(attname, '"', '""'))) > 0)
    order by attnum);

  select format('case when %s then %s end', case when condition is null then 'has_%1$s' else '%1$s_passes[place]' end,
    string_agg(coalesce(replace(quote_literal(literal), '%', '%%'), '(draft -> %2$L ->> names[' || array_position(followed, column_name) || '])'),
      ' || ' order by place))
  into topic_sql from realtime._template_parts(relation, topic) with ordinality parts(literal, column_name, place);
  if columns is not null then
    -- A function takes at most 100 arguments. A column that is gone has the name ''.
    select format('case when has_%%1$s then (%s) - '''' end', string_agg(part, ' || ')) into record_sql from (
      select format('jsonb_build_object(%s)', string_agg(format('names[%1$s], draft #> array[%%2$L, names[%1$s]]', array_position(followed, c)), ', '))
      from unnest(columns) with ordinality listed(c, place) group by place / 50) parts(part);
  end if;

  prologue := format($step$
  if not unaltered and '' = any (array[%s]::text[]) then
    perform realtime._warn_not_watched(source, 'a column of its topic is gone');
    return null;
  end if;$step$, (select string_agg(format('names[%s]', array_position(followed, c)), ', ') from unnest(topic_columns) c));
  if condition is not null then
    prologue := prologue || realtime._condition_step(relation, condition, followed, schemas);
  end if;

  perform realtime._make_triggers(relation, 'watch',
    jsonb_build_object('topic', topic, 'columns', columns, 'condition', condition, 'private', private, 'skip_unchanged', skip_unchanged,
      'followed', followed),
    operations, followed, $declare$
  policies_apply boolean := row_security_active('realtime.messages'::regclass);
  has_old boolean := tg_op <> 'INSERT';
  has_new boolean := tg_op <> 'DELETE';
  old_passes boolean[];
  new_passes boolean[];
  place integer := 1;
  draft_id uuid := gen_random_uuid();
  draft jsonb; old_topic text; new_topic text; whole jsonb;
  id uuid; event text; topic text; payload jsonb; ignored text;$declare$, prologue, one_row, many_rows)
  from realtime._watch_steps(topic_sql, record_sql, private, skip_unchanged);
end $$;

-- Apart from make_watch only to learn the caller's search path, which the condition is read with.
create or replace function realtime.watch("table" regclass, topic text default null, operations text[] default '{insert,update,delete}',
  columns text[] default null, condition text default null, private boolean default true, skip_unchanged boolean default false) returns void
language sql
begin atomic
  select realtime._make_watch("table", topic, operations, columns, condition, private, skip_unchanged, current_schemas(false));
end;

-- False if the table was not watched.
create or replace function realtime.unwatch("table" regclass) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform realtime._owner_of_own_table("table");
  return realtime._drop_triggers("table", 'watch');
end $$;
