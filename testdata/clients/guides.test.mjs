// The guides, one after another in one folder and database, each held to what it promises.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import test from 'node:test'
import { Webhook } from 'standardwebhooks'
import { connect } from '../../client/src/index.js'
import { folder, Guide, node, shell } from './guides.mjs'
import { Inbox, openPage, patience, pool, sql, token, transport } from './harness.mjs'

const anyPort = { 'npx vite': 'npx vite --port 0' }
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i)

async function open(t, link) {
  const page = await openPage(link)
  t.after(() => page.close())
  return page
}

/** Waits until the elements that a selector finds have exactly these texts. */
async function shows(page, selector, ...texts) {
  const matches = ([selector, want]) => JSON.stringify([...document.querySelectorAll(selector)].map((element) => element.textContent.trim())) === want
  await page.waitForFunction(matches, [selector, JSON.stringify(texts)]).catch(async (error) => {
    assert.deepEqual(await page.locator(selector).allTextContents(), texts)
    throw error
  })
}

/** Repeats a query until it returns a row, for changes that nothing announces. */
async function until(query) {
  const deadline = Date.now() + patience
  while (!(await sql(query)).length) {
    assert(Date.now() < deadline, `no row from: ${query}`)
    await sql('select pg_sleep(0.02)')
  }
}

function clientOf(t, sub) {
  const client = connect(node.url, { token: token({ sub }), WebSocket: transport })
  t.after(() => client.close())
  return client
}

async function assertDoctorApproves() {
  const report = await shell('pgcast doctor')
  assert.match(report, /^ok +definers /m)
  assert.doesNotMatch(report, /^(WARN|FAIL) +(sending|live_tables) /m)
}

