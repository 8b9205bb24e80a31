-- A policy that looks things up reads them as they are when a change is checked. Its verdict therefore holds only for a version
-- of a row that is still the present one, or where what grants the access is older than that version. These functions tell both.

-- Finds the captured rows, among those numbered "seqs", whose new values have been replaced in the caller's snapshot. Each result has
-- some of them, and as "successor" the last change of their row. That is NULL if the row is gone, or is too large to return.
-- It is no INSERT or UPDATE if the rows may have been replaced by a change that was not captured, or that is too far ahead to find.
-- "source" and "source_topic" are those of the table that captures the rows, and "layout" is what the caller knows of the columns.
create or replace function realtime._find_successors(relation oid, layout text, source oid, source_topic text, seqs bigint[])
returns table (replaced bigint[], successor jsonb)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_generic_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set max_parallel_workers_per_gather = 0 as $$
declare
  max_later_rows constant integer := 200000;
  max_bytes constant integer := 8 * 1024 * 1024;
  first_seq constant bigint := min(seq) from unnest(seqs) seq;
  later record;
  key_template text;
begin
  -- To an earlier snapshot a rewritten table looks empty, so policies that waited for a migration's lock may have read no rows.
  if current_setting('transaction_isolation') <> 'read committed' and exists (
    select from pg_class where xmax <> 0 and relkind in ('r', 'm') and relfilenode <> 0 and relpersistence <> 't'
      and relfilenode is distinct from pg_relation_filenode(oid))
  then
    raise exception 'a table was rewritten during the check' using errcode = 'serialization_failure';
  end if;
  -- Arrays are compared so that the index on seq is used. A plan made while a partition is empty would go on walking another.
  select count(*) as count, bool_or(type <> 'INSERT') as may_replace, max(seq) filter (where type not in ('INSERT', 'UPDATE', 'DELETE')) as last_gap
  into later from (
    select seq, coalesce(payload ->> 'type', '') from realtime.signals
    where array[kind, topic] = array['change', source_topic] and seq > first_seq order by seq limit max_later_rows + 1) changes(seq, type);
  if later.count > max_later_rows or not starts_with(realtime._layout_of(relation), layout)
     or (select paused from realtime.settings) or exists (select from realtime.paused_tables p where p.relation = source) then
    return query select seqs, '{}'::jsonb;
    return;
  elsif later.may_replace is not true then
    return;
  end if;
  return query select array_agg(seq), '{}'::jsonb from unnest(seqs) seq where seq < later.last_gap having count(*) > 0;

  -- A deferrable key may belong to two rows during a statement. Then, as with no key, all its values identify a row.
  select coalesce(string_agg(format('payload #> array[side, %L]', attname), ', '), 'md5(payload ->> side)') into key_template
  from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey[:indnkeyatts - 1])
  where indrelid = relation and indisprimary and indimmediate;
  return query execute format($query$
    with mentions as (
      select seq, side, concat_ws(',', payload -> 'tableoid', %s) as key
      from realtime.signals, unnest(case payload ->> 'type' when 'INSERT' then '{new}' when 'DELETE' then '{old}' else '{old,new}' end::text[]) side
      where array[kind, topic] = array['change', $1] and seq >= $2),
    last_changes as (
      select array_agg(seq) filter (where side = 'new' and seq = any ($3)) as asked, max(seq) as last, max(seq) filter (where side = 'new') as last_new
      from mentions group by key having count(*) > 1),
    successors as (
      select array_remove(asked, last), (select payload from realtime.signals where seq = last and last = last_new)
      from last_changes where array_remove(asked, last) <> '{}')
    select replaced, case when sum(octet_length(successor::text)) over (rows unbounded preceding) <= $4 then successor end
    from successors s(replaced, successor)$query$, key_template)
  using source_topic, greatest(first_seq, later.last_gap + 1), seqs, max_bytes;
end $$;

-- The tables that a role's policies read, if more rows in them can only give more access, and otherwise NULL. That is certain
-- where each is read by EXISTS or IN, under nothing but AND and OR, with inner joins alone, and has no such policies of its own.
create or replace function realtime._granting_tables(relation oid, role name) returns oid[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  trees constant text := string_agg(polqual::text, ' ') from realtime._select_policies(relation, role);
  token text;
  -- The nodes of the parse tree that enclose the present token.
  enclosing text[] := '{}';
  tables oid[] := '{}';
begin
  if exists (select from realtime._policy_calls(relation, role))
     or trees ~ ':(hasAggs|hasWindowFuncs|hasDistinctOn) true|:(limitOffset|limitCount|setOperations|havingQual|tablesample) [{]'
     or trees ~ ':(cteList|groupingSets) [(]|:jointype [1-9]|:relid [1-9][^{}]*:inh false' then
    return null;
  end if;
  -- A backslash escapes a brace in a name.
  for token in select m[1] from regexp_matches(trees, E'(\\\\.|[{][A-Z]+(?: :boolop [a-z]+| :subLinkType [0-9])?|[}]|:rtekind 0 :relid [0-9]+)', 'g') m loop
    if token = '}' then
      enclosing := trim_array(enclosing, 1);
    elsif starts_with(token, '{') then
      enclosing := enclosing || substr(token, 2);
    elsif starts_with(token, ':') then
      if not enclosing <@ '{BOOLEXPR :boolop and, BOOLEXPR :boolop or, SUBLINK :subLinkType 0, SUBLINK :subLinkType 2, QUERY, FROMEXPR, JOINEXPR, RANGETBLENTRY}' then
        return null;
      end if;
      tables := tables || split_part(token, ' ', 4)::oid;
    end if;
  end loop;
  return case when bool_and(relkind in ('r', 'p') and realtime._policy_lookups(oid, role) = 'none') then array_agg(oid order by oid) end
  from pg_class where oid = any (tables);
end $$;

-- A test that sees only those rows of some tables that are from before the transaction in the setting realtime.horizon.
-- The test must name the tables without their schemas.
create or replace function realtime._test_before_horizon(test text, tables oid[]) returns text
language sql stable
return (
  select format('(with %s select %s)', string_agg(format('%I as not materialized (select * from %s where pg_catalog.age(xmin) %s)',
    relname, realtime._identity_of(oid), $$operator(pg_catalog.>) pg_catalog.age(pg_catalog.current_setting('realtime.horizon')::pg_catalog.xid)$$), ', '), test)
  from pg_class where oid = any (tables));
