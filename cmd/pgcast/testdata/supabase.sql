-- A database in the shape of self-hosted Supabase's, with an application in it. The superuser
-- stands for supabase_admin, and role developer for Supabase's postgres, which is no superuser.
create role anon nologin noinherit;
create role authenticated nologin noinherit;
create role service_role nologin noinherit bypassrls;
create role supabase_realtime_admin nologin noinherit;
create role supabase_auth_admin nologin;
create role moderator nologin;
create role billing nologin;
create role developer login password 'developer' createrole replication bypassrls in role anon, authenticated, service_role;
grant all on database postgres to developer;
grant all on schema public to developer, billing;

create schema auth authorization supabase_auth_admin;
grant usage on schema auth to anon, authenticated, service_role, developer;
create function auth.uid() returns uuid language sql stable
as $$ select (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::uuid $$;
alter function auth.uid owner to supabase_auth_admin;

create schema realtime;
grant all on schema realtime to supabase_realtime_admin;
grant usage on schema realtime to anon, authenticated, service_role, developer, moderator, billing;
alter default privileges in schema realtime grant all on tables to developer;

set role supabase_realtime_admin;
create table realtime.schema_migrations (version bigint primary key, inserted_at timestamp(0));
insert into realtime.schema_migrations values (20240101000000, now());
create type realtime.user_defined_filter as (column_name text, op text, value text);
create table realtime.subscription (
  id bigint generated always as identity primary key, entity regclass not null, filters realtime.user_defined_filter[], claims jsonb not null);
create function realtime.subscription_check_filters() returns trigger language plpgsql as 'begin return new; end';
create trigger tr_check_filters before insert on realtime.subscription for each row execute function realtime.subscription_check_filters();

create table realtime.messages (
  topic text not null, extension text not null, payload jsonb, event text, private boolean default false,
  updated_at timestamp not null default now(), inserted_at timestamp not null default now(),
  id uuid not null default gen_random_uuid(), binary_payload bytea, primary key (id, inserted_at)
) partition by range (inserted_at);
create table realtime.messages_2020_01_01 partition of realtime.messages for values from ('2020-01-01') to (maxvalue);
alter table realtime.messages enable row level security;
grant select, insert, update on realtime.messages to anon, authenticated, service_role, developer, moderator;

create function realtime.topic() returns text language sql stable as $$ select nullif(current_setting('realtime.topic', true), '') $$;
create function realtime.send(payload jsonb, event text, topic text, private boolean default true) returns void language plpgsql as $$
begin
  insert into realtime.messages (topic, extension, payload, event, private) values (topic, 'broadcast', payload, event, private);
exception when others then
  raise warning 'not sent: %', sqlerrm;
end $$;
create function realtime.broadcast_changes(
  topic_name text, event_name text, operation text, table_name text, table_schema text, new record, old record, level text default 'ROW')
returns void language plpgsql as $$ begin perform realtime.send(jsonb_build_object('record', new), event_name, topic_name); end $$;
reset role;
create publication supabase_realtime_messages_publication for table realtime.messages;

set role developer;
create table members (room text, user_id uuid, primary key (room, user_id));
create table posts (id integer primary key, room text);
grant select on members, posts to authenticated;
alter table members enable row level security;
create policy "in this room" on members using (room = realtime.topic() and user_id = auth.uid());
create view recent as select topic from realtime.messages;
create publication supabase_realtime for table posts;

create function announce_post() returns trigger language plpgsql security definer as $$
begin
  perform realtime.broadcast_changes(new.room, tg_op, tg_op, tg_table_name, tg_table_schema, new, old);
  return null;
end $$;
create trigger announce after insert on posts for each row execute function announce_post();
create function wave() returns void language plpgsql as $$ begin perform realtime.send('{}', 'wave', 'lobby'); end $$;

set role billing;
create table invoices (id integer primary key);
create function bill() returns void language plpgsql security definer as $$ begin perform realtime.send('{}', 'due', 'bills'); end $$;
reset role;
alter publication supabase_realtime add table invoices;

create policy "Members can ""listen"" $$" on realtime.messages for select to authenticated
using (exists (select from members m where m.room = (select realtime.topic()) and messages.extension in ('broadcast', 'presence')));
create policy "moderators" on realtime.messages to moderator, service_role using (true) with check (topic like 'room:%');
create policy "nothing secret" on realtime.messages as restrictive for insert with check (realtime.topic() <> 'secret');
