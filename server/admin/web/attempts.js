// Webhook attempts, as a message and a webhook both show them.
import { h } from './dom.js'
import { duration } from './format.js'
import { badge, code, time } from './parts.js'

/** @import { Tone } from './parts.js' */
/** @import { Column } from './tables.js' */
/**
 * @typedef {{attempted_at: string, webhook_id: number, message_id: string, topic: string, event: string, attempt: number,
 *   outcome: string, status: number | null, duration_ms: number, error: string | null, response: string | null}} Attempt
 */

/** @type {Record<string, Tone>} */
const tones = { delivered: 'good', retry: 'warn', dead: 'bad', gone: 'bad' }

/** @param {{status: number | null, error: string | null, response?: string | null}} attempt */
export function answer({ status, error, response }) {
  const text = [status, error, response].filter(Boolean).join(' ')
  return h('span', { title: text }, code(text))
}

/** @param {Column<Attempt>[]} middle @returns {Column<Attempt>[]} */
export const attemptColumns = (...middle) => [
  ['Time', (a) => time(a.attempted_at)],
  ...middle,
  ['Try', (a) => a.attempt, 'number'],
  ['Outcome', (a) => badge(a.outcome, tones[a.outcome])],
  ['Took', (a) => duration(a.duration_ms / 1000), 'number'],
  ['Answer', answer, 'wide'],
]
