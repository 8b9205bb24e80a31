/** @import { LiveState } from '../types/index.js' */
/** @import { PgcastError } from './errors.js' */
/** @import { Loaded, Source } from './load.js' */
/** @import { Edit, Row } from './rows.js' */
/** @import { Socket } from './socket.js' */
import { guarded } from './callbacks.js'
import { backoff } from './errors.js'
import { loadRows } from './load.js'
import { applyEdits } from './rows.js'
import { Subscription } from './subscription.js'

const rememberedTransactions = 1000
export const defaultKey = ['id']

/**
 * The rows of one table and topic. It loads them, resumes from their cursor, and collects the changes that
 * follow. These are applied only at `pgcast:commit`, where no transaction is partly delivered.
 */
export class Table {
  /** @type {Set<(state: LiveState<Row>) => void>} */
  listeners = new Set()
  #socket
  #source
  /** @type {Subscription | undefined} */
  #subscription
  /** @type {Omit<Loaded, 'rows' | 'cursor'>} */
  #layout = {}
  /** @type {readonly Row[]} What the edits apply to. It is empty while the key differs from that of the rows on show. */
  #base = []
  /** @type {Edit[]} */
  #edits = []
  /** @type {Set<string>} The transactions of the edits. */
  #uncommitted = new Set()
  /** @type {Set<string>} */
  #applied = new Set()
  #failures = 0
  /** Counts the loads that were given up, whose results must be ignored. */
  #abandoned = 0
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #reloadTimer

  /** @param {Socket} socket @param {Source} source @param {LiveState<Row>} state */
  constructor(socket, source, state) {
    this.#socket = socket
    this.#source = source
    this.state = state
  }

  /** @param {Loaded} [initial] Its rows must be those of the state. */
  start(initial) {
    this.#subscription = new Subscription(this.#socket, this.#source.topic, this.#source.isPrivate, {
      config: () => ({ commits: true }),
      onJoin: (gap) => gap && this.#reload(),
      onEvent: (event, payload) => (event === 'broadcast' ? this.#collect(payload) : event === 'pgcast:commit' && this.#commit()),
      // The resume or the load that follows makes up for missed messages, so they are no error.
      onInterrupt: (error) => this.#fallBehind(error.code === 'MessagesMissed' ? null : error),
      onEnd: (error) => this.#fail(error),
    })
    this.#layout = { key: initial?.key ?? defaultKey }
    this.#base = this.state.rows
    this.#load(initial)
    if (this.state.status === 'error') this.#show({ status: 'loading', error: null })
  }

  stop() {
    this.#abandonLoad()
    this.#subscription?.close()
  }

  hasApplied(/** @type {string} */ xid) {
    return this.#applied.has(xid)
  }

  /** Asks the server whether the rows are past a transaction, which may have sent no event to this topic. */
  async isPast(/** @type {string} */ xid) {
    const reply = await this.#subscription?.push('pgcast:sync', { xid }).catch(() => {})
    return Boolean(reply?.ended) && this.state.status === 'live'
  }

  async #load(/** @type {Loaded | undefined} */ initial) {
    const abandoned = this.#abandoned
    const isWanted = () => this.#abandoned === abandoned
    try {
      const { rows, cursor, ofOneInstant, ...layout } = await loadRows(this.#socket, this.#source, isWanted, initial)
      if (!isWanted()) return
      if (String(layout.key) !== String(this.#layout.key)) this.#base = []
      this.#layout = layout
      this.#subscription?.start(cursor)
      this.#edits = this.#base.map((row) => ({ row, removed: true }))
      for (const row of rows) this.#edits.push({ row })
      if (ofOneInstant) this.#show({ rows: this.#apply() })
    } catch (cause) {
      if (!isWanted()) return
      const error = /** @type {PgcastError} */ (cause)
      if (error.temporary) this.#reload(error, initial)
      else this.#fail(error)
    }
  }

  /**
   * The rows stay on show until the new ones replace them.
   *
   * @param {PgcastError | null} error @param {Loaded} [initial]
   */
  #reload(error = null, initial) {
    this.#abandonLoad()
    this.#subscription?.pause()
    this.#reloadTimer = setTimeout(() => this.#load(initial), backoff(this.#failures++))
    this.#fallBehind(error)
  }

  #abandonLoad() {
    clearTimeout(this.#reloadTimer)
    this.#abandoned++
    this.#edits = []
    this.#uncommitted.clear()
  }

  /** @param {{ event: string, payload: any, meta?: Record<string, string> }} message */
  #collect({ event, payload, meta }) {
    const { schema, table, key = defaultKey } = this.#layout
    const fromDatabase = meta?.cursor && !('sender' in meta)
    if (!fromDatabase || !/^(INSERT|UPDATE|DELETE)$/.test(event)) return
    if (payload?.table && (payload.table !== table || payload.schema !== schema)) return

    // A change that was too large to send whole must be read from the table.
    const { record, old_record, error } = payload ?? {}
    if (error || [record, old_record].some((row) => row && key.some((column) => !(column in row)))) return this.#reload()
    if (!payload?.table) return
    if (old_record) this.#edits.push({ row: old_record, removed: true })
    if (record) this.#edits.push({ row: record })
    this.#uncommitted.add(meta.xid)
  }

  #apply() {
    return (this.#base = applyEdits(this.#base, this.#edits.splice(0), this.#layout.key ?? defaultKey))
  }

  #commit() {
    for (const xid of this.#uncommitted) this.#applied.add(xid)
    for (const oldest of this.#applied) {
      if (this.#applied.size <= rememberedTransactions) break
      this.#applied.delete(oldest)
    }
    this.#uncommitted.clear()
    this.#failures = 0
    this.#show({ rows: this.#apply(), status: 'live', error: null })
  }

  #fallBehind(/** @type {PgcastError | null} */ error) {
    this.#show({ status: this.state.status === 'loading' ? 'loading' : 'reconnecting', error })
  }

  #fail(/** @type {PgcastError} */ error) {
    this.stop()
    this.#base = []
    this.#show({ rows: [], status: 'error', error })
  }

  #show(/** @type {Partial<LiveState<Row>>} */ change) {
    const before = this.state
    const state = { ...before, ...change }
    if (state.rows === before.rows && state.status === before.status && state.error?.message === before.error?.message) return
    this.state = state
    for (const listener of [...this.listeners]) {
      if (this.listeners.has(listener)) guarded(() => listener(this.state))
    }
  }
}
