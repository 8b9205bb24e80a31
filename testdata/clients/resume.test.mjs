import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { resume } from '../../client/src/index.js'
import { Inbox, inSeconds, patience, pool, serve, sql, subscribe, token, wireVersions } from './harness.mjs'
import { closeTopic, openTopics } from './live-harness.mjs'
import { Network } from './network.mjs'
import { fromManual } from './proxy.mjs'

const node = await serve()
await openTopics()

const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i)
const sendRange = `select realtime.send(jsonb_build_object('n', n), 'event', $1, $4) from generate_series($2::int, $3::int) n`

/** A user on a network of their own, and a topic. `join` subscribes to it with the helper. */
class Visit {
  network = new Network()
  cursors = new Inbox()
  gaps = 0
  asked = new Inbox()

  constructor(vsn, { at = node, topic = randomUUID(), isPrivate = true, jwt = token(), ...realtime } = {}) {
    Object.assign(this, { topic, isPrivate, token: jwt })
    const accessToken = async () => (this.asked.push(), this.token)
    this.client = at.client({ vsn, accessToken, realtime: { ...this.network.options, ...realtime } })
  }

  async open({ broadcast, ...options } = {}) {
    await this.client.realtime.setAuth()
    const channel = this.client.channel(this.topic, { config: { private: this.isPrivate, broadcast } })
    return resume(channel, { onGap: () => this.gaps++, onCursor: this.cursors.push, ...options })
  }

  async join(options) {
    return Object.assign(this, await subscribe(await this.open(options)))
  }

  /** Like join, where the first attempt is to fail. */
  async beginJoin(options) {
    Object.assign(this, { messages: new Inbox(), statuses: new Inbox(), channel: await this.open(options) })
    this.channel.on('broadcast', { event: '*' }, this.messages.push).subscribe(this.statuses.push)
  }

  use(jwt) {
    this.token = jwt
    return this.client.realtime.setAuth()
  }

  send(first, last = first) {
    return sql(sendRange, this.topic, first, last, this.isPrivate)
  }

  reaches(wanted) {
    return this.statuses.next((status) => status === wanted)
  }

  async whileOffline(work) {
    this.network.goOffline()
    await this.reaches('CHANNEL_ERROR')
    await work()
    this.network.goOnline()
    await this.reaches('SUBSCRIBED')
  }

  /** Checks all that was ever delivered. A last message shows that no duplicate is still on its way. */
  async got(numbers, gaps = 0) {
    await this.send(0)
    await this.messages.next(({ payload }) => payload.n === 0)
    assert.deepEqual(this.messages.all.map(({ payload }) => payload.n), [...numbers, 0])
    assert.equal(this.gaps, gaps)
  }
}

describe('resume', { concurrency: true }, () => {
  for (const vsn of wireVersions) describe(`on ${vsn}`, { concurrency: true }, () => testsOn(vsn))
})

test("the manual's example has each alert once after a page load", async () => {
  const saves = new Inbox()
  const sessionStorage = { getItem: () => saves.all.at(-1) ?? null, setItem: (key, value) => saves.push(value) }
  const example = new Function('resume', 'client', 'sessionStorage', fromManual('clients.md', 'sessionStorage'))
  const send = (text) => sql(`select realtime.send(jsonb_build_object('text', $1::text), 'alert', 'alerts:7')`, text)
  const savedWith = async (text) => JSON.parse(await saves.next((saved) => saved.includes(text))).alerts
  async function loadPage() {
    const client = node.client({ token: token() })
    await client.realtime.setAuth()
    example(resume, client, sessionStorage)
    return client
  }

  const page = await loadPage()
  await saves.next()
  await send('first alert')
  await savedWith('first alert')
  await page.removeAllChannels()
  await send('while away')
  await loadPage()
  assert.deepEqual(await savedWith('while away'), ['first alert', 'while away'])
})

