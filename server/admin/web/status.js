// Polls the status for as long as somebody is signed in, so that the charts have a history whichever page is open.
import { get } from './api.js'
import { every, h } from './dom.js'
import { counted, duration, moment } from './format.js'
import { notice, refill } from './parts.js'

/**
 * @typedef {{id: string, host: string, version: string, started_at: string, last_seen: string} & Partial<Record<Measure, number | null>>} NodeStatus
 * @typedef {NodeStatus & {state: 'no answer' | 'stopped', until: number}} AbsentNode It is listed until that time.
 * @typedef {'sockets' | 'lag_seconds' | `latency_p${50 | 99}_seconds` | `${'broadcasts' | 'deliveries' | 'refusals' | 'drops'}_per_second`} Measure
 * @typedef {{nodes: NodeStatus[], silent_nodes: NodeStatus[], stored_per_second: number,
 *   lag: number | null, paused: boolean, retention: number, stored_bytes: number,
 *   partitions: number, partitions_ahead: boolean, retention_overdue: boolean, oldest_message_at: string | null, expired_until: string | null,
 *   webhook_pending: number, webhook_overdue: number, webhook_enqueue_lag: number, webhook_dead_letters: number, webhook_expired: number,
 *   webhooks_disabled: number, webhooks_held: boolean, notify_queue_usage: number}} Status
 * @typedef {Status & {at: number, absent: AbsentNode[]}} Sample Its nodes are those that are up.
 */

const keptMs = 5 * 60_000
/** A status that takes longer counts as no answer, although its request goes on. */
const patienceMs = 3000
const updates = new EventTarget()

/** @type {{samples: Sample[], error: Error | null}} */
export const status = { samples: [], error: null }

/** The database forgets a node that has gone, so each sample carries over those of the one before. @param {Status} now @param {Sample} [before] @returns {Sample} */
function sampleOf(now, before) {
  const at = Date.now()
  /** @type {Map<string, AbsentNode>} */
  const absent = new Map(before?.absent.filter(({ until }) => until > at).map((node) => [node.id, node]))
  for (const node of before?.nodes ?? []) absent.set(node.id, { ...node, state: 'stopped', until: at + keptMs })
  for (const node of now.nodes) absent.delete(node.id)
  for (const node of now.silent_nodes) absent.set(node.id, { ...node, state: 'no answer', until: absent.get(node.id)?.until ?? at + keptMs })
  return { ...now, at, nodes: now.nodes.filter(({ id }) => !absent.has(id)), absent: [...absent.values()] }
}

/** @param {AbortSignal} signal */
export function followStatus(signal) {
  /** @param {Partial<typeof status>} latest */
  function update(latest) {
    if (signal.aborted) return
    Object.assign(status, latest)
    updates.dispatchEvent(new Event('update'))
  }
  update({ samples: [], error: null })
  every(1000, signal, async () => {
    const late = setTimeout(() => update({ error: status.error ?? new Error('No answer from the node') }), patienceMs)
    try {
      const sample = sampleOf(await get('status'), status.samples.at(-1))
      update({ samples: [...status.samples.filter(({ at }) => at > sample.at - keptMs), sample], error: null })
    } catch (error) {
      update({ error: /** @type {Error} */ (error) })
    }
    clearTimeout(late)
  })
}

/** Calls show now and at each update. @param {AbortSignal} signal @param {() => void} show */
export function onStatus(signal, show) {
  updates.addEventListener('update', show, { signal })
  show()
}

const pauseConcern = ['All sending is paused.', 'What is sent meanwhile is discarded. To go on, run: select realtime.unpause();']
const holdConcern = ['Webhooks are held, because this database looks like a copy.',
  'Remove those that it must not call, then run: select realtime.release_webhook_hold();']

/** What needs attention, and what to do about it. @param {Sample} now @returns {string[][]} */
export function concerns(now) {
  return [
    ...now.absent.map(({ state, host, last_seen }) => state === 'no answer' &&
      [`A node on ${host} has not reported since ${moment(last_seen)}.`, 'It has crashed, hangs, or cannot reach the database. Look at its log.']),
    now.paused && pauseConcern,
    (now.lag ?? 0) > 5 && [`A node is ${duration(now.lag ?? 0)} behind the database.`, 'Look at its log, and at the load on the database.'],
    !now.partitions_ahead && ['No day to come has a partition.', 'Messages are still delivered. Run pgcast doctor for the cause.'],
    now.retention_overdue && ['Old messages are not being removed.', 'Run pgcast doctor for the cause.'],
    now.notify_queue_usage > 0.1 && ['The NOTIFY queue is filling.', 'Some listener is idle in a transaction. Run pgcast doctor.'],
    !now.webhooks_held && now.webhook_overdue > 60 && [`Webhooks are ${duration(now.webhook_overdue)} behind.`, 'Look for a slow endpoint under Webhooks.'],
    now.webhook_enqueue_lag > 60 && [`Messages have waited ${duration(now.webhook_enqueue_lag)} to be queued for webhooks.`, 'Some node must run with webhooks on.'],
    now.webhooks_held && holdConcern,
    now.webhooks_disabled > 0 && [`An answer of 410 has stopped ${counted(now.webhooks_disabled, 'webhook')}.`, 'Resume or delete under Webhooks.'],
  ].filter((concern) => concern !== false)
}

/** Keeps an element filled with the concerns that pass a filter. @param {AbortSignal} signal @param {(concern: string[]) => boolean} [matters] */
export function warnings(signal, matters = () => true) {
  const element = h('div', { class: 'stack' })
  onStatus(signal, () => {
    const now = status.samples.at(-1)
    refill(element, ...(now ? concerns(now) : []).filter(matters).map(([what, fix]) => notice('warn', what, fix)))
  })
  return element
}

/** @param {AbortSignal} signal */
export const pauseWarning = (signal) => warnings(signal, (concern) => concern === pauseConcern)

/** @param {AbortSignal} signal */
export const holdWarning = (signal) => warnings(signal, (concern) => concern === holdConcern)
