-- What a node needs to know of the tables that subscribers name.

-- The table whose triggers capture a table's rows: the topmost captured one that it is a partition of, or else itself.
create or replace function realtime._capture_source(relation oid) returns oid
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if not (select relispartition from pg_class where oid = relation) then
    return relation;
  end if;
  return coalesce((
    select ancestor from pg_partition_ancestors(relation) with ordinality a(ancestor, height)
    where ancestor in (select "table" from realtime.captured_tables) order by height desc limit 1), relation);
end $$;

-- The captured tables with these names, where '*' is any. A partition is found only by its full name, and then
-- "source" and "topic" are those of the table that captures its rows. "access" is for the role, if there is one.
create or replace function realtime._find_tables(schema_name text, table_name text, role name default null)
returns table (source oid, topic text, identity text, layout text, access text, enabled boolean, settled boolean)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  named oid := case when '*' not in (schema_name, table_name) then realtime._table_named(schema_name, table_name) end;
  address text[] := coalesce(realtime._address_of(realtime._capture_source(named)), array[schema_name, table_name]);
begin
  return query
    select c.relation, c.identity, realtime._identity_of(coalesce(named, c.relation)), realtime._layout_of(coalesce(named, c.relation)),
      coalesce(realtime._access_version(coalesce(named, c.relation), role), ''), c.enabled, c.settled
    from realtime._find_captured(address[1], address[2]) c;
end $$;

-- A captured table as a role sees it, or NULL if no table has that name now. bridge/changes/table.go explains the fields.
create or replace function realtime._describe_captured(identity text, role name) returns jsonb
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan as $$
declare
  address text[] := parse_ident(identity);
  class pg_class;
  source oid;
  partitions bigint[];
  published record;
  key smallint[];
  replica_key smallint[];
  secured boolean;
  policy_columns text[] := '{}';
  lookups text := 'none';
  has_parents boolean;
  names_row boolean;
begin
  select * into class from pg_class where oid = realtime._table_named(address[1], address[2]);
  if not found then
    return null;
  end if;
  source := realtime._capture_source(class.oid);
  if source <> class.oid then
    -- pg_partition_tree would wait for a migration's locks.
    partitions := array(
      with recursive tree(member) as (select class.oid union select inhrelid from tree join pg_inherits on inhparent = member)
      select member from tree);
  end if;
  select relation, (select array_agg(attname) from pg_attribute where attrelid = source and attnum = any (columns)) as names
  into published from realtime.published_tables where relation = source order by columns nulls last limit 1;
  select indkey into key from pg_index where indrelid = class.oid and indisprimary;
  select indkey into replica_key from pg_index where indrelid = class.oid and indisreplident;
  secured := realtime._policies_apply(class.oid, role);
  if secured then
    policy_columns := realtime._policy_columns(class.oid, role);
    lookups := realtime._policy_lookups(class.oid, role);
  end if;
  if lookups <> 'none' then
    has_parents := exists (select from realtime._foreign_keys_within(class.oid, policy_columns));
    names_row := exists (
      select from pg_constraint where conrelid = class.oid and contype in ('p', 'u')
        and conkey <@ array(select attnum from pg_attribute where attrelid = class.oid and attname = any (policy_columns)));
  end if;

  return jsonb_build_object('oid', class.oid::bigint, 'schema', address[1], 'name', address[2],
    'source', source::bigint, 'partitions', partitions,
    'layout', realtime._layout_of(class.oid),
    'horizon', pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
    'enabled', realtime._is_captured(source),
    'readable', has_schema_privilege(role, class.relnamespace, 'usage') and has_any_column_privilege(role, class.oid, 'select'),
    'policies', case when secured then
      jsonb_build_object('columns', policy_columns, 'lookups', lookups, 'hasParents', has_parents, 'namesRow', names_row,
        'digests', array(select md5(p::text) from realtime._select_policies(class.oid, role) p order by oid)) end,
    'columns', array(
      select jsonb_build_object('name', attname, 'type', t.typname,
        'readable', has_column_privilege(role, class.oid, attnum, 'select') and coalesce(attname = any (published.names), true)
          and attgenerated <> 'v',
        'virtual', attgenerated = 'v',
        'key', attnum = any (key),
        'identity', case class.relreplident when 'f' then true when 'd' then attnum = any (key) when 'i' then attnum = any (replica_key) end,
        'json', realtime._is_json(atttypid),
        'indexAs', case
          when exists (select from pg_collation where oid = attcollation and not collisdeterministic) then null
          when t.typtype = 'e' or base.type = 'varchar'::regtype then 'text'
          when base.type = any ('{int2,int4,int8,uuid,text,bool,date}'::regtype[]) then base.type::text
        end)
      from pg_attribute join pg_type t on t.oid = atttypid, lateral (select coalesce(nullif(t.typbasetype, 0), t.oid)::regtype) base(type)
      where attrelid = class.oid and attnum > 0 and not attisdropped order by attnum),
    -- This comes last, since the tests of privileges see a grant as soon as it commits.
    'access', realtime._access_version(class.oid, role));
end $$;

-- A filter's values as the JSON of a captured row would spell them, given one of the types that "indexAs" names.
create or replace function realtime._spell_keys(keys text[], type_name text, out spelled text[])
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  execute format($query$select array(select distinct to_jsonb(key::%s) #>> '{}' from unnest($1) key)$query$, type_name::regtype) into spelled using keys;
end $$;
