-- What triggers and live tables need to know about a table.

-- The schema and name of a table, and with a number, the name of that column too. It reads the catalog's
-- caches, because a query would show a repeatable-read transaction the table as it once was.
create or replace function realtime._address_of(relation oid, column_number integer default 0) returns text[]
language sql stable
return (pg_identify_object_as_address('pg_class'::regclass, relation, column_number)).object_names;

-- A table's qualified name, spelled the same in every session.
create or replace function realtime._identity_of(relation oid) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
begin
  return (pg_identify_object('pg_class'::regclass, relation, 0)).identity;
end $$;

-- Unlike to_regclass, this needs no right on the schema. A repeatable-read transaction sees a table twice
-- if it has truncated one that was altered after its snapshot.
create or replace function realtime._table_named(schema_name text, table_name text) returns oid
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return c.oid from pg_class c join pg_namespace n on n.oid = relnamespace where nspname = schema_name::name and relname = table_name::name limit 1;
end $$;

-- A table with its partitions and inheritance children, at any depth. The table comes first.
create or replace function realtime._family(relation oid) returns oid[]
language sql stable
return array(with recursive family(member) as (select relation union select inhrelid from family join pg_inherits on inhparent = member)
  table family order by member <> relation, member);

-- The index that tells a table's rows apart: its primary key, or else its first unique index on plain columns.
create or replace function realtime._key_of(relation oid) returns table (name text, equality text)
language sql stable
begin atomic
  select attname, format('operator(%s.%s)', oprnamespace::regnamespace, oprname)
  from (select * from pg_index where indrelid = relation and indisunique and indisvalid and indpred is null and indexprs is null
        order by indisprimary desc, indisreplident desc, indkey::smallint[] limit 1) i,
    unnest(indkey::smallint[], indclass::oid[]) with ordinality k(number, class, place)
    join pg_attribute on attrelid = relation and attnum = number join pg_opclass c on c.oid = class
    join pg_amop on (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3) join pg_operator o on o.oid = amopopr
  order by place;
end;

-- Whether a row that a query sees has not been replaced since. The snapshot of a repeatable-read transaction may show one that has.
create or replace function realtime._is_latest(xmax xid) returns boolean
language sql
return case when xmax = 0 or current_setting('transaction_isolation') = 'read committed' then true else (
  select pg_xact_status((next::text::bigint + age(next::xid) - age(xmax))::text::xid8) is distinct from 'committed'
  from pg_snapshot_xmax(pg_current_snapshot()) next) end;

-- A table's owner can make a query on it run code, so only a role whose rights that owner has may query it.
create or replace function realtime._has_trusted_owner(relation oid, role name) returns boolean
language sql stable
return exists (select from pg_class where oid = relation and pg_has_role(relowner, role, 'member') and realtime._is_latest(xmax));

create or replace function realtime._text_array(list jsonb) returns text[]
language sql immutable return case when jsonb_typeof(list) = 'array' then array(select jsonb_array_elements_text(list)) end;

-- Column numbers hold only for one table in one cluster.
create or replace function realtime._numbering(relation oid) returns text
language sql stable return (pg_control_system()).system_identifier || ' ' || relation;

-- The columns that a definition names, as they are now. They are followed by number, so that no other column
-- can take the place of one. Where no numbers are recorded, as after a restore, names must do.
create or replace function realtime._followed_columns(relation oid, definition jsonb)
returns table (written text, name text, number smallint, type oid)
language sql stable
begin atomic
  select written, (realtime._address_of(attrelid, attnum))[3], attnum, atttypid
  from unnest(realtime._text_array(_followed_columns.definition -> 'followed')) written
    left join realtime.watch_definitions d on d.relation = _followed_columns.relation and d.definition = _followed_columns.definition
    left join pg_attribute on attrelid = _followed_columns.relation and attnum > 0 and not attisdropped and case
      when d.numbered_in = realtime._numbering(d.relation) then attnum = (d.columns -> written ->> 0)::smallint
      else attname = coalesce(d.columns -> written ->> 1, written) end;
end;
