import assert from 'node:assert/strict'
import test from 'node:test'
import { io } from 'socket.io-client'
import { defer, Inbox, serve, sql, token } from './harness.mjs'

await sql(`insert into realtime.channels (pattern, access, store_client_messages) values ('chat', 'publish', false)`)
const [a, b] = [await serve(), await serve()]

async function enter(node, sub) {
  const socket = io(node.url, { transports: ['websocket'], forceNew: true, auth: { token: token({ sub }) } })
  const events = new Inbox()
  socket.onAny((name, body) => events.push([name, body.member?.presenceId ?? body.meta.senderId]))
  defer(() => socket.close())
  const { presence } = await socket.emitWithAck('realtime:subscribe', { channel: 'chat' })
  return { socket, events, members: presence.members.map((member) => member.presenceId) }
}

test('Socket.IO counts a person once, whichever nodes their tabs are on', async () => {
  const ann = await enter(a, 'ann')
  const bob = await enter(b, 'bob')
  assert.deepEqual(bob.members, ['ann', 'bob'])
  assert.deepEqual(await ann.events.next(), ['presence:join', 'bob'])

  const secondTab = await enter(a, 'bob')
  assert.deepEqual(secondTab.members, ['ann', 'bob'])
  await bob.socket.emitWithAck('realtime:publish', { channel: 'chat', event: 'said' })
  assert.deepEqual(await ann.events.next(), ['said', 'bob'])

  const cat = await enter(b, 'cat')
  await bob.socket.emitWithAck('realtime:unsubscribe', { channel: 'chat' })
  await cat.socket.emitWithAck('realtime:publish', { channel: 'chat', event: 'said' })
  assert.deepEqual(await ann.events.take(2), [['presence:join', 'cat'], ['said', 'cat']])
  secondTab.socket.close()
  assert.deepEqual(await cat.events.next(([name]) => name.startsWith('presence')), ['presence:leave', 'bob'])
})