function testsOn(vsn) {
  for (const isPrivate of [true, false]) {
    test(`a ${isPrivate ? 'private' : 'public'} channel gets what it missed offline`, async () => {
      const visit = await new Visit(vsn, { isPrivate }).join()
      await visit.whileOffline(() => visit.send(1, 3))
      await visit.messages.take(3)
      await visit.whileOffline(() => visit.send(4, 2500))
      await visit.got(range(1, 2500))
    })
  }

  test('connections that drop in the middle of a backlog lose and repeat nothing', async () => {
    const visit = await new Visit(vsn).join()
    visit.channel.on('broadcast', { event: '*' }, ({ payload }) => {
      if (payload.n % 700 !== 1) return
      visit.network.goOffline()
      visit.network.goOnline()
    })
    await visit.send(1, 3000)
    await visit.got(range(1, 3000))
    assert(visit.network.pushes('phx_join').length > 1)
  })

  test('a transaction that commits late, while the client is away, is not skipped', async () => {
    const visit = await new Visit(vsn).join()
    const slow = await pool.connect()
    try {
      await slow.query('begin')
      await slow.query(sendRange, [visit.topic, 2, 2, true])
      await visit.send(1)
      await visit.messages.next()
      await visit.whileOffline(() => slow.query('commit'))
    } finally {
      slow.release(true)
    }
    await visit.got([1, 2])
  })

  test('what is sent while the node is down arrives after it starts again', async () => {
    const at = await serve()
    const visit = await new Visit(vsn, { at }).join()
    for (const [n, signal] of [[1, 'SIGINT'], [2, 'SIGKILL']]) {
      await at.stop(signal)
      await visit.send(n)
      await at.start()
      await visit.messages.next()
    }
    await visit.got([1, 2])
  })

  test('a join that timed out, but is answered after all, causes no duplicates', async () => {
    const visit = await new Visit(vsn).join()
    const phoenix = visit.channel.joinPush.channel
    phoenix.timeout = 500
    visit.network.goOffline()
    await visit.send(1, 2)
    visit.network.hold()
    visit.network.goOnline()
    await visit.reaches('TIMED_OUT')
    phoenix.timeout = patience
    await visit.network.sent.next(({ event }) => event === 'phx_leave')
    await visit.network.sent.next(({ event }) => event === 'phx_join')
    visit.network.release()
    await visit.got([1, 2])
  })

  test('after its token expires the channel waits for a fresh one, then catches up', async () => {
    const visit = await new Visit(vsn).join()
    await visit.use(token({ exp: inSeconds(1) }))
    await visit.reaches('CHANNEL_ERROR')
    await visit.send(1, 2)
    await visit.reaches('CHANNEL_ERROR')
    visit.asked = new Inbox()
    await visit.asked.next()
    assert.equal(visit.network.pushes('phx_join').length, 2, 'a token that was refused is not tried again')

    await visit.use(token())
    assert.equal(visit.channel.state, 'joining')
    await visit.got([1, 2])
    assert(!visit.statuses.all.includes('CLOSED'))
  })

  test('at expiry the channel asks for a token itself', async () => {
    const visit = await new Visit(vsn, { heartbeatIntervalMs: 600_000 }).join()
    await visit.use(token({ exp: inSeconds(1) }))
    visit.token = token()
    await visit.reaches('CHANNEL_ERROR')
    await visit.send(1)
    await visit.got([1])
    assert.deepEqual(visit.statuses.all, ['SUBSCRIBED', 'CHANNEL_ERROR', 'SUBSCRIBED'])
  })

  test('a channel that waits for a token can be removed', async () => {
    const visit = new Visit(vsn, { jwt: token({ exp: inSeconds(-1) }) })
    await visit.beginJoin()
    await visit.reaches('CHANNEL_ERROR')
    await visit.client.removeChannel(visit.channel)
    await visit.use(token())
    assert.deepEqual([visit.channel.state, visit.network.pushes('phx_join').length], ['closed', 1])
    assert.deepEqual(visit.statuses.all, ['CHANNEL_ERROR', 'CLOSED'])
  })

  test('a sign-out closes the channel for good, even while the join is under way', async () => {
    const visit = new Visit(vsn)
    const held = visit.network.hold()
    await visit.beginJoin()
    await held.next()
    await visit.use(null)
    visit.network.release()
    assert.deepEqual(await visit.statuses.take(2), ['SUBSCRIBED', 'CLOSED'])
    assert.deepEqual(visit.client.getChannels(), [])
  })

  test('a member who was removed while offline is closed', async () => {
    const visit = await new Visit(vsn).join()
    visit.network.goOffline()
    await closeTopic(visit.topic)
    visit.network.goOnline()
    await visit.reaches('CLOSED')
    assert.deepEqual(visit.client.getChannels(), [])
  })

  test('a cursor is reported only when the async listeners up to it have finished', async () => {
    const [visit, jobs] = [new Visit(vsn), new Inbox()]
    const channel = await visit.open()
    await subscribe(channel.on('broadcast', { event: 'event' }, ({ meta }) => new Promise((finish) => jobs.push({ finish, cursor: meta.cursor }))))
    await visit.cursors.next()
    await visit.send(1, 2)
    const [first, second] = await jobs.take(2)
    second.finish()
    await new Promise(setImmediate)
    assert.equal(visit.cursors.all.length, 1)
    first.finish()
    assert.deepEqual(await visit.cursors.take(2), [first.cursor, second.cursor])
  })

  test('a public topic reports a gap for what is over five minutes old, and delivers the rest', async () => {
    const visit = await new Visit(vsn, { isPrivate: false }).join()
    await visit.whileOffline(async () => {
      await sql(
        `insert into realtime.messages (topic, extension, event, payload, inserted_at)
         values ($1, 'broadcast', 'event', '{"n": 1}', now() - interval '6 minutes')`, visit.topic)
      await visit.send(2)
    })
    await visit.messages.next()
    await visit.whileOffline(() => visit.send(3))
    await visit.got([2, 3], 1)
  })

  test('replay serves the first join, and resume the later ones', async () => {
    const visit = new Visit(vsn)
    await visit.send(1, 5)
    await visit.join({ broadcast: { replay: { since: 0, limit: 3 } } })
    await visit.messages.take(3)
    await visit.whileOffline(() => visit.send(6, 15))
    await visit.got(range(3, 15))
  })

  test('a saved cursor carries over to a new client', async () => {
    const first = await new Visit(vsn).join()
    await first.send(1)
    await first.messages.next()
    await first.client.removeAllChannels()
    await first.send(2, 3)
    const second = await new Visit(vsn, { topic: first.topic }).join({ cursor: first.cursors.all.at(-1), broadcast: { replay: { since: 0 } } })
    await second.got([2, 3])
  })

  for (const [name, spoil] of [
    ['malformed', () => '[object Object]'],
    ['from another installation', (cursor) => cursor.slice(0, -4) + (cursor.at(-4) === 'A' ? 'B' : 'A') + cursor.slice(-3)],
  ]) {
    test(`a cursor that is ${name} is a gap, and no replay repeats the past`, async () => {
      const first = await new Visit(vsn).join()
      await first.send(1)
      const visit = new Visit(vsn, { topic: first.topic })
      await visit.beginJoin({ cursor: spoil(first.cursors.all[0]), broadcast: { replay: { since: 0 } } })
      await visit.reaches('SUBSCRIBED')
      await visit.whileOffline(() => visit.send(2))
      await visit.got([2], 1)
    })
  }

  test('the cursor of a quiet topic moves on', async () => {
    const visit = await new Visit(vsn, { at: await serve({ PGCAST_RECHECK_INTERVAL: '200ms' }) }).join()
    const first = await visit.cursors.next()
    await sql(sendRange, randomUUID(), 1, 1, true)
    await visit.cursors.next((cursor) => cursor !== first)
    await visit.whileOffline(() => visit.send(1))
    await visit.got([1])
  })
}

