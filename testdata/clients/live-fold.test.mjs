// Writers move money between accounts, and accounts between topics, while clients join in mid-write, lose
// their sockets and meet killed nodes. Each topic's accounts add up to 0 after every transaction.
import assert from 'node:assert/strict'
import test from 'node:test'
import { openPage, pool, publishableKey, serve, sql, token } from './harness.mjs'
import { clientOf, follow, openTopics, seeded, write } from './live-harness.mjs'

const nodes = [await serve(), await serve()]
const page = await openPage()
await openTopics()
await sql(`
  create table accounts (id bigint primary key, bank int not null, balance int not null, open boolean not null default true);
  create index on accounts (bank, id);
  create sequence fresh_ids start 1234567890123456000;
  insert into accounts select nextval('fresh_ids'), n % 2, 0 from generate_series(0, 19) n;
  select realtime.watch('accounts', 'bank:{bank}', columns => '{id,balance}', condition => 'open', live => true);
  create table deposits (amount int)`)

/** Runs a step on connections of their own until the returned function is called. */
function keepWriting(connections, step) {
  let stopped = false
  const writers = Array.from({ length: connections }, async (_, seed) => {
    const [connection, random] = [await pool.connect(), seeded(seed)]
    try {
      while (!stopped) await step(connection, random)
    } finally {
      connection.release()
    }
  })
  return () => ((stopped = true), Promise.all(writers))
}

/** Hands one account's balance to another, changes the emptied one, and opens a third. Some of these transactions roll back. */
async function transfer(connection, random) {
  await connection.query('begin')
  const { rows: [from, to] } = await connection.query(
    'select * from accounts where bank = $1 and open order by md5(id::text || $2) limit 2 for update skip locked', [random(2), random(1000)])
  if (to) {
    const amount = random(100)
    await connection.query('update accounts set balance = balance + $2 where id = $1', [to.id, from.balance + amount])
    await connection.query('select pg_sleep($1)', [random(8) / 1000])
    await connection.query('update accounts set balance = 0 where id = $1', [from.id])
    const change = ['update accounts set bank = 1 - bank', `update accounts set id = nextval('fresh_ids')`, 'update accounts set open = false', 'delete from accounts'][random(4)]
    await connection.query(`${change} where id = $1`, [from.id])
    await connection.query(`insert into accounts values (nextval('fresh_ids'), $1, $2)`, [to.bank, -amount])
  }
  await connection.query(random(6) ? 'commit' : 'rollback')
}

test('every state balances, and every client ends with the table', async () => {
  const stopWriting = keepWriting(3, transfer)
  const followers = []
  const random = seeded(7)
  try {
    await page.evaluate(async ({ url, key, token }) => {
      const { connect } = await import(`${url}/pgcast.js`)
      window.live = connect(url, { key, token }).live('bank:0', 'accounts')
      window.sums = new Set()
      await new Promise((resolve) => live.subscribe(({ rows, status }) => {
        sums.add(rows.reduce((sum, { balance }) => sum + balance, 0))
        if (status === 'live') resolve()
      }))
    }, { url: nodes[0].url, key: publishableKey, token: token() })

    for (let round = 0; round < 12; round++) {
      const [client, bank] = [clientOf(nodes[round % 2]), random(2)]
      const live = client.live(`bank:${bank}`, 'accounts')
      const states = follow(live)
      followers.push({ client, bank, live, states })
      for (let changes = 0; changes < 3; changes++) await states.reach('live')
      const { network } = followers[random(followers.length)].client
      network.goOffline()
      network.goOnline()
      if (round === 6) await sql('create temp table kept on commit drop as table accounts limit 0; lock accounts; insert into kept table accounts; truncate accounts; insert into accounts table kept')
      if (round % 5 === 4) {
        await nodes[round % 2].stop('SIGKILL')
        await nodes[round % 2].start()
      }
    }
  } finally {
    await stopWriting()
  }

  const last = await write('select')
  const stored = async (bank) => (await sql('select id, balance from accounts where bank = $1 and open order by id', bank))
  const plain = (rows) => rows.map(({ id, balance }) => ({ id: String(id), balance }))
  for (const { bank, live, states } of followers) {
    await live.waitFor(last)
    assert.deepEqual(plain(live.state.rows), await stored(bank))
    assert.deepEqual([...new Set(states.all.map(({ rows }) => rows.reduce((sum, { balance }) => sum + balance, 0)))], [0])
  }
  const inBrowser = await page.evaluate(async (xid) => (await live.waitFor(xid), { rows: live.state.rows, sums: [...sums] }), last)
  assert.deepEqual([plain(inBrowser.rows), inBrowser.sums], [await stored(0), [0]])
})

test('a sum that starts from realtime.cursor and adds each message is exact', async () => {
  const deposit = (amount) => `insert into deposits values (${amount}); select realtime.send('{"amount": ${amount}}', 'deposit', 'total');`
  const read = `select coalesce(sum(amount), 0)::int as sum, realtime.cursor('total') from deposits;`
  const stopWriting = keepWriting(4, (connection, random) =>
    connection.query(`begin; ${deposit(1 + random(1000))} select pg_sleep(${random(20) / 1000}); ${random(5) ? 'commit' : 'rollback'}`))
  const readers = [
    read,
    `begin isolation level repeatable read; select 1; select pg_sleep(0.02); ${read} commit`,
    `begin read only; select realtime.cursor('total') as earlier; select pg_sleep(0.02); ${read} commit`,
    `begin; ${deposit(1)} select pg_sleep(0.02); ${read} ${deposit(2)} commit`,
    `select pg_sleep(0.02); with slow as materialized (select pg_sleep(0.02)) select (select coalesce(sum(amount), 0)::int from deposits) as sum, realtime.cursor('total') from slow`,
  ]
  const sums = []
  try {
    for (let round = 0; round < 30; round++) {
      const results = [await pool.query(readers[round % readers.length])].flat()
      const { sum, cursor } = results.map(({ rows }) => rows[0]).find((row) => row?.cursor)
      sums.push(addUp(clientOf(nodes[round % 2]).channel('total', { cursor }), sum))
    }
  } finally {
    await stopWriting()
  }
  await sql(`select realtime.send('{}', 'end', 'total')`)
  const [{ sum }] = await sql(read)
  assert.deepEqual(await Promise.all(sums), sums.map(() => sum))
})

async function addUp(channel, sum) {
  for await (const { event, payload } of channel) {
    if (event === 'end') return sum
    sum += payload.amount
  }
}
