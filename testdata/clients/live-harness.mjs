// What the tests of pgcast's own client share.
import { randomUUID } from 'node:crypto'
import { connect } from '../../client/src/index.js'
import { defer, Inbox, publishableKey, sql, token } from './harness.mjs'
import { Network } from './network.mjs'

/** Signed-in users may use every topic, but for those in the table closed. */
export const openTopics = () => sql(`
  create table closed (topic text);
  grant select on closed to authenticated;
  create policy signed_in on realtime.messages to authenticated using (realtime.topic() not in (select topic from closed))`)

export const closeTopic = (topic) => sql('with closing as (insert into closed values ($1)) select realtime.revoke($1)', topic)

/** A signed-in client, with the `network` that it is on. */
export function clientOf(node, options = {}) {
  const network = new Network()
  const client = connect(node.url, { key: publishableKey, token: token(), WebSocket: network.options.transport, ...options })
  defer(() => client.close())
  return Object.assign(client, { network })
}

/** Makes a live table whose rows all belong to one topic, which has the table's name. */
export async function liveTable(columns = 'id int primary key, n int') {
  const name = `t${randomUUID().replaceAll('-', '')}`
  await sql(`create table ${name} (${columns}); select realtime.watch('${name}', '${name}', live => true)`)
  return name
}

/** Subscribes, and returns an inbox of the states. */
export function follow(live) {
  const states = new Inbox()
  states.stop = live.subscribe(states.push)
  states.reach = (wanted, matches = () => true) => states.next(({ status, rows }) => status === wanted && matches(rows))
  return states
}

/** Runs statements in one transaction, and returns its id. */
export const write = async (statements) => (await sql(`${statements}; select pg_current_xact_id()::text as xid`))[0].xid

/** A seeded source of integers below a bound. */
export const seeded = (seed) => (bound) => Math.floor(((seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32) * bound)
