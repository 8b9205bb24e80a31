/** @import { Live, LiveOptions, LiveState } from '../types/index.js' */
/** @import { Socket } from './socket.js' */
import { guarded } from './callbacks.js'
import { PgcastError } from './errors.js'
import { applyEdits } from './rows.js'
import { defaultKey, Table } from './table.js'

const syncInterval = 250

/** Shares one table among everything that subscribes to the same rows. */
export class LiveTables {
  /** @type {Map<string, Table>} Only those with subscribers, so that a server which renders keeps nothing between requests. */
  #tables = new Map()
  #socket

  constructor(/** @type {Socket} */ socket) {
    this.#socket = socket
  }

  retryRefused() {
    for (const table of this.#tables.values()) {
      if (table.state.status === 'error' && table.state.error?.code !== 'Closed') table.start()
    }
  }

  /**
   * @param {string} topic @param {string} name @param {LiveOptions<any>} [options]
   * @returns {Live<any>}
   */
  handle(topic, name, { private: isPrivate = true, initial } = {}) {
    if (!topic || !name) throw new TypeError('live() needs a topic and a table')
    const key = initial?.key ?? defaultKey
    if (initial && !(initial.cursor && initial.rows?.every((row) => key.every((column) => row[column] != null)))) {
      throw new TypeError(`initial needs a cursor, and rows that have the key ${key}`)
    }
    const tables = this.#tables
    const id = JSON.stringify([topic, name, isPrivate])
    /** @type {LiveState<any>} */
    const initialState = { rows: applyEdits([], initial?.rows.map((row) => ({ row })) ?? [], key), status: 'loading', error: null }

    /** @param {(state: LiveState<any>, table: Table) => void} listener */
    const subscribe = (listener) => {
      const table = tables.get(id) ?? new Table(this.#socket, { topic, table: name, isPrivate }, initialState)
      if (!tables.has(id)) table.start(initial)
      tables.set(id, table)
      const call = (/** @type {LiveState<any>} */ state) => listener(state, table)
      table.listeners.add(call)
      guarded(() => call(table.state))
      return () => {
        table.listeners.delete(call)
        // React unsubscribes and subscribes again in one go, which must not cost a second load.
        queueMicrotask(() => {
          if (table.listeners.size || tables.get(id) !== table) return
          tables.delete(id)
          table.stop()
        })
      }
    }

    return {
      initialState,
      get state() {
        return tables.get(id)?.state ?? initialState
      },
      subscribe: (listener) => subscribe((state) => listener(state)),
      waitFor: (xid, { timeout = 30_000 } = {}) => waitFor(subscribe, String(xid), timeout),
    }
  }
}

/**
 * @param {(listener: (state: LiveState<any>, table: Table) => void) => () => void} subscribe
 * @param {string} xid @param {number} timeout
 */
async function waitFor(subscribe, xid, timeout) {
  if (!/^\d+$/.test(xid)) throw new TypeError(`waitFor() needs a transaction id, not ${xid}`)
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let deadline, sync
  let unsubscribe = () => {}
  try {
    await new Promise((resolve, reject) => {
      deadline = setTimeout(reject, timeout, new PgcastError('Timeout', `Transaction ${xid} did not arrive in time`, true))
      unsubscribe = subscribe(({ status, error }, table) => {
        if (status === 'error') reject(error)
        if (table.hasApplied(xid)) resolve(null)
        sync ??= setInterval(async () => (await table.isPast(xid)) && resolve(null), syncInterval)
      })
    })
  } finally {
    clearTimeout(deadline)
    clearInterval(sync)
    unsubscribe()
  }
}
