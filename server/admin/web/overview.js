import { get, queryOf } from './api.js'
import { chart } from './chart.js'
import { every, h } from './dom.js'
import { bytes, count, counted, duration } from './format.js'
import { badge, card, code, empty, facts, failure, heading, refill, row, snippet, time } from './parts.js'
import { onStatus, status, warnings } from './status.js'
import { table } from './tables.js'

/** @import { Measure, NodeStatus, Sample } from './status.js' */
/** @import { Column } from './tables.js' */
/** @typedef {{topic: string, private: boolean, messages: number, per_second: number, bytes: number, payload_bytes: number | null, estimated: boolean}} Topic */

/** @param {Measure} measure */
const total = (measure) => (/** @type {Sample} */ sample) => sample.nodes.reduce((sum, node) => sum + (node[measure] ?? 0), 0)

/** @param {Measure} measure */
const worst = (measure) => (/** @type {Sample} */ sample) => {
  const values = sample.nodes.flatMap((node) => node[measure] ?? [])
  return values.length ? Math.max(...values) : null
}

/** Stored messages are counted in the database, and the others by the node that accepted them. @param {Sample} sample */
const sent = (sample) => sample.stored_per_second + total('broadcasts_per_second')(sample)

/** @typedef {NodeStatus & {state?: 'no answer' | 'stopped'}} ListedNode */

/** A node that is not up has no figures. @param {string} title @param {Measure} measure @returns {Column<ListedNode>} */
const figure = (title, measure, format = count) => [title, (node) => (node.state ? '–' : format(node[measure] ?? 0)), 'number']

/** @type {Column<ListedNode>[]} */
const nodeColumns = [
  // The id, which the logs give too, tells apart the nodes of one host.
  ['Host', (node) => row(code(node.host), h('code', { class: 'muted', title: node.id }, node.id.slice(0, 8)), h('span', { class: 'muted' }, node.version)), 'wide'],
  ['State', ({ state, started_at, last_seen }) => state
    ? row(badge(state, state === 'stopped' ? 'plain' : 'bad'), 'since', time(last_seen))
    : row(badge('up', 'good'), duration((Date.parse(last_seen) - Date.parse(started_at)) / 1000))],
  figure('Sockets', 'sockets'),
  figure('Broadcasts/s', 'broadcasts_per_second'),
  figure('Deliveries/s', 'deliveries_per_second'),
  figure('Refusals/s', 'refusals_per_second'),
  figure('Drops/s', 'drops_per_second'),
  figure('Lag', 'lag_seconds', duration),
]

/** @param {Topic[]} topics */
function busiest(topics) {
  if (!topics.length) {
    return empty('No stored messages in the last five minutes', 'Send one from psql or a trigger, and it shows up here.',
      snippet(`select realtime.send('{"text": "Hi"}', 'greeting', 'hello');`),
      h('a', { href: '#/inspector?topic=hello' }, 'Watch it arrive in the inspector'))
  }
  const about = topics[0].estimated ? '≈ ' : ''
  return table([
    ['Topic', (t) => row(h('a', { href: `#/messages?${queryOf({ topic: t.topic })}` }, code(t.topic)), !t.private && badge('public')), 'wide'],
    ['Share', (t) => h('progress', { value: t.messages, max: topics[0].messages, 'aria-hidden': 'true' })],
    ['In 5 min', (t) => about + count(t.messages), 'number'],
    ['Now, per s', (t) => count(t.per_second), 'number'],
    ['Last payload', (t) => (t.payload_bytes === null ? '–' : bytes(t.payload_bytes)), 'number'],
  ], topics)
}

/** realtime.status stops counting at 100,000. @param {Sample} now */
const deadLetters = (now) => count(now.webhook_dead_letters) + (now.webhook_dead_letters < 100_000 ? '' : '+')

/** @param {Sample} now */
const backlog = (now) => facts([
  ['On disk', `${bytes(now.stored_bytes)} in ${counted(now.partitions, 'partition')}`],
  ['Retention', h('a', { href: '#/database' }, duration(now.retention))],
  ['Oldest message', now.oldest_message_at ? time(now.oldest_message_at) : 'none'],
  ['Expired up to', now.expired_until ? time(now.expired_until) : 'nothing yet'],
  ['Webhooks pending', count(now.webhook_pending)],
  ['Dead letters', now.webhook_dead_letters ? h('a', { href: '#/webhooks' }, badge(deadLetters(now), 'bad')) : 0],
  ['Deliveries expired', count(now.webhook_expired)],
])

/** @type {import('./main.js').View} */
export function overview(_, signal) {
  const charts = [
    chart('Sockets', [{ name: 'open', value: total('sockets') }, { name: 'refusals/s', value: total('refusals_per_second') }], count, 3),
    chart('Messages per second', [{ name: 'sent', value: sent }, { name: 'delivered', value: total('deliveries_per_second') }], count, 3),
    chart('Latency, slowest node', [
      { name: 'p50', value: worst('latency_p50_seconds') }, { name: 'p99', value: worst('latency_p99_seconds') }], duration, 0.005),
    chart('Lag', [{ name: 'behind Postgres', value: worst('lag_seconds') }], duration, 0.09),
  ]
  const [topics, nodes, stored] = [h('div'), h('div'), h('div', { class: 'padded' })]

  onStatus(signal, () => {
    const now = status.samples.at(-1)
    if (!now) return
    for (const { show } of charts) show(status.samples, !status.error)
    const listed = [...now.nodes, ...now.absent]
    refill(nodes, status.error ? h('p', { class: 'muted padded' }, 'Unknown until a node answers.')
      : listed.length ? table(nodeColumns, listed) : empty('No heartbeat', 'No node has reported in the last 10 seconds. Run pgcast doctor.'))
    refill(stored, backlog(now))
  })
  every(3000, signal, async () => refill(topics, await get('topics').then(({ items }) => busiest(items), failure)))

  return [
    heading('Overview', 'Live, over all nodes.'),
    warnings(signal),
    h('div', { class: 'charts' }, ...charts.map(({ element }) => element)),
    h('div', { class: 'split' }, card('Busiest topics', 'by stored messages', topics), card('Database', '', stored)),
    card('Nodes', '', nodes),
  ]
}
