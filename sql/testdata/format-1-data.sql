-- What a user of format 1 has stored. It runs as the schema's owner, after the other files of that format.
update realtime.settings set retention = '9999 years', webhook_retention = '99 years', webhook_log_retention = '98 years';

insert into realtime.channels (pattern, access, description) values ('room:%', 'publish', 'Chat'), ('closed', 'subscribe', null);
update realtime.channels set enabled = false where pattern = 'closed';
create policy "anyone follows orders and history" on realtime.messages
  for select to anon, authenticated using (realtime.topic() like 'shop:%' or realtime.topic() = 'history');
create policy "users follow themselves" on realtime.messages
  for select to authenticated using (realtime.topic() = 'user:' || auth.uid());

create table orders (id bigint primary key generated always as identity, shop int not null, status text not null, cost numeric);
select realtime.watch('orders', 'shop:{shop}', columns => '{id,status}', condition => $$status <> 'draft'$$, skip_unchanged => true);

create table events (id int, day int, primary key (id, day)) partition by range (day);
create table events_early partition of events for values from (0) to (10);
select realtime.watch('events', private => false, operations => '{insert}');

create table noisy (id int primary key);
select realtime.watch('noisy', 'noisy'), realtime.pause('noisy');

create table tasks (id bigint primary key generated always as identity, title text);
alter publication supabase_realtime add table tasks;
select realtime.enable_changes('tasks');
grant select on tasks to authenticated;

-- A trigger as that version's manual had it.
create table notes (id bigint primary key generated always as identity);
create function announce_note() returns trigger language plpgsql security definer set search_path = '' as $$
begin
  perform realtime.broadcast_changes('notes', tg_op, tg_op, tg_table_name, tg_table_schema, new, old);
  return null;
end $$;
create trigger announce after insert on notes for each row execute function announce_note();

select realtime.send(jsonb_build_object('n', n), 'stored', 'history') from generate_series(1, 3) n;
select realtime.send_binary('\x00ff', 'bytes', 'files'), realtime.send(to_jsonb(repeat('x', 100000)), 'large', 'files');
select realtime.revoke('history', 'nobody');