test('binary messages resume too', async () => {
  const visit = await new Visit('2.0.0').join()
  const send = (byte) => sql(`select realtime.send_binary($1, 'event', $2)`, Buffer.of(byte), visit.topic)
  await send(1)
  await visit.messages.next()
  await visit.whileOffline(() => send(2))
  assert.deepEqual([...new Uint8Array((await visit.messages.next()).payload)], [2])
})

test('channels that share their options keep their own cursors', async () => {
  const client = node.client()
  const options = { config: { broadcast: { self: true } } }
  const cursors = []
  const plain = client.channel(randomUUID(), options)
  const resuming = resume(client.channel(randomUUID(), options), { onCursor: (cursor) => cursors.push(cursor) })
  const joins = [await subscribe(plain), await subscribe(resuming)]
  for (const { channel } of joins) await sql(sendRange, channel.subTopic, 1, 1, false)
  assert.equal((await joins[0].messages.next()).meta.cursor, undefined)
  assert.equal((await joins[1].messages.next()).meta.cursor, cursors.at(-1))
  assert.deepEqual(options.config.broadcast, { self: true })
})

test('a callback that throws is logged, and the channel goes on', async (t) => {
  const logged = t.mock.method(console, 'error', () => {})
  const visit = await new Visit('2.0.0').join({ onCursor: () => assert.fail('storage is full') })
  await visit.whileOffline(() => visit.send(1))
  await visit.got([1])
  assert.match(logged.mock.calls[0].arguments[1].message, /storage is full/)
})

test('misuse is refused with its cause', async () => {
  const client = node.client()
  assert.throws(() => resume(client), /needs a channel/)
  assert.throws(() => resume(resume(client.channel('twice'))), /once, before subscribe/)
  const { channel } = await subscribe(client.channel('late'))
  assert.throws(() => resume(channel), /once, before subscribe/)
})
