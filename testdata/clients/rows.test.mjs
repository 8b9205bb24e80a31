// Row changes: postgres_changes with supabase-js.
import assert from 'node:assert/strict'
import test from 'node:test'
import { Inbox, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

const node = await serve()
await sql(`
  create table notes (id int primary key, owner text, price numeric, tags text[]);
  grant select on notes to authenticated;
  alter table notes enable row level security;
  create policy own on notes for select using (owner = auth.jwt() ->> 'sub');
  alter publication supabase_realtime add table notes`)

async function channelOf(sub, options) {
  const client = node.client({ token: token({ sub }), ...options })
  await client.realtime.setAuth()
  return client.channel('db')
}

for (const vsn of wireVersions) {
  test(`each handler gets its own changes, under RLS, on ${vsn}`, async () => {
    const [all, dear] = [new Inbox(), new Inbox()]
    const { system } = await subscribe((await channelOf('ann', { vsn }))
      .on('postgres_changes', { event: '*', schema: 'public' }, all.push)
      .on('postgres_changes', { event: 'UPDATE', schema: 'public', table: 'notes', filter: 'price=gt.9', select: ['price'] }, dear.push))
    await sql(`
      insert into notes values (2, 'bob', 1, null), (1, 'ann', 1.5, '{a,b}');
      update notes set price = 2; update notes set price = 10; delete from notes`)

    const row = { id: 1, owner: 'ann', tags: ['a', 'b'] }
    const brief = (change) => [change.eventType, change.old, change.new]
    assert.deepEqual((await all.take(4)).map(brief), [
      ['INSERT', {}, { ...row, price: 1.5 }],
      ['UPDATE', { id: 1 }, { ...row, price: 2 }],
      ['UPDATE', { id: 1 }, { ...row, price: 10 }],
      ['DELETE', { id: 1 }, {}],
    ])
    assert.deepEqual(dear.all.map(brief), [['UPDATE', { id: 1 }, { id: 1, price: 10 }]])
    assert.equal((await system.next()).message, 'Subscribed to PostgreSQL')
  })
}

test('a client that is told of missed changes rejoins by itself', async () => {
  const changes = new Inbox()
  const { statuses } = await subscribe((await channelOf('cy')).on('postgres_changes', { event: 'INSERT', schema: 'public', table: 'notes' }, changes.push))
  await sql(`select realtime.pause('notes'); select realtime.unpause('notes')`)
  assert.deepEqual(await statuses.take(2), ['CHANNEL_ERROR', 'SUBSCRIBED'])
  await sql(`insert into notes values (3, 'cy')`)
  assert.equal((await changes.next()).new.id, 3)
})
