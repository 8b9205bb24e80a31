// The to-do example and the README's list, in Chromium.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { createInterface } from 'node:readline'
import test from 'node:test'
import { defer, dev, Inbox, openPage, publishableKey, sql } from './harness.mjs'

const dir = mkdtempSync(join(tmpdir(), 'pgcast-todo-'))
defer(() => rmSync(dir, { recursive: true }))
cpSync('../../examples/todo', dir, { recursive: true, filter: (path) => !path.endsWith('node_modules') })
symlinkSync(resolve('node_modules'), join(dir, 'node_modules'))
const node = await dev({ PGCAST_DEV_DIR: join(dir, 'dev') })
const env = { ...process.env, PGCAST_JWT_SECRET: await node.welcome('JWT secret'), PGCAST_URL: node.url, PORT: '0' }
const backend = spawn(process.execPath, ['server.mjs'], { cwd: dir, env })
defer(() => backend.kill())
const lines = new Inbox()
for (const input of [backend.stdout, backend.stderr]) createInterface({ input }).on('line', lines.push)
const [url] = (await lines.next((line) => line.startsWith('Open'))).match(/http\S+/)

const [first, second, bob] = [await openPage(url), await openPage(url), await openPage(`${url}/?user=bob`)]
for (const tab of [first, second, bob]) await tab.getByText('Live', { exact: true }).waitFor()

const shows = (tab, ...want) => tab.waitForFunction(
  (want) => [...document.querySelectorAll('label')].map((label) => label.control.checked + label.textContent).join() === want, want.join())
const bothShow = (...want) => Promise.all([first, second].map((tab) => shows(tab, ...want)))

async function add(tab, title) {
  await tab.getByLabel('New to-do').fill(title)
  await tab.getByText('Add').dblclick()
}

test('a double click adds once, to the list of that user alone', async () => {
  const posts = []
  first.on('request', (request) => request.method() === 'POST' && posts.push(request))
  await add(first, '<b>milk</b>')
  await bothShow('false <b>milk</b>')
  await add(bob, 'tea')
  await second.getByRole('checkbox').click()
  await bothShow('true <b>milk</b>')
  await shows(bob, 'false tea')
  assert.equal(posts.length, 1)
})

test('a write shows before its answer, and is rolled back when it is refused', async () => {
  const held = new Inbox()
  await first.route('**/todos?*', held.push, { times: 1 })
  await add(first, '<b>milk</b>')
  await shows(first, 'true <b>milk</b>', 'false <b>milk</b>')
  await (await held.next()).continue()
  await first.getByText('That is on your list already.').waitFor()
  await bothShow('true <b>milk</b>')
})

test('the tabs stay alike across a restart', async () => {
  await node.stop()
  await sql(`insert into todos (id, owner, title) values (gen_random_uuid(), 'ada', 'while away')`)
  await node.start()
  await bothShow('true <b>milk</b>', 'false while away')
  await second.getByText('Delete').first().dblclick()
  await bothShow('false while away')
})

test("the README's list follows its table", async () => {
  const blocks = readFileSync('../../README.md', 'utf8').matchAll(/^```(?:sql|js)\n(.*?)^```/gms)
  const [schema, script, insert] = [...blocks].map(([, code]) => code)
  await sql(schema)
  await sql(`insert into notes (body) values ('Before')`)
  const page = await openPage()
  await page.addScriptTag({ type: 'module', content: script.replaceAll('http://127.0.0.1:4000', node.url).replace('the publishable key', publishableKey) })
  const reads = (text) => page.waitForFunction((text) => document.body.innerText === text, text)
  await reads('Before')
  await sql(insert)
  await reads('Before\nTry pgcast')
  await sql('truncate notes')
  await reads('')
})
