create table if not exists todos (
  id bigint generated always as identity primary key,
  title text not null check (length(title) between 1 and 200),
  done boolean not null default false
);

-- Every change goes to the private topic "todos".
select realtime.watch('todos', 'todos');

-- Every signed-in user may listen there.
insert into realtime.channels (pattern, access) values ('todos', 'subscribe') on conflict do nothing;
