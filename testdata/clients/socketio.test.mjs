import assert from 'node:assert/strict'
import { once } from 'node:events'
import test from 'node:test'
import { io } from 'socket.io-client'
import WebSocket from 'ws'
import { briefToken, defer, Inbox, publishableKey, secretKey, serve, sql, subscribe, token } from './harness.mjs'

const node = await serve()
await sql(`insert into realtime.channels (pattern, access, max_payload_bytes)
  values ('chat:%', 'publish', 1000), ('news', 'subscribe', 1000), ('brief', 'publish', 1000)`)

function open(auth, { url = node.url, ...options } = {}) {
  const socket = io(url, { transports: ['websocket'], forceNew: true, reconnectionDelay: 50, auth, ...options })
  const [events, states] = [new Inbox(), new Inbox()]
  socket.onAny((name, body) => events.push({ name, ...body }))
  for (const state of ['connect', 'connect_error', 'disconnect']) socket.on(state, (detail) => states.push({ state, detail }))
  defer(() => socket.close())
  const join = (channel) => socket.emitWithAck('realtime:subscribe', { channel })
  const publish = (channel, event, payload) => socket.emitWithAck('realtime:publish', { channel, event, payload })
  return { socket, events, states, join, publish }
}

const user = (sub) => open({ token: token({ sub }) })
const named = (name) => (event) => event.name === name
const ids = (answer) => answer.presence.members.map((member) => member.presenceId)

test('a message from the database has its fields, and meta', async () => {
  const ann = user('ann')
  await ann.join('chat:db')
  const [{ id }] = await sql(`select realtime.publish('chat:db', 'paid', '{"id": 7, "meta": "mine"}') as id`)
  const { meta: { timestamp, ...meta }, ...fields } = await ann.events.next()
  assert.deepEqual(fields, { name: 'paid', id: 7 })
  assert.deepEqual(meta, { channel: 'realtime:chat:db', messageId: id, senderType: 'system' })
  assert.equal(timestamp, (await sql('select inserted_at from realtime.messages where id = $1', id))[0].inserted_at.toISOString())

  await sql(`select realtime.send('[1]', 'list', 'chat:db'), realtime.send_binary('\\x00ff', 'bytes', 'chat:db'),
    realtime.send('{}', 'public', 'chat:db', false), realtime.send('{}', 'disconnect', 'chat:db'), realtime.send('{}', 'presence:join', 'chat:db')`)
  const [list, bytes, ...renamed] = await ann.events.take(4)
  assert.deepEqual([list._json, bytes._binary], [[1], 'AP8='])
  assert.deepEqual(renamed.map((event) => event.name), ['broadcast:disconnect', 'broadcast:presence:join'])
})

test('a published message comes back to its sender, under a name that it cannot choose', async () => {
  const [ann, backend] = [user('ann'), open({ apiKey: secretKey, token: 'ignored' })]
  await Promise.all([ann.join('chat:own'), backend.join('chat:own')])
  assert.equal((await ann.publish('chat:own', 'said', { text: 'hi', meta: { senderId: 'bob' } })).ok, true)
  await backend.publish('chat:own', 'told')
  for (const { events } of [ann, backend]) {
    const [said, told] = [await events.next(named('said')), await events.next(named('told'))]
    assert.deepEqual([said.text, said.meta.senderType, said.meta.senderId], ['hi', 'user', 'ann'])
    assert.deepEqual([told.meta.senderType, told.meta.senderId], ['system', undefined])
  }
})

test('refusals name their cause, and leave the socket open', async () => {
  const ann = user('ann')
  assert.equal((await ann.join('unknown')).error.code, 'REALTIME_UNAUTHORIZED')
  assert.equal((await open({ token: publishableKey }).join('chat:no')).error.code, 'REALTIME_UNAUTHORIZED')
  assert.match((await ann.socket.emitWithAck('realtime:subscribe', 'chat:no')).error.message, /needs { channel }/)
  assert.deepEqual(ids(await ann.join('news')), [])
  await ann.join('chat:no')
  for (const [channel, event, payload, code, message] of [
    ['chat:other', 'e', {}, 'REALTIME_NOT_SUBSCRIBED', /Subscribe/],
    ['news', 'e', {}, 'REALTIME_UNAUTHORIZED', /permissions/],
    ['chat:no', 'e', { text: 'x'.repeat(1000) }, 'INVALID_INPUT', /1000 bytes/],
    ['chat:no', 'presence:leave', {}, 'INVALID_INPUT', /reserved/],
    ['chat:no', 7, {}, 'INVALID_INPUT', /event/],
    ['chat:no', 'e', Buffer.from('bytes'), 'INVALID_INPUT', /Binary/],
  ]) {
    ann.socket.emit('realtime:publish', { channel, event, payload })
    const error = await ann.events.next()
    assert.deepEqual([error.name, error.code], ['realtime:error', code])
    assert.match(error.message, message)
  }
  assert.equal(ann.states.all.length, 1)
})

