-- A logical replica stops, for all of its tables, at the first row of a table or column that it lacks.
-- So migrations do not run in a database that would publish their rows, unless the subscribers have them already.
do $$
declare
  publication name := (
    select min(pubname::text) from pg_publication p
    where (pubinsert or pubupdate)
      and (puballtables
        or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = to_regnamespace('realtime'))
        or exists (select from pg_publication_rel join pg_class c on c.oid = prrelid where prpubid = p.oid and relnamespace = to_regnamespace('realtime'))));
  slots text := (
    select string_agg(slot_name, ', ') from pg_replication_slots
    where plugin = 'pgoutput' and database = current_database() and not starts_with(slot_name, 'supabase_realtime'));
begin
  if publication is null or slots is null or current_setting('pgcast.subscribers_ready')::boolean then
    return;
  elsif to_regproc('realtime.schema_version') is not null then
    if realtime.schema_version() >= current_setting('pgcast.version')::integer then
      return;
    end if;
  end if;
  raise exception 'publication % would send new tables of schema realtime to a subscriber that lacks them, and stop it; nothing was changed', quote_ident(publication)
    using errcode = 'object_not_in_prerequisite_state', detail = format('This database has the replication slots %s.', slots),
      hint = 'Run this pgcast''s migrate on each subscriber that is a Postgres. Then run it here with --subscribers-ready.';
end $$;
