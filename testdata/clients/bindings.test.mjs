// pgcast/react in Chromium, and pgcast/tanstack, with the real libraries.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { resolve } from 'node:path'
import test from 'node:test'
import { createCollection } from '@tanstack/db'
import { build } from 'esbuild'
import { liveCollectionOptions } from '../../client/src/tanstack.js'
import { Inbox, openPage, publishableKey, serve, sql, token } from './harness.mjs'
import { clientOf, closeTopic, liveTable, openTopics, write } from './live-harness.mjs'

const node = await serve()
await openTopics()

/** Bundles a list component, with React in development mode, where StrictMode runs everything twice. */
async function bundleApp(platform, entry) {
  const contents = `
    import { createElement, StrictMode } from 'react'
    import { connect } from '../../client/src/index.js'
    import { useLive } from '../../client/src/react.js'
    const pgcast = connect(${JSON.stringify(node.url)}, ${JSON.stringify({ key: publishableKey, token: token() })})
    function List({ table, initial }) {
      const { rows, status } = useLive(pgcast, table, table, { initial })
      return createElement('p', null, status + ' ' + rows.map(({ id }) => id))
    }
    const app = (props) => createElement(StrictMode, null, createElement(List, props), createElement(List, props))
    ${entry}`
  const options = { stdin: { contents, resolveDir: '.' }, bundle: true, write: false, platform, nodePaths: [resolve('node_modules')] }
  return (await build({ ...options, define: { 'process.env.NODE_ENV': '"development"' } })).outputFiles[0].text
}

test('useLive renders on a server, hydrates under StrictMode, and shares one subscription', async () => {
  const [table, other] = [await liveTable(), await liveTable()]
  await sql(`insert into ${table} values (1); insert into ${other} values (9)`)
  const [initial] = await sql(`select json_agg(t) as rows, realtime.cursor('${table}') from ${table} t`)
  await sql(`insert into ${table} values (2)`)

  const server = await bundleApp('node', `import { renderToString } from 'react-dom/server'; out.render = (props) => renderToString(app(props))`)
  const out = {}
  new Function('out', 'require', 'WebSocket', server)(out, createRequire(import.meta.url))
  const html = out.render({ table, initial })
  assert.equal(html, '<p>loading 1</p><p>loading 1</p>')
  assert.equal(out.render({ table }), '<p>loading </p><p>loading </p>', 'one request must not see the rows of another')

  const page = await openPage()
  const [problems, loads, sent, sockets] = [[], [], [], new Inbox()]
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text())).on('pageerror', (error) => problems.push(error))
  page.on('request', (request) => request.url().includes('/rows/') && loads.push(request.url()))
  page.on('websocket', (socket) => socket.on('framesent', ({ payload }) => sent.push(JSON.parse(payload)[3])).on('close', sockets.push))
  await page.setContent(`<div>${html}</div>`)
  await page.addScriptTag({ content: await bundleApp('browser', `import { hydrateRoot } from 'react-dom/client'; Object.assign(window, { app, hydrateRoot })`) })
  const shows = (text) => page.waitForFunction((text) => document.querySelector('div').textContent === text + text, text)

  await page.evaluate((props) => void (window.root = hydrateRoot(document.querySelector('div'), app(props))), { table, initial })
  await shows('live 1,2')
  await sql(`delete from ${table} where id = 1`)
  await shows('live 2')
  await page.evaluate((props) => root.render(app(props)), { table: other })
  await shows('live 9')
  await page.evaluate(() => root.unmount())
  await sockets.next()
  assert.deepEqual([problems, loads.map((url) => new URL(url).searchParams.get('limit')), sent.filter((event) => event === 'phx_join').length], [[], ['1', null], 2])
})

async function collectionOf(table, client = clientOf(node)) {
  const collection = createCollection(liveCollectionOptions({
    live: client.live(table, table),
    getKey: ({ id }) => id,
    onInsert: async ({ transaction: { mutations: [{ modified }] } }) => ({ xid: await write(`insert into ${table} values (${modified.id}, ${modified.n} * 10)`) }),
    onUpdate: async ({ transaction: { mutations: [{ modified }] } }) => ({ xid: await write(`update ${table} set n = ${modified.n} where id = ${modified.id}`) }),
    onDelete: async ({ transaction: { mutations: [{ key }] } }) => ({ xid: await write(`delete from ${table} where id = ${key}`) }),
  }))
  const shown = () => String(collection.toArray.map(({ id, n }) => `${id}=${n}`).sort())
  const views = new Inbox()
  await collection.preload()
  collection.subscribeChanges(() => views.push(shown()), { includeInitialState: true })
  return { collection, shown, views }
}

test('a collection keeps an optimistic write until its transaction arrives, and rolls back a refused one', async () => {
  const [table, client] = [await liveTable('id int primary key, n int check (n >= 0)'), clientOf(node)]
  await sql(`insert into ${table} values (1, 1)`)
  const { collection, shown, views } = await collectionOf(table, client)

  await client.live(table, table).waitFor(await write('select'))
  const held = client.network.hold()
  const insert = collection.insert({ id: 2, n: 2 })
  await held.next()
  const asked = client.network.pushes('pgcast:sync').length
  await client.network.sent.next(() => client.network.pushes('pgcast:sync').length > asked)
  assert.deepEqual([shown(), insert.state], ['1=1,2=2', 'persisting'])
  client.network.release()
  await insert.isPersisted.promise
  assert.equal(shown(), '1=1,2=20')
  assert.deepEqual([...new Set(views.all)], ['1=1', '1=1,2=2', '1=1,2=20'])

  const refused = collection.update(1, (row) => void (row.n = -1))
  assert.equal(shown(), '1=-1,2=20')
  await assert.rejects(refused.isPersisted.promise, /check constraint/)
  await collection.delete(2).isPersisted.promise
  assert.equal(shown(), '1=1')
  await collection.cleanup()
  await client.network.sent.next(({ event }) => event === 'phx_leave')
})

test('a collection follows other writers and a TRUNCATE, and empties when the right is gone', async () => {
  const table = await liveTable()
  const { collection, shown, views } = await collectionOf(table)
  for (const [statements, want] of [
    [`insert into ${table} values (1, 1), (2, 2), (3, 3), (4, 4)`, '1=1,2=2,3=3,4=4'],
    [`update ${table} set n = null where id = 3; delete from ${table} where id = 1`, '2=2,3=null,4=4'],
    [`truncate ${table}; insert into ${table} values (4, 5)`, '4=5'],
  ]) {
    await sql(statements)
    await views.next((view) => view === want)
  }
  await closeTopic(table)
  await views.next((view) => view === '')
  assert.deepEqual([shown(), collection.status], ['', 'error'])
  await assert.rejects(collectionOf(table), { code: 'Unauthorized' })
})
