// Socket.IO's transports behind a proxy, and webhooks, over HTTPS.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:https'
import test from 'node:test'
import { io } from 'socket.io-client'
import { Webhook } from 'standardwebhooks'
import { defer, Inbox, serve, sql, token } from './harness.mjs'
import { certificate, proxy } from './proxy.mjs'

const trusted = certificate()
const node = await serve({ SSL_CERT_FILE: trusted.certFile, PGCAST_WEBHOOK_ALLOW: '127.0.0.1' })
const front = await proxy(node)
await sql(`insert into realtime.channels (pattern, access) values ('chat:%', 'publish')`)

function open(options) {
  const socket = io(front.secureUrl, { ca: front.cert, forceNew: true, reconnectionDelay: 50, auth: { token: token() }, ...options })
  defer(() => socket.close())
  return socket
}

for (const [name, options, last] of [['default options', {}, 'websocket'], ['polling alone', { transports: ['polling'] }, 'polling']]) {
  test(`Socket.IO with ${name} gets each message once and in order, and outlasts a restart`, async () => {
    const [socket, channel, joins, counts, notices] = [open(options), `chat:${last}`, new Inbox(), new Inbox(), new Inbox()]
    const { engine } = socket.io
    assert.equal(engine.transport.name, 'polling')
    socket.on('connect', () => socket.emit('realtime:subscribe', { channel }, joins.push))
    socket.on('count', ({ n, text }) => counts.push([n, text])).on('notification', notices.push)
    assert.equal((await joins.next()).ok, true)

    // The text has the character that separates packets.
    const sent = []
    const publish = () => {
      const [n, text] = [sent.length, 'é😀\x1e'.repeat(sent.length % 200)]
      sent.push([n, text])
      return socket.emitWithAck('realtime:publish', { channel, event: 'count', payload: { n, text } })
    }
    while (sent.length < 100 || engine.transport.name !== last) await Promise.all(Array.from({ length: 20 }, publish))
    assert.deepEqual(await counts.take(sent.length), sent)

    await node.restart()
    assert.equal((await notices.next()).title, 'Server shutdown')
    assert.equal((await joins.next()).ok, true)
    await publish()
    assert.deepEqual(await counts.next(), sent.at(-1))
    socket.close()
  })

  test(`Socket.IO with ${name} is told why it is refused`, async () => {
    const [socket, reasons] = [open({ ...options, auth: { token: token({ exp: 1 }) } }), new Inbox()]
    socket.on('connect_error', ({ message }) => reasons.push(message)).on('disconnect', reasons.push)
    assert.match(await reasons.next(), /expired/)
  })
}

test('a webhook reaches an HTTPS receiver only if its certificate is trusted', async () => {
  const [requests, failures, secrets] = [new Inbox(), new Inbox(), []]
  for (const { cert, key } of [trusted, certificate()]) {
    const receiver = createServer({ cert, key }, async (request, response) => {
      requests.push({ cert, headers: request.headers, body: (await request.toArray()).join('') })
      response.end()
    })
    await once(receiver.on('tlsClientError', () => failures.push(cert)).listen(0, '127.0.0.1'), 'listening')
    defer(() => receiver.close().closeAllConnections())
    secrets.push((await sql(`select realtime.add_webhook('order:%', $1) as secret`, `https://127.0.0.1:${receiver.address().port}/`))[0].secret)
  }
  await sql(`select realtime.send('{"total": 12}', 'paid', 'order:7')`)
  const { cert, headers, body } = await requests.next()
  assert.equal(cert, trusted.cert)
  assert.equal(new Webhook(secrets[0]).verify(body, headers).total, 12)
  assert.notEqual(await failures.next(), trusted.cert)
  assert.equal(requests.all.length, 1)
})
