// A trigger that was written for a plain LISTEN client, and knows nothing of pgcast.
import assert from 'node:assert/strict'
import test from 'node:test'
import { databaseUrl, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

await sql(`
CREATE TABLE todo_item (id SERIAL PRIMARY KEY, text VARCHAR NOT NULL);

CREATE OR REPLACE FUNCTION notify_new_todo() RETURNS trigger AS $psql$
BEGIN
  PERFORM pg_notify('todo_item_created_event', 'Hello World!');
  RETURN null;
END;
$psql$ LANGUAGE plpgsql;

CREATE TRIGGER insert_todo_item AFTER INSERT ON todo_item FOR EACH ROW EXECUTE PROCEDURE notify_new_todo();

create policy "users hear of new items" on realtime.messages for select to authenticated
  using (realtime.topic() = 'todo_item_created_event');`)

const settings = { PGCAST_FORWARD: 'todo_item_created_event', PGCAST_LISTEN_URL: databaseUrl }
const nodes = [await serve(settings), await serve(settings)]
const channelOf = (client) => client.channel('todo_item_created_event', { config: { private: true } })

async function listen(node, vsn) {
  const client = node.client({ vsn, token: token() })
  await client.realtime.setAuth()
  return subscribe(channelOf(client))
}

test('the trigger reaches subscribers on two nodes, once each', async () => {
  const subscribers = await Promise.all(nodes.flatMap((node) => wireVersions.map((vsn) => listen(node, vsn))))
  await sql(`INSERT INTO todo_item (text) VALUES ('Buy milk')`)
  await sql(`NOTIFY todo_item_created_event, '{"id": 2}'`)
  for (const { messages } of subscribers) {
    const received = (await messages.take(2)).map(({ event, payload }) => [event, payload])
    assert.deepEqual(received, [['notify', 'Hello World!'], ['notify', { id: 2 }]])
  }
})

test('the topic is private', () => assert.rejects(subscribe(channelOf(nodes[0].client())), /Unauthorized/))

test('a client is told of a lost LISTEN connection, and rejoins by itself', async () => {
  const { channel, statuses: heard } = await listen(nodes[0])
  channel.on('broadcast', { event: '*' }, ({ payload }) => heard.push(payload))
  await sql(`select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and query ilike 'listen %'`)
  let next = await heard.next()
  // A client that is back before LISTEN is gets told a second time.
  for (let told = 0; told === 0 || (told === 1 && next === 'CHANNEL_ERROR'); told++) {
    assert.deepEqual([next, await heard.next()], ['CHANNEL_ERROR', 'SUBSCRIBED'])
    await sql(`INSERT INTO todo_item (text) VALUES ('Buy bread')`)
    next = await heard.next()
  }
  assert.equal(next, 'Hello World!')
})
