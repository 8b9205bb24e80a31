import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import test from 'node:test'
import { io } from 'socket.io-client'
import { defer, Inbox, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

await sql(`
  create policy open on realtime.messages to authenticated using (true) with check (true);
  create table posts (id int primary key, room text);
  select realtime.watch('posts', 'room:{room}')`)
// A running node would take a moment to notice the watch.
const node = await serve()

for (const vsn of wireVersions) {
  async function open(topic, sub, config = {}) {
    const client = node.client({ vsn, token: token({ sub }) })
    await client.realtime.setAuth()
    return client.channel(topic, { config: { private: true, ...config } })
  }

  test(`a member can neither forge a row event nor speak as another on ${vsn}`, async () => {
    const topic = `room:${randomUUID()}`
    const [updates, states] = [new Inbox(), new Inbox()]
    const channel = await open(topic, 'ann')
    channel.on('broadcast', { event: 'UPDATE' }, (message) => updates.push(message))
    channel.on('presence', { event: 'join' }, ({ newPresences }) => states.push(newPresences[0]))
    const ann = await subscribe(channel)
    const mallory = await subscribe(await open(topic, 'mallory', { broadcast: { ack: true }, presence: { key: 'ann' } }))
    const send = (event) => mallory.channel.send({ type: 'broadcast', event, payload: {}, meta: { sender: 'ann' } })

    assert.deepEqual([await send('UPDATE'), await send('update'), await send('typing')], ['error', 'error', 'ok'])
    const { event, meta } = await ann.messages.next()
    assert.deepEqual([event, meta], ['typing', { sender: 'mallory' }])
    await sql(`select realtime.send('{}', 'UPDATE', $1)`, topic)
    assert.equal('sender' in (await updates.next()).meta, false)

    await mallory.channel.track({ name: 'Ann', presence_subject: 'ann' })
    const { name, presence_subject } = await states.next()
    assert.deepEqual([name, presence_subject], ['Ann', 'mallory'])
  })

  test(`a new tab gets the whole of a long answer on ${vsn}`, async () => {
    const topic = randomUUID()
    await sql(`select realtime.send(jsonb_build_object('n', n), 'token', $1) from generate_series(1, 1201) n`, topic)
    const { messages } = await subscribe(await open(topic, 'ann', { broadcast: { replay: { since: 0, limit: 1000 } } }))
    const tokens = await messages.take(1000)
    assert.equal(tokens[0].meta.truncated, true)
    for (let { before } = tokens[0].meta; before; ) {
      const response = await fetch(`${node.url}/realtime/v1/history/${topic}?private=true&before=${before}`, {
        headers: { authorization: `Bearer ${token()}` },
      })
      const page = await response.json()
      tokens.unshift(...page.messages)
      before = page.next
    }
    assert.deepEqual(tokens.map(({ payload }) => payload.n), Array.from({ length: 1201 }, (_, i) => i + 1))
  })
}

test('Socket.IO has the same sender and the same reserved events', async () => {
  const socket = io(node.url, { transports: ['websocket'], auth: { token: token({ sub: 'mallory' }) } })
  defer(() => socket.close())
  const typed = new Inbox()
  socket.on('typing', (message) => typed.push(message))
  const publish = (event) => socket.emitWithAck('realtime:publish', { channel: 'room:1', event, payload: { meta: { sender: 'ann' } } })
  await socket.emitWithAck('realtime:subscribe', { channel: 'room:1' })
  assert.match((await publish('UPDATE')).error.message, /only the database/)
  await publish('typing')
  assert.equal((await typed.next()).meta.sender, 'mallory')
})
