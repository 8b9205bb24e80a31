// Channels and the connection of pgcast's own client.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { Inbox, inSeconds, serve, sql, token } from './harness.mjs'
import { clientOf, closeTopic, openTopics } from './live-harness.mjs'

const node = await serve()
await openTopics()

const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i)
const send = (topic, first, last = first, padding = 0) =>
  sql(`select realtime.send(jsonb_build_object('n', n, 'padding', repeat('x', $4)), 'job', $1) from generate_series($2::int, $3::int) n`, topic, first, last, padding)
const cursorOf = async (topic) => (await sql('select realtime.cursor($1)', topic))[0].cursor

async function listen(client, topic, options) {
  const [messages, statuses] = [new Inbox(), new Inbox()]
  const channel = client.channel(topic, { onStatus: (status, error) => statuses.push({ status, error }), ...options })
  channel.on('*', messages.push)
  await channel.ready()
  return { channel, messages, statuses, numbers: async (count) => (await messages.take(count)).map(({ payload }) => payload.n) }
}

describe('a channel', { concurrency: true }, () => {
  test('sends JSON, bytes and stored messages, and is told of a refusal', async () => {
    const topic = randomUUID()
    const { messages } = await listen(clientOf(node), topic)
    const channel = clientOf(node).channel(topic)
    await channel.send('json', { a: 'é' })
    await channel.send('bytes', new Uint8Array([0, 1, 2, 3]).subarray(1, 3))
    await channel.send('kept', { b: 1 }, { persist: true })
    const [json, bytes, kept] = await messages.take(3)
    assert.deepEqual([json.event, json.payload, bytes.payload, kept.payload], ['json', { a: 'é' }, new Uint8Array([1, 2]), { b: 1 }])
    assert.match(kept.meta.xid, /^\d+$/)
    await assert.rejects(channel.send('kept', {}, { persist: { ttl: -1 } }), { code: 'invalid_persist_ttl' })
  })

  test('says who sent a message, and gives the rest of a cut replay as history', async () => {
    const [topic, client] = [randomUUID(), clientOf(node, { token: token({ sub: 'ann' }) })]
    await send(topic, 1, 4)
    await client.channel(topic).send('job', { n: 5 }, { persist: true })
    const { messages, numbers } = await listen(client, topic, { replay: { since: 0, limit: 2 } })
    assert.deepEqual([await numbers(2), messages.all.map(({ meta }) => [meta.truncated, meta.sender])], [[4, 5], [[true, undefined], [undefined, 'ann']]])

    const older = []
    for (let { before } = messages.all[0].meta; before; ) {
      const page = await client.history(topic, { before, limit: 2 })
      older.unshift(...page.messages.map(({ payload }) => payload.n))
      before = page.next
    }
    assert.deepEqual(older, [1, 2, 3])
    await assert.rejects(clientOf(node, { token: undefined }).history(topic), { code: 'Unauthorized', temporary: false })
  })

  test('is private unless told otherwise', async () => {
    const [topic, visitor] = [randomUUID(), clientOf(node, { token: undefined })]
    await assert.rejects(listen(visitor, topic), { code: 'Unauthorized', temporary: false })
    const { channel, messages } = await listen(visitor, topic, { private: false, self: true })
    await channel.send('hello', {})
    assert.equal((await messages.next()).event, 'hello')
  })

  test('shows presence, and tracks again after a lost connection', async () => {
    const [topic, client, members] = [randomUUID(), clientOf(node), new Inbox()]
    const { channel } = await listen(clientOf(node), topic)
    channel.onPresence((all) => members.push(Object.entries(all).map(([key, states]) => `${key}:${states.map(({ mood }) => mood)}`).join()))
    const member = client.channel(topic, { presenceKey: '__proto__' })
    await member.track({ mood: 'glad' })
    await member.track({ mood: 'calm' })
    await members.next((shown) => shown === '__proto__:calm')
    client.network.goOffline()
    assert.equal(await members.next(), '')
    client.network.goOnline()
    assert.equal(await members.next(), '__proto__:calm')
    await member.untrack()
    assert.equal(await members.next(), '')
  })

  test('shares one socket with others of its topic, each at its own cursor', async () => {
    const [topic, client] = [randomUUID(), clientOf(node)]
    const cursor = await cursorOf(topic)
    await send(topic, 1)
    const [recent, whole] = [await listen(client, topic), await listen(client, topic, { cursor })]
    client.network.goOffline()
    await send(topic, 2)
    client.network.goOnline()
    assert.deepEqual([await recent.numbers(1), await whole.numbers(2)], [[2], [1, 2]])
    recent.channel.close()
    await send(topic, 3)
    assert.deepEqual([await whole.numbers(1), recent.messages.all.length, client.network.openSockets], [[3], 1, 1])
  })

  test('gets a gap for the cursor of another topic, or of the public one', async () => {
    const topic = randomUUID()
    const cursors = [await cursorOf(randomUUID()), (await sql('select realtime.cursor($1, false)', topic))[0].cursor, 'nonsense']
    await send(topic, 1)
    let gaps = 0
    const listeners = await Promise.all(cursors.map((cursor) => listen(clientOf(node), topic, { cursor, onGap: () => gaps++ })))
    await send(topic, 2)
    assert.deepEqual([await Promise.all(listeners.map(({ numbers }) => numbers(1))), gaps], [[[2], [2], [2]], 3])
  })

  test('reports a cursor only when its listeners have finished', async () => {
    const [topic, cursors, jobs] = [randomUUID(), new Inbox(), new Inbox()]
    const channel = clientOf(node).channel(topic, { onCursor: cursors.push })
    channel.on('job', ({ meta }) => new Promise((finish) => jobs.push({ finish, cursor: meta.cursor })))
    await cursors.next()
    await send(topic, 1, 2)
    const [first, second] = await jobs.take(2)
    second.finish()
    await new Promise(setImmediate)
    assert.equal(cursors.all.length, 1)
    first.finish()
    assert.deepEqual(await cursors.take(2), [first.cursor, second.cursor])
  })

  test('closes, and says why, when its right went while it was away', async () => {
    const [topic, client] = [randomUUID(), clientOf(node)]
    const { channel, statuses } = await listen(client, topic)
    client.network.goOffline()
    await closeTopic(topic)
    client.network.goOnline()
    assert.equal((await statuses.next(({ status }) => status === 'closed')).error.code, 'Unauthorized')
    await assert.rejects(channel.send('late', {}), { code: 'Unauthorized' })
  })

  test('renews its token before that expires', async () => {
    const [topic, asked] = [randomUUID(), new Inbox()]
    const client = clientOf(node, { token: () => (asked.push(), token({ exp: inSeconds(asked.all.length === 1 ? 8 : 3600) })) })
    const { statuses, numbers } = await listen(client, topic)
    await client.network.sent.next(({ event }) => event === 'access_token')
    await send(topic, 1)
    assert.deepEqual([await numbers(1), statuses.all.map(({ status }) => status)], [[1], ['live']])
  })

  test('outlasts an expired token and a token function that fails', async () => {
    const answers = [() => assert.fail('offline'), () => token({ exp: 1 }), () => assert.fail('offline')]
    const topic = randomUUID()
    const cursor = await cursorOf(topic)
    await send(topic, 1)
    const { numbers } = await listen(clientOf(node, { token: async () => (answers.shift() ?? token)() }), topic, { cursor })
    assert.deepEqual([await numbers(1), answers], [[1], []])
  })
})

