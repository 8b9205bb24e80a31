// Chromium, on a page whose origin is not the node's.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import test from 'node:test'
import { Inbox, openPage, publishableKey, serve, sql, subscribe, token } from './harness.mjs'

const node = await serve()
const page = await openPage()
await sql(`
  create policy reads on realtime.messages for select to authenticated using (true);
  create policy writes on realtime.messages for insert to authenticated with check (true)`)

let reports
await page.exposeFunction('report', (value) => reports.push(value))
const send = (n, topic) => sql(`select realtime.send($1, 'count', $2)`, { n }, topic)

async function load() {
  await page.reload()
  reports = new Inbox()
  await page.addScriptTag({ path: 'node_modules/@supabase/supabase-js/dist/umd/supabase.js' })
}

test('the helper from /pgcast.js resumes across a restart and a page load', async () => {
  const topic = randomUUID()
  const app = async ({ url, key, jwt, topic }) => {
    const { resume } = await import(`${url}/pgcast.js`)
    const client = supabase.createClient(url, key, { accessToken: async () => jwt })
    await client.realtime.setAuth()
    const channel = resume(client.channel(topic, { config: { private: true } }), {
      cursor: sessionStorage.getItem(topic),
      onCursor: (cursor) => sessionStorage.setItem(topic, cursor),
      onGap: () => report('gap'),
    })
    channel.on('broadcast', { event: 'count' }, ({ payload }) => report(payload.n))
    await new Promise((resolve) => channel.subscribe((status) => status === 'SUBSCRIBED' && resolve()))
  }
  const start = () => page.evaluate(app, { url: node.url, key: publishableKey, jwt: token(), topic })

  await load()
  await start()
  await send(1, topic)
  assert.equal(await reports.next(), 1)
  await node.stop()
  await send(2, topic)
  await node.start()
  assert.equal(await reports.next(), 2)

  await load()
  await send(3, topic)
  await start()
  await send(4, topic)
  assert.deepEqual(await reports.take(2), [3, 4])
})

const post = (url, topic, jwt) =>
  page.evaluate(async ({ url, key, jwt, topic }) => {
    const client = supabase.createClient(url, key, { accessToken: async () => jwt })
    await client.realtime.setAuth()
    const channel = client.channel(topic, { config: { private: true } })
    const outcome = (sending) => sending.then(() => 'ok', (error) => error.message)
    return [
      await channel.send({ type: 'broadcast', event: 'batch', payload: {} }),
      await outcome(channel.httpSend('json', {})),
      await outcome(channel.httpSend('binary', new Uint8Array([1]))),
    ]
  }, { url, key: publishableKey, jwt, topic })

test('CORS lets a page broadcast over REST, and read a refusal', async () => {
  const topic = randomUUID()
  const client = node.client({ token: token() })
  await client.realtime.setAuth()
  const { messages } = await subscribe(client.channel(topic, { config: { private: true } }))
  await load()
  assert.deepEqual(await post(node.url, topic, token({ exp: 1 })), ['error', 'Unauthorized', 'Unauthorized'])
  assert.deepEqual(await post(node.url, topic, token()), ['ok', 'ok', 'ok'])
  assert.deepEqual((await messages.take(3)).map(({ event }) => event), ['batch', 'json', 'binary'])
})

test('an allow-list admits a page only if its origin is listed', async () => {
  const connects = (url) => new Promise((resolve) => Object.assign(new WebSocket(url), { onopen: () => resolve(true), onerror: () => resolve(false) }))
  await load()
  for (const [origin, admitted] of [[new URL(page.url()).origin, true], ['https://app.example.com', false]]) {
    const guarded = await serve({ PGCAST_ALLOWED_ORIGINS: origin })
    assert.deepEqual((await post(guarded.url, 'topic', token())).map((outcome) => outcome === 'ok'), [admitted, admitted, admitted])
    assert.equal(await page.evaluate(connects, `ws://${guarded.addr}/realtime/v1/websocket?apikey=${publishableKey}`), admitted)
  }
})

async function stream(topic, query) {
  await load()
  await page.evaluate((url) => {
    const events = new EventSource(url)
    events.addEventListener('count', ({ data }) => report(JSON.parse(data).n))
    events.addEventListener('pgcast:gap', () => report('gap'))
    events.addEventListener('pgcast:error', ({ data }) => (window.reason = JSON.parse(data).error))
    events.onerror = () => events.readyState === EventSource.CLOSED && report(`closed: ${window.reason}`)
    return new Promise((resolve) => (events.onopen = () => resolve()))
  }, `${node.url}/realtime/v1/sse/${encodeURIComponent(topic)}?${new URLSearchParams({ private: true, ...query })}`)
}

test('EventSource resumes across restarts, before its first message too', async () => {
  const topic = `room/${randomUUID()}`
  await stream(topic, { apikey: publishableKey, access_token: token() })
  for (const [n, signal] of [[1, 'SIGINT'], [3, 'SIGKILL']]) {
    await node.stop(signal)
    await send(n, topic)
    await node.start()
    await send(n + 1, topic)
    assert.deepEqual(await reports.take(2), [n, n + 1])
  }
})

test('EventSource stops with the reason when its rights end', async () => {
  const topic = randomUUID()
  await stream(topic, { access_token: token() })
  await sql(`
    create policy closed on realtime.messages as restrictive for select using (topic <> '${topic}');
    select realtime.revoke('${topic}')`)
  assert.match(await reports.next(), /^closed: You do not have permissions/)
})
