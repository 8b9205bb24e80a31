// Row changes: postgres_changes with supabase-js, and the to-do example in Chromium.
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { cpSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { createInterface } from 'node:readline'
import test from 'node:test'
import { Inbox, binary, defer, dev, openPage, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

const node = await serve()
await sql(`
  create table notes (id int primary key, owner text, price numeric, tags text[]);
  grant select on notes to authenticated;
  alter table notes enable row level security;
  create policy own on notes for select using (owner = auth.jwt() ->> 'sub');
  alter publication supabase_realtime add table notes`)

async function channelOf(sub, options) {
  const client = node.client({ token: token({ sub }), ...options })
  await client.realtime.setAuth()
  return client.channel('db')
}

for (const vsn of wireVersions) {
  test(`each handler gets its own changes, under RLS, on ${vsn}`, async () => {
    const [all, dear] = [new Inbox(), new Inbox()]
    const { system } = await subscribe((await channelOf('ann', { vsn }))
      .on('postgres_changes', { event: '*', schema: 'public' }, all.push)
      .on('postgres_changes', { event: 'UPDATE', schema: 'public', table: 'notes', filter: 'price=gt.9', select: ['price'] }, dear.push))
    await sql(`
      insert into notes values (2, 'bob', 1, null), (1, 'ann', 1.5, '{a,b}');
      update notes set price = 2; update notes set price = 10; delete from notes`)

    const row = { id: 1, owner: 'ann', tags: ['a', 'b'] }
    const brief = (change) => [change.eventType, change.old, change.new]
    assert.deepEqual((await all.take(4)).map(brief), [
      ['INSERT', {}, { ...row, price: 1.5 }],
      ['UPDATE', { id: 1 }, { ...row, price: 2 }],
      ['UPDATE', { id: 1 }, { ...row, price: 10 }],
      ['DELETE', { id: 1 }, {}],
    ])
    assert.deepEqual(dear.all.map(brief), [['UPDATE', { id: 1 }, { id: 1, price: 10 }]])
    assert.equal((await system.next()).message, 'Subscribed to PostgreSQL')
  })
}

test('a client that is told of missed changes rejoins by itself', async () => {
  const changes = new Inbox()
  const { statuses } = await subscribe((await channelOf('cy')).on('postgres_changes', { event: 'INSERT', schema: 'public', table: 'notes' }, changes.push))
  await sql(`select realtime.pause('notes'); select realtime.unpause('notes')`)
  assert.deepEqual(await statuses.take(2), ['CHANNEL_ERROR', 'SUBSCRIBED'])
  await sql(`insert into notes values (3, 'cy')`)
  assert.equal((await changes.next()).new.id, 3)
})

test('the to-do example keeps two tabs alike, across a restart too', async () => {
  const dir = mkdtempSync(join(tmpdir(), 'pgcast-todo-'))
  defer(() => rmSync(dir, { recursive: true }))
  cpSync('../../examples/todo', dir, { recursive: true, filter: (path) => !path.endsWith('node_modules') })
  symlinkSync(resolve('node_modules'), join(dir, 'node_modules'))
  const env = { ...process.env, PGCAST_DEV_DIR: join(dir, 'dev') }
  const running = await dev(env)
  const PGCAST_TOKEN = execFileSync(binary, ['token', '--ttl', '24h'], { env, encoding: 'utf8' }).trim()
  const backend = spawn(process.execPath, ['server.mjs'], { cwd: dir, env: { ...env, PGCAST_TOKEN, PGCAST_URL: running.url, PORT: '0' } })
  defer(() => backend.kill())
  const lines = new Inbox()
  for (const input of [backend.stdout, backend.stderr]) createInterface({ input }).on('line', lines.push)
  const [url] = (await lines.next((line) => line.startsWith('Open'))).match(/http\S+/)

  const tabs = [await openPage(url), await openPage(url)]
  const [first, second] = tabs
  const everyTabShows = (...want) => Promise.all(tabs.map((tab) => tab.waitForFunction(
    (want) => [...document.querySelectorAll('label')].map((label) => label.control.checked + label.textContent).join() === want, want.join())))
  for (const tab of tabs) await tab.getByText('Live', { exact: true }).waitFor()

  await first.getByLabel('New to-do').fill('<b>milk</b>')
  await first.getByText('Add').click()
  await everyTabShows('false <b>milk</b>')
  await second.getByRole('checkbox').click()
  await everyTabShows('true <b>milk</b>')

  await running.stop()
  await sql(`insert into todos (title) values ('while away')`)
  await running.start()
  await everyTabShows('true <b>milk</b>', 'false while away')
  await second.getByText('Delete').first().click()
  await everyTabShows('false while away')
})