describe('a loop over a channel', { concurrency: true }, () => {
  test('gets again the message at which it failed', async () => {
    const topic = randomUUID()
    let cursor = await cursorOf(topic)
    await send(topic, 1, 100)
    const done = []
    const work = async (failAt) => {
      for await (const { payload } of clientOf(node).channel(topic, { cursor, onCursor: async (next) => (cursor = next) })) {
        await new Promise(setImmediate)
        if (payload.n === failAt) throw new Error('killed')
        if (done.push(payload.n) === 100) break
      }
    }
    await assert.rejects(work(9), /killed/)
    await work()
    assert.deepEqual(done, range(1, 100))
  })

  test('that falls behind leaves the topic, and still gets everything once', async () => {
    const [topic, client, got] = [randomUUID(), clientOf(node), []]
    const cursor = await cursorOf(topic)
    await send(topic, 1, 60, 100_000)
    for await (const { payload } of client.channel(topic, { cursor })) {
      if (payload.n === 1) await client.network.sent.next(({ event }) => event === 'phx_leave')
      if (got.push(payload.n) === 60) break
    }
    assert.deepEqual(got, range(1, 60))
  })

  test('ends when it is closed, and throws for a gap or a lost right', async () => {
    const [topic, client] = [randomUUID(), clientOf(node)]
    const firstOf = (channel) => channel[Symbol.asyncIterator]().next()
    const channel = client.channel(topic)
    const waiting = firstOf(channel)
    channel.close()
    assert((await waiting).done)
    await assert.rejects(firstOf(client.channel(topic, { cursor: 'nonsense' })), { code: 'Gap' })
    await assert.rejects(firstOf(client.channel(topic, { onStatus: () => closeTopic(topic) })), { code: 'Unauthorized' })
  })
})

test('a connection that has gone silent is replaced, and nothing is missed', async (t) => {
  const [topic, client] = [randomUUID(), clientOf(node)]
  const timers = t.mock.method(globalThis, 'setTimeout')
  const fire = (delay) => timers.mock.calls.findLast((call) => call.arguments[1] === delay && call.arguments[2] === true).arguments[0](true)
  const { numbers, statuses } = await listen(client, topic)
  const swallowed = client.network.hold()
  await send(topic, 1)
  await swallowed.next()
  fire(15_000)
  assert.equal(client.network.pushes('heartbeat').length, 1)
  fire(10_000)
  client.network.release()
  assert.deepEqual([await numbers(1), statuses.all.map(({ status }) => status)], [[1], ['live', 'reconnecting', 'live']])
})
