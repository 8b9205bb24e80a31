// Older versions of realtime-js, the newest, and Python's realtime, all behind a proxy.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import test from 'node:test'
import WebSocket from 'ws'
import { defer, Inbox, inSeconds, patience, pool, publishableKey, serve, sql, token } from './harness.mjs'
import { proxy } from './proxy.mjs'

// The older versions ignore a transport that they are given, and look for this one when they are loaded.
globalThis.WebSocket = WebSocket
const versions = ['realtime-js-2.9', 'realtime-js-2.11', '@supabase/supabase-js']
const packages = await Promise.all(versions.map((name) => import(name)))

const node = await serve()
const front = await proxy(node)
await sql(`
  create table gate ();
  grant select on gate to authenticated;
  create policy reads on realtime.messages for select to authenticated using (not exists (select from gate));
  create policy writes on realtime.messages for insert to authenticated with check (true);
  create table items (id int primary key);
  select realtime.watch('items', 'room'), realtime.watch('items', 'room', private => false, name => 'public')`)

const inboxes = (name) => ({ name, messages: new Inbox(), members: new Inbox(), statuses: new Inbox(), errors: new Inbox() })

async function javascript({ RealtimeClient }, name) {
  // Version 2.11 throws at a heartbeat while its token is expired.
  const options = { params: { apikey: publishableKey }, timeout: patience, heartbeatIntervalMs: 600_000 }
  const [user, client] = [inboxes(name), new RealtimeClient(`${front.url.replace('http', 'ws')}/realtime/v1`, options)]
  defer(() => client.disconnect())
  await client.setAuth(token())
  const channel = client.channel('room', { config: { private: true } })
  channel
    .on('broadcast', { event: 'count' }, ({ payload }) => user.messages.push(payload.n))
    .on('presence', { event: 'sync' }, () => user.members.push(Object.keys(channel.presenceState())))
    .subscribe(user.statuses.push)
  const use = async (jwt) => {
    await client.setAuth(jwt)
    assert.equal(await channel.track({ name }), 'ok')
  }
  return { ...user, use }
}

function python(url) {
  const user = inboxes('Python')
  const child = spawn('python-realtime', ['python_client.py', `${url}/realtime/v1`, publishableKey, token(), 'room'], {
    env: { ...process.env, SSL_CERT_FILE: front.certFile, no_proxy: '*' },
    stdio: ['pipe', 'pipe', 'inherit'],
  })
  process.on('exit', () => child.kill())
  defer(() => child.kill())
  createInterface({ input: child.stdout }).on('line', (line) => {
    const [kind, value] = JSON.parse(line)
    user[kind].push(value)
  })
  return { ...user, use: (jwt) => child.stdin.write(`${jwt}\n`) }
}

const users = [python(front.secureUrl), ...(await Promise.all(packages.map((library, i) => javascript(library, versions[i]))))]
const all = (action) => Promise.all(users.map(action))
const subscribed = (user) => user.statuses.next((status) => status === 'SUBSCRIBED')
// Version 2.9 has no private channels, and so is on the public topic.
const send = (n) => sql(`select realtime.send($1, 'count', 'room'), realtime.send($1, 'count', 'room', false)`, { n })
const expectMessage = (n) => all(async (user) => assert.equal(await user.messages.next(), n, user.name))

test('each subscribes, and gets the members', async () => {
  await all(subscribed)
  await all(async (user) => assert.deepEqual(await user.members.next(), [], user.name))
  await send(1)
  await expectMessage(1)
})

test('each gets what it missed once a late token comes', async () => {
  const brief = token({ exp: inSeconds(6) })
  await all((user) => user.use(brief))
  await users[0].members.next((keys) => keys.length === users.length - 1)
  // This stream ends when the token expires.
  const expiry = await fetch(`${front.url}/realtime/v1/sse/room?private=true&access_token=${brief}`)
  assert.match(await expiry.text(), /expired/)
  await send(2)
  await all((user) => user.use(token()))
  await expectMessage(2)
  for (const user of users) assert.deepEqual(user.statuses.all, ['SUBSCRIBED'], user.name)
})

test('each rejoins on the same socket when it is told to, and Python logs no error', async () => {
  await sql('truncate items')
  await all(subscribed)
  await send(3)
  await expectMessage(3)
  assert.deepEqual(users[0].errors.all, [])
  assert.deepEqual(node.log.all.filter((line) => line.includes('closing a socket')), [])
})

test('each comes back after a restart', async () => {
  await node.restart()
  await all(subscribed)
  await send(4)
  await expectMessage(4)
})

test('Python, which does not repeat a refused join, subscribes once the database answers', async () => {
  const impatient = await serve({ PGCAST_REJOIN_TIMEOUT: '1s' })
  const locker = await pool.connect()
  await locker.query('begin; lock table gate')
  const user = python(impatient.url)
  const first = await user.statuses.next().finally(() => locker.query('rollback').then(() => locker.release()))
  assert.equal(first, 'CHANNEL_ERROR')
  await subscribed(user)
  await send(5)
  assert.equal(await user.messages.next(), 5)
})
