create table if not exists todos (
  -- The page chooses the id, so a request that is repeated adds nothing.
  id uuid primary key,
  owner text not null,
  title text not null check (length(title) between 1 and 200),
  done boolean not null default false,
  created_at timestamptz not null default now(),
  constraint each_title_once unique (owner, title)
);
create index if not exists todos_by_owner on todos (owner, id);

-- Each user's rows belong to a private topic of their own.
select realtime.watch('todos', 'todos:{owner}', live => true);

drop policy if exists "users read their own to-dos" on realtime.messages;
create policy "users read their own to-dos" on realtime.messages
  for select to authenticated using (realtime.topic() = 'todos:' || realtime.subject());
