-- The publication supabase_realtime, which lists the tables of postgres_changes.

-- The tables of the publication supabase_realtime, with the numbers of their listed columns, if any.
-- Where a parent is listed too, it stands for its partitions and children.
create or replace view realtime.published_tables with (security_invoker) as
  with listed as not materialized (
    select r.prrelid as relation, r.prattrs::smallint[] as columns
    from pg_publication p join pg_publication_rel r on r.prpubid = p.oid where p.pubname = 'supabase_realtime'
    union all
    select c.oid, null from pg_publication p, pg_class c
    where p.pubname = 'supabase_realtime' and c.relkind in ('r', 'p') and c.relpersistence = 'p'
      and c.oid >= 16384 and c.relnamespace <> 'realtime'::regnamespace
      and (p.puballtables or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = c.relnamespace)))
  select relation::regclass, columns from listed l
  where not exists (select from pg_inherits i where inhrelid = l.relation and exists (select from listed where relation = i.inhparent));

-- What to capture of a table. columns is NULL for all, and otherwise the published ones, the key, and those that policies use.
-- tested maps the columns of the row filter to their numbers. A publication that publishes no operation is only a list.
create or replace function realtime._published_as(relation oid, out columns smallint[], out filter text, out tested jsonb, out operations text[])
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  policies oid[];
begin
  select prattrs::smallint[], pg_get_expr(prqual, prrelid),
    (select jsonb_object_agg(attname, attnum) from pg_attribute where attrelid = relation and prqual::text like '%:varattno ' || attnum || ' %'),
    case when pubinsert or pubupdate or pubdelete or pubtruncate then array_remove(
      array[case when pubdelete then 'DELETE' end, case when pubinsert then 'INSERT' end, case when pubupdate then 'UPDATE' end], null) end
  into columns, filter, tested, operations
  from pg_publication p left join pg_publication_rel on prpubid = p.oid and prrelid = relation
  where pubname = 'supabase_realtime' and exists (select from realtime.published_tables t where t.relation = _published_as.relation);
  operations := coalesce(operations, '{DELETE,INSERT,UPDATE}');
  if columns is not null then
    policies := array(select oid from pg_policy where polrelid = any (realtime._family(relation)) and polcmd in ('r', '*'));
    columns := array(
      select attnum from pg_attribute where attrelid = relation and (attnum = any (columns)
        or exists (select from pg_index where indrelid = relation and indisprimary and attnum = any (indkey))
        -- A policy that uses the whole row leaves no dependency.
        or exists (select from pg_policy where oid = any (policies) and polqual::text like '%:varattno 0 %')
        or attname in (
          select used.attname from pg_depend join pg_policy p on p.oid = objid join pg_attribute used on (used.attrelid, used.attnum) = (refobjid, refobjsubid)
          where classid = 'pg_policy'::regclass and objid = any (policies) and refobjid = polrelid)));
  end if;
end $$;

-- The publication is only a list. It publishes nothing, or a table with no key could not be updated.
do $$
declare
  owner name := current_user;
  verbosity text := current_setting('client_min_messages');
  creator text;
begin
  -- Postgres would warn of wal_level, which does not matter here.
  set local client_min_messages = error;
  -- Where the owner may not create one, whoever installs may.
  foreach creator in array array[owner, 'none'] loop
    exit when exists (select from pg_publication where pubname = 'supabase_realtime');
    begin
      perform set_config('role', creator, true);
      create publication supabase_realtime with (publish = '');
      comment on publication supabase_realtime is 'Made by pgcast: the tables whose changes postgres_changes delivers.';
      execute format('alter publication supabase_realtime owner to %I', owner);
    exception when insufficient_privilege then
      null; -- realtime.enable_changes needs no publication.
    end;
  end loop;
  perform set_config('role', owner, true), set_config('client_min_messages', verbosity, true);
end $$;