test("a live list shows its user's rows alone, and catches up after a restart", async (t) => {
  const guide = new Guide('live-list', anyPort).saveFiles()
  const [link] = await guide.serve(t)
  const page = await open(t, link)
  await shows(page, 'p', 'live')
  await guide.run('insert into notes')
  await shows(page, 'li', 'Buy milk')

  await node.stop()
  await page.getByText('reconnecting').waitFor()
  await sql(`insert into notes (owner, body) values ('ada', '<b>While away</b>')`)
  await node.start()
  await shows(page, 'li', 'Buy milk', '<b>While away</b>')

  const intruder = await open(t, link.replace(/#.*/, `#${token({ sub: 'bob' })}`))
  await intruder.getByText(/^error .*permissions/).waitFor()
  await shows(intruder, 'li')
  await assertDoctorApproves()
  guide.assertAllRan()
})

test('a chat has presence and a past, for its members alone', async (t) => {
  const guide = new Guide('chat', anyPort).saveFiles()
  const [ada, bob, eve] = await Promise.all((await guide.serve(t)).map((link) => open(t, link)))
  const say = (page, text) => page.getByLabel('Message').fill(text).then(() => page.keyboard.press('Enter'))
  for (const page of [ada, bob]) await shows(page, '#online', 'Online: ada, bob')
  await say(ada, '<b>Hi</b>')
  for (const page of [ada, bob]) await shows(page, 'li', 'ada: <b>Hi</b>')

  await eve.getByText('permissions').waitFor()
  await say(eve, 'Let me in')
  await bob.reload()
  await say(bob, 'Hello')
  for (const page of [ada, bob]) await shows(page, 'li', 'ada: <b>Hi</b>', 'bob: Hello')
  await shows(eve, 'li, #online', '')
  await bob.close()
  await shows(ada, '#online', 'Online: ada')

  const posing = clientOf(t, 'bob').channel('room:1', { presenceKey: 'ada' })
  await posing.track({ presence_subject: 'carol' })
  await shows(ada, '#online', 'Online: ada, bob')
  await sql(`delete from members where member = 'ada'; select realtime.revoke('room:1', 'ada')`)
  await ada.getByText('permissions').waitFor()
  await assertDoctorApproves()
  guide.assertAllRan()
})

test('reloads in the middle of an answer lose and repeat nothing', async (t) => {
  // Each line on the script's input lets one more piece out.
  const guide = new Guide('streamed-answer', { ...anyPort, 'sleep 0.05': 'read -r' }).saveFiles()
  const page = await open(t, (await guide.serve(t))[0])
  const backend = guide.start('answer.mjs')
  let sent = 1
  const send = (count) => (backend.stdin.write('\n'.repeat(count)), (sent += count))
  const showsAllSent = () => shows(page, 'p', range(1, sent).join(' '))
  await showsAllSent()
  send(209) // History then has three pages.
  await showsAllSent()

  // Pieces that commit after each page of history was read are the ones that a page could lose or repeat.
  const pages = new Inbox()
  await page.route('**/history/**', async (route) => pages.push({ route, response: await route.fetch() }))
  await page.reload({ waitUntil: 'commit' })
  for (const _ of range(1, 3)) {
    const { route, response } = await pages.next()
    await until(`select from realtime.messages where payload ->> 'text' = '${send(10)} '`)
    await route.fulfill({ response })
  }
  await showsAllSent()
  await page.unroute('**/history/**')

  send(300 - sent)
  await page.reload()
  backend.stdin.end('\n')
  await backend.output()
  await shows(page, 'p', range(1, 300).join(' '))
  for (const sub of ['bob', 'ad', 'ada:1']) await assert.rejects(clientOf(t, sub).history('answer:ada:1'), { code: 'Unauthorized' })
  guide.assertAllRan()
})

test('a worker that is killed in a job starts again with that job, and misses none', async (t) => {
  const guide = new Guide('worker', { 'setTimeout(1000)': 'setTimeout(1)' }).saveFiles()
  const started = (worker) => worker.lines.all.map((line) => Number(line.replace('Invoicing order ', '')))
  await guide.run('worker.sql')

  // An uncommitted invoice holds the worker in its fourth job, whose insert then dies with it.
  const blocker = await pool.connect()
  t.after(() => blocker.release(true))
  await blocker.query('begin; insert into invoices values (4, 0)')
  const blocked = `from pg_stat_activity where datname = current_database() and wait_event = 'transactionid'`
  const first = guide.start('worker.mjs')
  await until(`select ${blocked}`)
  await first.stop('SIGKILL')
  await sql(`select pg_terminate_backend(pid, ${patience}) ${blocked}`)
  await blocker.query('rollback')
  assert.deepEqual(started(first), range(1, 4))

  await sql(`alter table orders add note text default ''`)
  const second = guide.start('worker.mjs')
  t.after(() => second.stop())
  await until('select from invoices where order_id = 10')
  assert.equal(await guide.run('count(*)'), 'count\n10')
  await second.lines.next((line) => line.endsWith(' 10'))
  assert.deepEqual(started(second), range(4, 10))
  assert.deepEqual(await sql('select * from invoices order by 1'), range(1, 10).map((n) => ({ order_id: n, total: n })))
  await sql('truncate orders')
  await assert.rejects(second.output(), /code: 'Gap'/)
  await assert.rejects(clientOf(t, 'ada').history('jobs'), { code: 'Unauthorized' })
  guide.assertAllRan()
})

test('a webhook receiver takes only signed requests, each once, and gets what it missed', async (t) => {
  const spare = createServer().listen(0, '127.0.0.1')
  await once(spare, 'listening')
  const { port } = spare.address()
  await once(spare.close(), 'close')
  const guide = new Guide('webhook', { 8080: String(port), 'curl ': 'curl --silent ' }).saveFiles()
  async function startReceiver() {
    const receiver = guide.start('receiver.mjs')
    t.after(() => receiver.stop())
    await receiver.lines.next((line) => line === 'Listening')
    return receiver
  }
  await guide.run('add_webhook')
  const receiver = await startReceiver()
  await guide.run('realtime.send')
  assert.equal(await receiver.lines.next(), 'order:42 paid 1999')
  assert.equal(await guide.run('curl'), 'Unauthorized')

  const [payment] = await sql('select * from payments')
  const [, secret] = readFileSync(join(folder, '.env'), 'utf8').match(/WEBHOOK_SECRET=(.*)/)
  const repeat = JSON.stringify({ id: payment.message_id, data: { total: 1999 } })
  async function post(body, { key = secret, at = new Date() } = {}) {
    const signature = new Webhook(key).sign('id', at, repeat)
    const headers = { 'webhook-id': 'id', 'webhook-timestamp': Math.floor(at / 1000), 'webhook-signature': signature }
    return (await fetch(`http://127.0.0.1:${port}`, { method: 'POST', headers, body })).status
  }
  assert.equal(await post(repeat), 204)
  assert.equal(await post(repeat.replace('1999}', '1}')), 401)
  assert.equal(await post(repeat, { key: `whsec_${btoa('another secret of 24 bytes')}` }), 401)
  assert.equal(await post(repeat, { at: new Date(Date.now() - 3600_000) }), 401)
  assert.deepEqual(await sql('select * from payments'), [payment])

  await until(`select from realtime.webhook_log where outcome = 'delivered'`)
  await receiver.stop()
  await guide.run('realtime.send')
  await until(`select from realtime.webhook_log where outcome = 'retry'`)
  assert.equal(await (await startReceiver()).lines.next(), 'order:42 paid 1999')
  await until(`select from realtime.webhook_log where outcome = 'delivered' and attempt > 1`)
  assert.match(await guide.run('webhook_log'), /^1 +delivered[^]*^1 +retry .*refused[^]*delivered/m)
  guide.assertAllRan()
})

test("a watch outlasts Drizzle's migrations, a reset and a push, and a rolled-back test sends nothing", async (t) => {
  const guide = new Guide('orm').saveFiles()
  await guide.run('generate')
  const states = new Inbox()
  clientOf(t, 'ada').live('tasks:ada', 'tasks').subscribe(states.push)
  const holds = (...want) => states.next(({ status, rows }) => status === 'live' && JSON.stringify(rows) === JSON.stringify(want))
  const addTask = () => sql(`insert into tasks (owner) values ('ada')`)
  await holds()
  await addTask()
  await holds({ id: 1, owner: 'ada' })

  // The reset runs the watch's migration for a second time, under a list that stays open.
  await guide.run('drop schema')
  await holds()
  await addTask()
  await holds({ id: 1, owner: 'ada' })

  // Without the line that makes the watch again, this shows what a push leaves of it.
  const schema = join(folder, 'schema.ts')
  writeFileSync(schema, readFileSync(schema, 'utf8').replace('owner: text().notNull()', '$&, title: text().default("New")'))
  await new Guide('orm', { 'pgcast exec < tasks.sql': '' }).run('push')
  await addTask()
  const [newest] = await sql(`select payload from realtime.messages where topic = 'tasks:ada' order by seq desc limit 1`)
  assert.deepEqual(newest.payload.record, { id: 2, owner: 'ada', title: 'New' })

  // A list that is opened while its table is gone must keep trying too.
  await sql('drop table tasks')
  const late = new Inbox()
  clientOf(t, 'ada').live('tasks:ada', 'tasks').subscribe(late.push)
  await late.next(({ error }) => error)
  await guide.run('push')
  await holds()
  await addTask()
  await holds({ id: 1, owner: 'ada', title: 'New' })
  await late.next(({ rows }) => rows.length === 1)
  // The reset also dropped the other guides' tables.
  await sql(`select realtime.unwatch(table_name) from realtime.watches where problem = 'its table is gone'`)
  await assertDoctorApproves()

  const count = () => sql('select (select count(*) from tasks) as tasks, count(*) from realtime.messages where topic ^@ $1', 'tasks:')
  const before = await count()
  assert.match(await guide.run('tasks.test.ts'), /pass 1$/m)
  assert.deepEqual(await count(), before)
  await sql(`select realtime.unwatch('tasks')`)
  await assert.rejects(guide.run('tasks.test.ts'), /fail 1$/m)
  guide.assertAllRan()
})
