import { get, queryOf } from './api.js'
import { chart } from './chart.js'
import { every, fill, h } from './dom.js'
import { bytes, count, counted, duration } from './format.js'
import { badge, card, code, empty, facts, failure, heading, refill, row, snippet, table, time } from './parts.js'
import { concerns, onStatus, status } from './status.js'

/** @import { Measure, NodeStatus, Sample } from './status.js' */
/** @import { Column } from './parts.js' */
/** @typedef {{topic: string, private: boolean, messages: number, per_second: number, bytes: number}} Topic */

/** @param {Measure} measure */
const total = (measure) => (/** @type {Sample} */ sample) => sample.nodes.reduce((sum, node) => sum + (node[measure] ?? 0), 0)

/** @param {Measure} measure */
const worst = (measure) => (/** @type {Sample} */ sample) => {
  const values = sample.nodes.flatMap((node) => node[measure] ?? [])
  return values.length ? Math.max(...values) : null
}

/** @type {Column<NodeStatus>[]} */
const nodeColumns = [
  ['Host', (node) => row(code(node.host), h('span', { class: 'muted' }, node.version)), 'wide'],
  ['Up', (node) => duration((Date.parse(node.last_seen) - Date.parse(node.started_at)) / 1000), 'number'],
  ['Sockets', (node) => count(node.sockets ?? 0), 'number'],
  ['Messages/s', (node) => count(node.messages_per_second ?? 0), 'number'],
  ['Deliveries/s', (node) => count(node.deliveries_per_second ?? 0), 'number'],
  ['Refusals/s', (node) => count(node.refusals_per_second ?? 0), 'number'],
  ['Drops/s', (node) => count(node.drops_per_second ?? 0), 'number'],
  ['Lag', (node) => duration(node.lag_seconds ?? 0), 'number'],
]

/** @param {Topic[]} topics */
function busiest(topics) {
  if (!topics.length) {
    return empty('No messages in the last five minutes', 'Send one from psql or a trigger, and it shows up here.',
      snippet(`select realtime.send('{"text": "Hi"}', 'greeting', 'hello');`),
      h('a', { href: '#/inspector?topic=hello' }, 'Watch it arrive in the inspector'))
  }
  return table([
    ['Topic', (t) => row(h('a', { href: `#/messages?${queryOf({ topic: t.topic })}` }, code(t.topic)), !t.private && badge('public')), 'wide'],
    ['Share', (t) => h('progress', { value: t.messages, max: topics[0].messages, 'aria-hidden': 'true' })],
    ['Messages', (t) => count(t.messages), 'number'],
    ['Per second', (t) => count(t.per_second), 'number'],
    ['Size', (t) => bytes(t.bytes), 'number'],
  ], topics)
}

/** realtime.status stops counting at 100,000. @param {Sample} now */
const deadLetters = (now) => count(now.webhook_dead_letters) + (now.webhook_dead_letters < 100_000 ? '' : '+')

/** @param {Sample} now */
const backlog = (now) => facts([
  ['Stored', `${bytes(now.stored_bytes)} in ${counted(now.partitions, 'partition')}`],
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
    chart('Sockets', [{ name: 'open', value: (sample) => sample.sockets }], count, 3),
    chart('Messages per second', [
      { name: 'delivered', value: total('deliveries_per_second') }, { name: 'refused', value: total('refusals_per_second') }], count, 3),
    chart('Latency, slowest node', [
      { name: 'p50', value: worst('latency_p50_seconds') }, { name: 'p99', value: worst('latency_p99_seconds') }], duration, 0.005),
    chart('Lag', [{ name: 'behind Postgres', value: (sample) => sample.lag }], duration, 0.09),
  ]
  const [notices, topics, nodes, stored] = [h('div', { class: 'stack' }), h('div'), h('div'), h('div', { class: 'padded' })]

  onStatus(signal, () => {
    const now = status.samples.at(-1)
    const warnings = now ? concerns(now).map(([what, fix]) => h('div', { class: 'notice warn' }, h('strong', {}, what), fix)) : []
    const latest = h('div', {}, status.error && failure(status.error), ...warnings)
    if (latest.textContent !== notices.textContent) fill(notices, ...latest.childNodes)
    if (!now) return
    for (const { show } of charts) show(status.samples)
    fill(nodes, now.nodes.length ? table(nodeColumns, now.nodes) : empty('No heartbeat', 'No node has reported in the last 10 seconds. Run pgcast doctor.'))
    refill(stored, backlog(now))
  })
  every(3000, signal, async () => refill(topics, await get('topics').then(({ items }) => busiest(items), failure)))

  return [
    heading('Overview', 'Live, over all nodes.'),
    notices,
    h('div', { class: 'charts' }, ...charts.map(({ element }) => element)),
    h('div', { class: 'split' }, card('Busiest topics', 'stored messages, up to 5 minutes', topics), card('Database', '', stored)),
    card('Nodes', '', nodes),
  ]
}
