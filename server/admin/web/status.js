// Follows realtime.status for as long as somebody is signed in, so that the charts have a past.
import { get } from './api.js'
import { every } from './dom.js'
import { counted, duration } from './format.js'

/**
 * @typedef {{host: string, version: string, bus: string, started_at: string, last_seen: string} & Record<Measure, number | null>} NodeStatus
 * @typedef {'sockets' | 'lag_seconds' | `latency_p${50 | 99}_seconds` | `${'messages' | 'deliveries' | 'refusals' | 'drops'}_per_second`} Measure
 * @typedef {{nodes: NodeStatus[], sockets: number, lag: number | null, paused: boolean, retention: number, stored_bytes: number,
 *   partitions: number, partitions_ahead: boolean, retention_overdue: boolean, oldest_message_at: string | null, expired_until: string | null,
 *   webhook_pending: number, webhook_overdue: number, webhook_enqueue_lag: number, webhook_dead_letters: number, webhook_expired: number,
 *   webhooks_disabled: number, notify_queue_usage: number}} Status
 * @typedef {Status & {at: number}} Sample
 */

const keptMs = 5 * 60_000
const updates = new EventTarget()

/** @type {{samples: Sample[], error: Error | null}} */
export const status = { samples: [], error: null }

/** @param {AbortSignal} signal */
export function followStatus(signal) {
  Object.assign(status, { samples: [], error: null })
  every(1000, signal, async () => {
    try {
      const sample = { ...(await get('status')), at: Date.now() }
      status.samples = [...status.samples.filter(({ at }) => at > sample.at - keptMs), sample]
      status.error = null
    } catch (error) {
      status.error = /** @type {Error} */ (error)
    }
    updates.dispatchEvent(new Event('update'))
  })
}

/** Calls show now and at each update. @param {AbortSignal} signal @param {() => void} show */
export function onStatus(signal, show) {
  updates.addEventListener('update', show, { signal })
  show()
}

/** What needs attention, and what to do about it. @param {Status} now @returns {string[][]} */
export function concerns(now) {
  return [
    now.paused && ['All sending is paused.', 'To go on, run: select realtime.unpause();'],
    (now.lag ?? 0) > 5 && [`A node is ${duration(now.lag ?? 0)} behind the database.`, 'Look at its log, and at the load on the database.'],
    !now.partitions_ahead && ['No day to come has a partition.', 'Messages are still delivered. Run pgcast doctor for the cause.'],
    now.retention_overdue && ['Old messages are not being removed.', 'Run pgcast doctor for the cause.'],
    now.notify_queue_usage > 0.1 && ['The NOTIFY queue is filling.', 'Some listener is idle in a transaction. Run pgcast doctor.'],
    now.webhook_overdue > 60 && [`Webhooks are ${duration(now.webhook_overdue)} behind.`, 'Look for a slow endpoint under Webhooks.'],
    now.webhook_enqueue_lag > 60 && [`Messages have waited ${duration(now.webhook_enqueue_lag)} to be queued for webhooks.`, 'Some node must run with webhooks on.'],
    now.webhooks_disabled > 0 && [`An answer of 410 has stopped ${counted(now.webhooks_disabled, 'webhook')}.`, 'Resume or delete under Webhooks.'],
  ].filter((concern) => concern !== false)
}
