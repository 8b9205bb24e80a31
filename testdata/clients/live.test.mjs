// Live tables, with pgcast's own client.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { pool, serve, sql, token } from './harness.mjs'
import { clientOf, closeTopic, follow, liveTable, openTopics, write } from './live-harness.mjs'

const node = await serve()
await openTopics()

const ids = (rows) => rows.map(({ id }) => id)
const have = (...want) => (rows) => String(ids(rows)) === String(want)

async function followed(table, options, client = clientOf(node)) {
  const live = client.live(table, table, options)
  const states = follow(live)
  await states.reach('live')
  return { client, live, states }
}

describe('a live table', { concurrency: 4 }, () => {
  test('follows its topic and condition, with the listed columns', async () => {
    await sql(`
      create table issues (id int primary key, project int, title text, secret text, draft boolean default false);
      insert into issues values (1, 7, 'a', 's'), (2, 8, 'b', 's'), (3, 7, 'c', 's');
      select realtime.watch('issues', 'project:{project}', columns => '{id,title}', condition => 'not draft', live => true)`)
    const states = follow(clientOf(node).live('project:7', 'issues'))
    const { rows: loaded } = await states.reach('live')
    assert.deepEqual(loaded, [{ id: 1, title: 'a' }, { id: 3, title: 'c' }])
    await sql('update issues set project = 7 where id = 2')
    const { rows } = await states.next()
    assert(have(1, 2, 3)(rows) && rows[0] === loaded[0] && rows[2] === loaded[1])
    await sql('update issues set draft = true where id = 1; update issues set id = 0 where id = 3')
    assert.deepEqual((await states.next()).rows, [{ id: 0, title: 'c' }, { id: 2, title: 'b' }])
  })

  test('shows a transaction whole, even one that takes several reads or a resume', async () => {
    const table = await liveTable()
    const { client, states } = await followed(table)
    await sql(`insert into ${table} select generate_series(1, 4500)`)
    await states.reach('live', (rows) => rows.length === 4500)
    client.network.goOffline()
    await sql(`delete from ${table} where id > 2000`)
    client.network.goOnline()
    await states.reach('live', (rows) => rows.length === 2000)
    assert.deepEqual([...new Set(states.all.map(({ rows }) => rows.length))], [0, 4500, 2000])
  })

  test('loads in pages', async () => {
    const table = await liveTable('id int primary key, body text')
    await sql(`select realtime.pause('${table}'); insert into ${table} select n, repeat('x', 1000000) from generate_series(1, 9) n; select realtime.unpause('${table}')`)
    const { live } = await followed(table)
    assert.deepEqual(ids(live.state.rows), [1, 2, 3, 4, 5, 6, 7, 8, 9])
  })

  test('loads columns of any name, and a row that has had an event stays the same object after a reload', async () => {
    const table = await liveTable('title text, id int primary key, __proto__ jsonb, "7" numeric')
    const { states } = await followed(table)
    await sql(`insert into ${table} values ('a', 1, '{"b": 2}', 12345678901234567890)`)
    const [row] = (await states.reach('live', have(1))).rows
    await sql(`insert into ${table} values (repeat('x', 3100000), 2)`)
    const { rows } = await states.reach('live', have(1, 2))
    assert.equal(rows[0], row)
    assert.deepEqual((await followed(table)).live.state.rows[0], JSON.parse('{"title": "a", "id": 1, "__proto__": {"b": 2}, "7": "12345678901234567890"}'))
  })

  test('reloads after a TRUNCATE, with the old rows on show until then', async () => {
    const table = await liveTable()
    await sql(`insert into ${table} values (1), (2)`)
    const { states } = await followed(table)
    await sql(`truncate ${table}; insert into ${table} values (3)`)
    assert.deepEqual(ids((await states.reach('reconnecting')).rows), [1, 2])
    await states.reach('live', have(3))
    assert.deepEqual(states.all.filter(({ error }) => error), [])
    assert.deepEqual([...new Set(states.all.map(({ rows }) => String(ids(rows))))], ['', '1,2', '3'])
  })

  test('reads from the table a change that was too large to send', async () => {
    const table = await liveTable('id int primary key, body text')
    const { states } = await followed(table)
    await sql(`insert into ${table} values (1, repeat('x', 3100000))`)
    assert.equal((await states.reach('live', have(1))).rows[0].body.length, 3_100_000)
  })

  test('empties and says why when the right is gone, and comes back with it', async () => {
    const table = await liveTable()
    await sql(`insert into ${table} values (1)`)
    const [online, offline] = [await followed(table), await followed(table)]
    offline.client.network.goOffline()
    await closeTopic(table)
    offline.client.network.goOnline()
    for (const states of [online.states, offline.states, follow(clientOf(node).live(table, table))]) {
      const { rows, error } = await states.reach('error')
      assert.deepEqual([rows, error.code], [[], 'Unauthorized'])
      assert.match(error.message, /do not have permissions/)
    }
    await sql('with opening as (delete from closed where topic = $1) select realtime.revoke($1)', table)
    await online.client.refresh()
    await online.states.reach('live', have(1))
  })

  test('empties at a sign-out', async () => {
    const table = await liveTable()
    await sql(`insert into ${table} values (1)`)
    let jwt = token()
    const { client, states } = await followed(table, {}, clientOf(node, { token: () => jwt }))
    jwt = null
    await client.refresh()
    assert.deepEqual((await states.reach('error')).rows, [])
  })

  test('says so if the watch is not live', async () => {
    await sql(`create table plain (id int primary key); select realtime.watch('plain', 'plain')`)
    assert.match((await follow(clientOf(node).live('plain', 'plain')).reach('error')).error.message, /live => true/)
  })

  test('fails in the same way with rows that a server read', async () => {
    await sql(`create table unlive (id int primary key); select realtime.watch('unlive', 'unlive')`)
    for (const topic of ['unlive', 'unwatched']) {
      const [{ cursor }] = await sql('select realtime.cursor($1)', topic)
      const outcome = (options) => follow(clientOf(node).live(topic, 'unlive', options)).next(({ status }) => status !== 'loading')
      const state = await outcome({ initial: { rows: [{ id: 1 }], cursor } })
      assert.equal(state.error?.code, 'NotLive')
      assert.deepEqual(state, await outcome())
    }
  })

  test('takes a URL that ends in /realtime/v1, and names one that is wrong', async () => {
    const table = await liveTable()
    const outcome = (path) => follow(clientOf({ url: node.url + path }).live(table, table)).next(({ status }) => status !== 'loading')
    for (const path of ['/realtime/v1', '/realtime/v1/']) assert.equal((await outcome(path)).status, 'live')
    assert.equal((await outcome('/api')).error.code, 'WrongURL')
  })

  test('speaks of keys when it is given a placeholder for one', async () => {
    const client = clientOf(node, { key: 'YOUR_KEY', token: undefined })
    assert.match((await follow(client.live('a', 'a')).reach('error')).error.message, /publishable key/)
  })

  test('is shared by its subscribers, and left with the last', async () => {
    const table = await liveTable()
    const { client, states } = await followed(table)
    const second = follow(client.live(table, table))
    states.stop()
    await sql(`insert into ${table} values (1)`)
    await second.reach('live', have(1))
    second.stop()
    await client.network.sent.next(({ event }) => event === 'phx_leave')
    assert.deepEqual([client.network.pushes('phx_join').length, states.all.at(-1).rows], [1, []])
  })

  test('takes only its own changes from a topic that has others', async () => {
    await sql(`create schema other; create table public.posts (id int primary key); create table other.posts (id int primary key);
      select realtime.watch('public.posts', 'blog', live => true), realtime.watch('other.posts', 'blog', live => true)`)
    const client = clientOf(node)
    const tables = ['public.posts', 'other.posts'].map((name) => client.live('blog', name))
    await Promise.all(tables.map((live) => follow(live).reach('live')))
    const xid = await write(`insert into public.posts values (1); insert into other.posts values (2); select realtime.send('{"record": {"id": 3}}', 'INSERT', 'blog')`)
    await Promise.all(tables.map((live) => live.waitFor(xid)))
    assert.deepEqual(tables.map(({ state }) => ids(state.rows)), [[1], [2]])
  })

  test('starts from rows and a cursor that a server read, and keeps them', async () => {
    const table = await liveTable('id bigint primary key, n int')
    await sql(`insert into ${table} values (1, 1), (2, 1)`)
    const [{ cursor }, ...others] = await sql(`select id, n, realtime.cursor('${table}') from ${table}`)
    await sql(`update ${table} set n = 2 where id = 2`)
    const { states } = await followed(table, { initial: { rows: [{ id: others[0].id, n: 1 }, { id: '1', n: 9 }], cursor } }) // A load would replace the 9.
    assert.deepEqual(states.all.map(({ status, rows }) => `${status} ${rows.map(({ n }) => n)}`), ['loading 9,1', 'live 9,2'])
  })

  test('loads the rows itself if a server gave their keys in another form than events do', async () => {
    const keys = { timestamptz: '2020-01-01Z', bytea: 'a', 'numeric(5, 2)': '1.5' }
    for (const [type, value] of Object.entries(keys)) {
      const table = await liveTable(`id ${type} primary key, n int`)
      await sql(`insert into ${table} values ('${value}', 1)`)
      const [{ cursor, ...row }] = await sql(`select *, realtime.cursor('${table}') from ${table}`)
      const { live } = await followed(table, { initial: JSON.parse(JSON.stringify({ rows: [row], cursor })) })
      await live.waitFor(await write(`update ${table} set n = 2`))
      assert.deepEqual(live.state.rows.map(({ n }) => n), [2], type)
    }
  })

  test('says what is wrong with initial rows that are null, as json_agg gives for none', () => {
    assert.throws(() => clientOf(node).live('a', 'a', { initial: { rows: null, cursor: 'c' } }), /initial needs .* rows/)
  })

  test('follows rows that a server read under the name that the table had before', async () => {
    const table = await liveTable()
    await sql(`insert into ${table} values (0); alter table ${table} rename to renamed_${table}; select realtime._review_watches()`)
    const [{ cursor }] = await sql(`select realtime.cursor('${table}')`)
    const { live } = await followed(table, { initial: { rows: [{ id: 0 }], cursor } })
    await live.waitFor(await write(`insert into renamed_${table} values (1)`))
    assert.deepEqual(ids(live.state.rows), [0, 1])
  })

  test('waits for a transaction: an open one, one that is applied already, and one that sent nothing', async () => {
    const table = await liveTable()
    const { client, live } = await followed(table)
    const connection = await pool.connect()
    const { xid } = (await connection.query(`begin; insert into ${table} values (1); select pg_current_xact_id() as xid`)).at(-1).rows[0]
    const rowsThen = live.waitFor(xid).then(() => ids(live.state.rows))
    await assert.rejects(live.waitFor(xid, { timeout: 1 }), { code: 'Timeout' })
    for (let asked = 0; asked < 2; asked++) await client.network.sent.next(({ event }) => event === 'pgcast:sync')
    await connection.query('commit')
    connection.release()
    assert.deepEqual(await rowsThen, [1])
    await live.waitFor(BigInt(xid), { timeout: 1 })
    await live.waitFor(await write(`delete from ${table} where false`))
  })

  test('rounds no number, so 19-digit ids stay apart', async () => {
    const table = await liveTable('id bigint primary key, amount numeric')
    await sql(`insert into ${table} values (1234567890123456789, 0.10), (1234567890123456790, 12345678901234.5678)`)
    const { live } = await followed(table)
    await live.waitFor(await write(`insert into ${table} values (1234567890123456791, 1); delete from ${table} where id = 1234567890123456789`))
    assert.deepEqual(live.state.rows, [{ id: '1234567890123456790', amount: '12345678901234.5678' }, { id: '1234567890123456791', amount: 1 }])
  })
})
