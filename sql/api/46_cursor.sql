-- Cursors made in SQL, so that any query can start a subscription with no race.
-- bridge/cursor explains what one holds, and reads the text that is written here.

-- A SECURITY DEFINER function cannot see who called it. An argument of this type tells it, since
-- the constraint is checked as the caller.
do $$
begin
  if to_regtype('realtime._caller') is null then
    create domain realtime._caller as name constraint is_the_current_user check (value = current_user);
  end if;
end $$;
grant usage on domain realtime._caller to public;

-- Numbers in the zigzag encoding of Go's binary.AppendVarint.
create or replace function realtime._varints(numbers bigint[]) returns bytea
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  encoded bytea := '';
  rest bigint;
begin
  foreach rest in array numbers loop
    rest := (rest << 1) # (rest >> 63);
    while rest >= 128 loop
      encoded := encoded || set_byte(decode('00', 'hex'), 0, (rest & 127 | 128)::integer);
      rest := rest >> 7;
    end loop;
    encoded := encoded || set_byte(decode('00', 'hex'), 0, rest::integer);
  end loop;
  return encoded;
end $$;

-- HMAC-SHA-256 for a key of up to 64 bytes, which core Postgres does not have.
create or replace function realtime._hmac(key bytea, message bytea) returns bytea
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  inner_pad bytea := decode(repeat('36', 64), 'hex');
  outer_pad bytea := decode(repeat('5c', 64), 'hex');
begin
  for i in 0 .. length(key) - 1 loop
    inner_pad := set_byte(inner_pad, i, get_byte(inner_pad, i) # get_byte(key, i));
    outer_pad := set_byte(outer_pad, i, get_byte(outer_pad, i) # get_byte(key, i));
  end loop;
  return sha256(outer_pad || sha256(inner_pad || message));
end $$;

-- A transaction id that has not been given out yet, and is little above those that have. age() would
-- not do: it counts from the caller's own id if there is one, and otherwise from its first call in the transaction.
create or replace function realtime._unused_xid(at_least bigint) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  ahead bigint := 0;
begin
  loop
    perform pg_xact_status((at_least + ahead)::text::xid8);
    ahead := 2 * ahead + 1;
  end loop;
exception when invalid_parameter_value then
  return at_least + ahead;
end $$;

-- The transactions whose rows the calling statement cannot see. It sees its own transaction's.
create or replace function realtime._unseen_xids() returns int8multirange
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  seen pg_snapshot := pg_current_snapshot();
  xmax bigint := pg_snapshot_xmax(seen)::text;
  own bigint := coalesce(pg_current_xact_id_if_assigned()::text, '0');
begin
  return (select coalesce(range_agg(int8range(x::text::bigint, x::text::bigint, '[]')), '{}') from pg_snapshot_xip(seen) x)
    + int8multirange(int8range(xmax, realtime._unused_xid(xmax))) - int8multirange(int8range(own, own, '[]'));
end $$;

-- Being STABLE, it reads with the snapshot of the calling statement.
create or replace function realtime._cursor(caller realtime._caller, topic text, private boolean) returns text
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0
as $$
declare
  format_version constant bigint := 1;
  unseen int8multirange;
  anchor record;
  floor bigint;
  stretch int8range;
  previous_end bigint := 0;
  ranges bigint[] := '{}';
  data bytea;
begin
  -- A client role's policies let it send to some topics only, and they cannot be tried without a write.
  if (realtime._can_send(caller) and caller not in ('anon', 'authenticated')) is not true then
    raise exception 'role % may not make a cursor', quote_ident(caller) using errcode = 'insufficient_privilege',
      hint = case when caller in ('anon', 'authenticated') then 'Call it from a SECURITY DEFINER function.'
        else format('As the owner of schema realtime, run: select realtime.allow_send(%L);', caller) end;
  elsif topic is null or private is null then
    raise exception 'a cursor needs a topic and a private flag, not NULL' using errcode = 'null_value_not_allowed';
  elsif pg_is_in_recovery() then
    raise exception 'a cursor needs the primary, and the database is a standby' using errcode = 'read_only_sql_transaction';
  end if;

  unseen := realtime._unseen_xids();
  select case when newest.seq > e.seq then newest.seq else e.seq end as seq,
         case when newest.seq > e.seq then newest.inserted_at else e.inserted_at end as inserted_at, e.removals
  into strict anchor
  from realtime.expired e
  left join (select p.seq, p.inserted_at from realtime.positions p order by p.seq desc limit 1) newest on true
  where e.only_row;
  -- A visible row of an unseen transaction was restored from another cluster.
  select coalesce(max(restored.seq), 0) into floor
  from unnest(unseen) r, lateral (select p.seq from realtime.positions p where p.xid >= lower(r) and p.xid < upper(r) order by p.xid offset 0) restored;

  for stretch in select unnest(unseen) loop
    ranges := ranges || array[lower(stretch) - previous_end, upper(stretch) - lower(stretch)];
    previous_end := upper(stretch);
  end loop;
  data := realtime._varints(array[format_version, anchor.seq, (extract(epoch from anchor.inserted_at) * 1000000)::bigint,
    floor, anchor.removals, cardinality(ranges) / 2] || ranges);
  data := data || substr(realtime._hmac((select cursor_key from realtime.settings where only_row),
    convert_to(case when private then 'private:' else 'public:' end || topic, 'UTF8') || decode('00', 'hex') || data), 1, 8);
  return translate(encode(data, 'base64'), E'+/=\n', '-_');
end $$;

-- The position of the calling statement: a client that resumes from it gets exactly the topic's
-- messages that the statement could not see.
create or replace function realtime.cursor(topic text, private boolean default true) returns text
language sql stable return realtime._cursor(current_user, topic, private);