test('a connection that cannot be served is told why', async () => {
  const reason = async (...args) => (await open(...args).states.next()).detail
  assert.match((await reason({})).message, /API key is missing/)
  assert.match((await reason({ token: token({}, 'another-secret-of-at-least-32-bytes') })).message, /signature/)
  assert.match((await reason({ token: token() }, { url: `${node.url}/realtime` })).message, /no path/)
})

test('presence counts people, not sockets', async () => {
  const [ann, bob, bobAgain] = [user('ann'), user('bob'), user('bob')]
  assert.deepEqual(ids(await ann.join('chat:who')), ['ann'])
  assert.deepEqual(ids(await bob.join('chat:who')), ['ann', 'bob'])
  assert.deepEqual(ids(await bobAgain.join('chat:who')), ['ann', 'bob'])
  assert.deepEqual(ids(await ann.join('chat:who')), ['ann', 'bob'])
  await bob.socket.emitWithAck('realtime:unsubscribe', { channel: 'chat:who' })
  await bobAgain.publish('chat:who', 'still here')
  await bobAgain.events.next(named('still here'))
  bobAgain.socket.close()

  const [joined, said, left] = await ann.events.take(3)
  assert.deepEqual([joined.name, said.name, left.name], ['presence:join', 'still here', 'presence:leave'])
  assert.deepEqual([joined.member.type, joined.meta.channel, left.member.presenceId], ['user', 'chat:who', 'bob'])
  assert.deepEqual(bob.events.all, [])

  const supabase = node.client({ token: token() })
  await supabase.realtime.setAuth()
  const { channel } = await subscribe(supabase.channel('chat:who', { config: { private: true, presence: { key: 'bob' } } }))
  await channel.track({ type: 'user' })
  assert.equal((await ann.events.next()).member.type, 'anonymous', "a key that is not the client's subject is no user")
})

test('a member who may no longer be listed leaves, and goes on listening', async () => {
  await sql(`insert into realtime.channels (pattern, access) values ('stage', 'publish')`)
  const ann = user('ann')
  assert.deepEqual(ids(await ann.join('stage')), ['ann'])
  await sql(`update realtime.channels set access = 'subscribe' where pattern = 'stage'`)
  assert.equal((await ann.events.next()).name, 'presence:leave')
  assert.deepEqual(ids(await ann.join('stage')), [])
})

test('a subscription ends with its channel, and the connection with its token', async () => {
  let sign = briefToken
  const ann = open((give) => give({ token: sign() }))
  await Promise.all([ann.join('brief'), ann.join('news')])
  sign = token
  await sql(`update realtime.channels set enabled = false where pattern = 'brief'`)
  const [disabled, expired] = await ann.events.take(2)
  assert.deepEqual([disabled.name, disabled.channel, disabled.code], ['realtime:error', 'brief', 'REALTIME_UNAUTHORIZED'])
  assert.match(expired.message, /expired/)
  assert.deepEqual((await ann.states.take(3)).map(({ state }) => state), ['connect', 'disconnect', 'connect'])
  assert.equal((await ann.join('news')).ok, true)
})

test('a socket is pinged, and closed if it never authenticates', async () => {
  const pinging = await serve({ PGCAST_PING_INTERVAL: '3s' })
  const raw = new WebSocket(`ws://${pinging.addr}/socket.io/?EIO=4&transport=websocket`)
  const frames = new Inbox()
  raw.on('message', (frame) => frames.push(String(frame)))
  const [code] = await once(raw, 'close')
  assert.equal(code, 1008)
  assert.equal(JSON.parse(frames.all[0].slice(1)).pingInterval, 3000)
  assert.deepEqual(frames.all.slice(1, 3), ['2', '2'])
})
