/** @import { Socket } from './socket.js' */
/** @import { Row } from './rows.js' */
import { refusal } from './errors.js'
import { parseExactly } from './json.js'

const pageTimeout = 60_000

/** @typedef {{ topic: string, table: string, isPrivate: boolean }} Source */
/** @typedef {{ rows: readonly Row[], cursor: string, key?: readonly string[], schema?: string, table?: string }} Loaded */

/**
 * Loads every page of a topic's rows, with the cursor of the first. Only a single page is of one instant:
 * several agree with each other once the events after that cursor have been applied.
 *
 * @param {Socket} socket @param {Source} source @param {AbortSignal} signal
 * @returns {Promise<Loaded & { ofOneInstant: boolean }>}
 */
export async function loadRows({ baseUrl, credentials }, { topic, table, isPrivate }, signal) {
  const query = new URLSearchParams({ table, private: String(isPrivate) })
  const pages = []
  for (;;) {
    const response = await fetch(`${baseUrl}/rows/${encodeURIComponent(topic)}?${query}`, {
      headers: { authorization: `Bearer ${credentials.value}` },
      signal: AbortSignal.any([signal, AbortSignal.timeout(pageTimeout)]),
    })
    // A body that is no JSON comes from a proxy, and fails here as a temporary fault.
    const page = parseExactly(await response.text())
    if (!response.ok) throw refusal({ message: response.statusText, ...page, status: response.status })
    pages.push(page)
    if (!page.next) return { ...pages[0], rows: pages.flatMap(({ rows }) => rows), ofOneInstant: pages.length === 1 }
    query.set('after', page.next)
  }
}
