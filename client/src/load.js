/** @import { Socket } from './socket.js' */
/** @import { Row } from './rows.js' */
import { PgcastError, refusal } from './errors.js'
import { parseExactly } from './json.js'
import { byKey } from './rows.js'

const pageTimeout = 60_000

/** @typedef {{ topic: string, table: string, isPrivate: boolean }} Source */
/** @typedef {{ rows: readonly Row[], cursor: string, key?: readonly string[], schema?: string, table?: string }} Loaded */

/**
 * Gets a page of a topic's rows or history. Parameters without a value are left out.
 *
 * @param {Socket} socket @param {'rows' | 'history'} kind @param {string} topic @param {Record<string, any>} parameters
 */
export async function getPage({ baseUrl, credentials }, kind, topic, parameters) {
  if (!credentials.value) await credentials.renew()
  const token = credentials.value
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null))
  let response, page
  try {
    response = await fetch(`${baseUrl}/${kind}/${encodeURIComponent(topic)}?${query}`, {
      headers: { authorization: `Bearer ${token}` },
      signal: AbortSignal.timeout(pageTimeout),
    })
    page = parseExactly(await response.text()) // A proxy's error page fails here, as a temporary fault.
  } catch (cause) {
    throw refusal({ message: `The request failed: ${cause}` })
  }
  if (response.ok) return page
  if (response.status === 404 && !page.code) throw new PgcastError('WrongURL', `No pgcast server answers at ${baseUrl}`)
  const error = refusal({ code: page.code, message: page.error ?? page.message, status: response.status })
  error.temporary ||= token !== credentials.value
  credentials.renewIfExpired(error)
  throw error
}

/**
 * Loads every page of a topic's rows, with the cursor of the first. Only a single page is of one instant:
 * several agree with each other once the events after that cursor have been applied.
 *
 * With initial rows, it asks for one row only. That shows whether a live watch sends to the topic, and gives the table's name and key.
 * If that row is not among them, they may write their keys otherwise than events do, as a driver does for a
 * timestamp. An update would then add a second row, so the load goes on and replaces them.
 *
 * @param {Socket} socket @param {Source} source @param {() => boolean} isWanted @param {Loaded} [initial]
 * @returns {Promise<Omit<Loaded, 'rows'> & { rows: Iterable<Row>, ofOneInstant: boolean }>}
 */
export async function loadRows(socket, { topic, table, isPrivate }, isWanted, initial) {
  const pages = []
  let after
  do {
    const page = await getPage(socket, 'rows', topic, { table, private: isPrivate, columnar: true, after, limit: initial && 1 })
    const [first] = rowsOf([page])
    if (first && initial?.rows.some((row) => !byKey(page.key)(row, first))) {
      return { ...page, rows: initial.rows, cursor: initial.cursor, ofOneInstant: false }
    }
    initial = undefined
    pages.push(page)
    after = page.next
  } while (after && isWanted())
  return { ...pages[0], rows: rowsOf(pages), ofOneInstant: pages.length === 1 }
}

/**
 * Rows are made only when they are asked for, so that the join can be on its way meanwhile.
 *
 * @param {{ columns: Record<string, any[]> }[]} pages
 */
function* rowsOf(pages) {
  for (const { columns } of pages) {
    const names = Object.keys(columns)
    const lists = Object.values(columns)
    for (let i = 0; i < lists[0].length; i++) {
      /** @type {Row} A copy has every name as its own property, even `__proto__`. */
      const row = { ...columns }
      for (let c = 0; c < names.length; c++) row[names[c]] = lists[c][i]
      yield row
    }
  }
}
