// The dashboard's live pages, with two nodes behind a proxy that serves them under a prefix.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer, request } from 'node:http'
import { connect } from 'node:net'
import test from 'node:test'
import { field, open, page, picture, press, region, rowWith, see, serveRestricted, type, visit } from './dashboard.mjs'
import { defer, publishableKey, sql } from './harness.mjs'

const [first, second] = await Promise.all([serveRestricted(), serveRestricted()])

/** The nodes that the proxy uses, in turn. */
let upstreams = [first, second]
let requests = 0
function upstreamOf({ url, method, headers }) {
  const [host, port] = upstreams[requests++ % upstreams.length].addr.split(':')
  return { host, port, method, headers, path: url.replace(/^\/realtime-ops/, '') }
}
const proxy = createServer((incoming, outgoing) => incoming.pipe(
  request(upstreamOf(incoming), (answer) => answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)))
    .on('error', () => outgoing.headersSent ? outgoing.destroy() : outgoing.writeHead(502).end('<h1>Bad Gateway</h1>'))))
proxy.on('upgrade', (incoming, client) => {
  const { host, port, path, headers } = upstreamOf(incoming)
  const node = connect(port, host).on('error', () => client.destroy())
  node.write(`GET ${path} HTTP/1.1\r\n${Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`).join('')}\r\n`)
  client.on('error', () => node.destroy()).pipe(node).pipe(client)
})
await once(proxy.listen(0, '127.0.0.1'), 'listening')
defer(() => proxy.close().closeAllConnections())
const url = `http://127.0.0.1:${proxy.address().port}/realtime-ops`

test('the inspector gives the cause of a refusal, and says whom its advice admits', async () => {
  await open(url, 'inspector?topic=room:7&role=authenticated')
  async function refusedFor(cause) {
    await press('Join')
    await see(cause, region('Received'))
  }
  await refusedFor('No policy lets role authenticated')
  await see('admits only the subject "00000000-0000-0000-0000-000000000001"')
  await picture('no-policy')

  await sql(`create table members (room text, member text);
    create policy members on realtime.messages for select to authenticated
      using (exists (select from members where room = realtime.topic() and member = realtime.subject()))`)
  await refusedFor('grant select on public.members')
  await see('every client with role authenticated')
  await sql('grant select on members to authenticated')
  await refusedFor('Policy "members" is false')
  assert.equal(await page.getByText('create policy').count(), 0)
  await picture('false-policy')
  await sql(`insert into members values ('room:7', '00000000-0000-0000-0000-000000000001');
    insert into realtime.channels (pattern, enabled) values ('room:%', false)`)
  await refusedFor('is disabled')
  await see('reopens every topic of that channel')

  await sql('delete from realtime.channels')
  await press('Join')
  await see('joined as authenticated')
  await press('Send')
  await see('No policy lets role authenticated write', region('Send'))
})

test('the inspector sends to the joined topic, holds what arrives while frozen, and outlasts Back', async () => {
  await open(url, 'inspector?topic=joined')
  await press('Join')
  await see('joined as service_role')
  await type('Topic', 'other')
  await press('Freeze')
  await type('Event', 'while-frozen')
  await press('Send')
  await see('1 message', region('Received'))
  assert.equal(await region('Received').getByText('while-frozen').count(), 0)
  await press('Freeze')
  await see('while-frozen', region('Received'))

  await visit('Channels')
  await sql(`select realtime.send('{}', 'while-away', 'joined')`)
  await page.goBack()
  await see('while-frozen', region('Received'))
  await see('while-away', region('Received'))
  await page.reload()
  assert.equal(await field('Topic').inputValue(), 'other')
})

test('six joined inspectors leave the browser a connection for its requests', async () => {
  await open(url, 'inspector?topic=tabs')
  for (let i = 0; i < 6; i++) {
    const [tab] = await Promise.all([page.waitForEvent('popup'), page.evaluate(() => void window.open(location.href))])
    await press('Join', tab)
    await see('joined as service_role', tab)
  }
  await visit('Channels')
  await see('No channels yet')
  for (const tab of page.context().pages()) if (tab !== page) await tab.close()
})

test('the overview gives the present rates, whether or not anyone subscribes', async () => {
  await open(url, 'overview')
  // A timer is not steady on a slow machine, so each round replaces the rows with five
  // seconds' worth at 30, 20 and 10 a second, and one message from minutes before.
  const send = () => sql(`delete from realtime.messages;
    insert into realtime.messages (topic, extension, event, payload, direct, inserted_at)
    select topic, 'broadcast', 'e', to_jsonb(repeat('x', 10238)), false, at from (
      select 'rate:30' as topic, now() - interval '4 minutes' as at
      union all select 'rate:' || rate, now() - interval '2 seconds' from unnest('{30,20,10}'::int[]) rate, generate_series(1, 5 * rate)) sent order by at`)
  await send()
  const sending = setInterval(send, 1000)
  try {
    for (const rate of [30, 20, 10]) await rowWith(`rate:${rate}`).getByRole('cell', { name: String(rate), exact: true }).waitFor()
    await see('10 kB', rowWith('rate:30'))
    await see('60sent', region('Messages per second'))
    await picture('rates')
  } finally {
    clearInterval(sending)
  }

  await see(/^0sent/, region('Messages per second'))
  await fetch(`${second.url}/api/broadcast`, {
    method: 'POST', headers: { apikey: publishableKey, 'content-type': 'application/json' },
    body: JSON.stringify({ messages: Array(10).fill({ topic: 'unheard', event: 'e', payload: {} }) }),
  })
  await see(/^[1-9][\d.]*sent/, region('Messages per second'))
})

test('a node that hangs, dies or stops is reported, and old figures do not look live', async (t) => {
  upstreams = [first]
  await open(url, 'overview')
  await see('2 nodes up')
  for (const { id } of await sql('select left(id::text, 8) as id from realtime.node_status')) await see(id, region('Nodes'))
  t.after(() => first.signal('SIGCONT'))
  first.signal('SIGSTOP')
  await second.stop('SIGKILL')
  await see('no answer', page.getByRole('complementary'))
  await see('The dashboard keeps trying')
  assert.equal(await page.getByText('now', { exact: true }).count(), 0)
  await see('–open', region('Sockets'))
  await picture('frozen')

  first.signal('SIGCONT')
  await see('has not reported since')
  await see('no answer', region('Nodes'))
  await second.start()
  await region('Nodes').getByText('up', { exact: true }).nth(1).waitFor()
  await second.stop()
  await see('stopped', region('Nodes'))
  await picture('nodes')
  await first.stop()
  await see('a proxy answered 502')
})
