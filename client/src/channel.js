/** @import * as Api from '../types/index.js' */
/** @import { Socket } from './socket.js' */
import { guarded, Progress } from './callbacks.js'
import { closed, PgcastError } from './errors.js'
import { messageOf, Stream } from './stream.js'
import { Subscription } from './subscription.js'

const sendTimeout = 10_000

/**
 * Listeners, sending and presence share one subscription. A `for await` loop has another, so that a slow
 * loop holds up nothing else. The cursor follows the loop if there has been one, and otherwise the listeners.
 *
 * @implements {Api.Channel}
 */
export class Channel {
  #socket
  #topic
  #options
  #isPrivate
  /** @type {string | null} */
  #cursor
  #progress
  /** @type {Subscription | undefined} */
  #subscription
  /** @type {Stream | undefined} */
  #stream
  #hasLooped = false
  /** @type {Set<{ event: string, listener: (message: Api.Message) => unknown }>} */
  #listeners = new Set()
  /** @type {Set<(members: Api.Members<any>) => void>} */
  #presenceListeners = new Set()
  /** @type {Map<string, { phx_ref: string }[]> | undefined} Unknown until the server has sent them. */
  #members
  #wantsPresence = false
  /** @type {object | undefined} */
  #tracked
  /** @type {Set<(error?: PgcastError) => void>} */
  #awaitingJoin = new Set()
  /** @type {PgcastError | undefined} */
  #ended
  #status = ''

  /** @param {Socket} socket @param {string} topic @param {Api.ChannelOptions} [options] */
  constructor(socket, topic, options = {}) {
    if (!topic) throw new TypeError('channel() needs a topic')
    this.#socket = socket
    this.#topic = topic
    this.#options = options
    this.#isPrivate = options.private ?? true
    this.#cursor = options.cursor || null
    this.#progress = new Progress(options.onCursor)
  }

  /** @type {Api.Channel['on']} */
  on(event, listener) {
    const entry = { event, listener }
    // What followed a given cursor had nobody to go to until now.
    if (this.#options.cursor && !this.#listeners.size) this.#rejoin(this.#cursor)
    this.#listeners.add(entry)
    this.#join()
    return () => void this.#listeners.delete(entry)
  }

  /** @type {Api.Channel['onPresence']} */
  onPresence(listener) {
    this.#presenceListeners.add(listener)
    if (!this.#wantsPresence) {
      // Presence is asked for in the join, so one that is under way must be made again.
      this.#wantsPresence = true
      this.#rejoin()
    }
    this.#join()
    this.#showMembers([listener])
    return () => void this.#presenceListeners.delete(listener)
  }

  ready() {
    return this.#joined()
  }

  /** @type {Api.Channel['send']} */
  async send(event, payload, { persist } = {}) {
    await this.#joined(sendTimeout)
    await this.#subscription?.push('broadcast', { type: 'broadcast', event, payload: payload ?? {}, persist: persist || undefined })
  }

  async track(/** @type {object} */ state) {
    await this.#joined()
    this.#tracked = state
    await this.#subscription?.push('presence', { event: 'track', payload: state })
  }

  async untrack() {
    await this.#joined()
    this.#tracked = undefined
    await this.#subscription?.push('presence', { event: 'untrack' })
  }

  close() {
    this.#end(closed())
  }

  async *[Symbol.asyncIterator]() {
    if (this.#ended) throw this.#ended
    if (this.#stream) throw new TypeError('A channel can be read by one loop at a time')
    const { onCursor, onGap, replay } = this.#options
    const stream = (this.#stream = new Stream(this.#socket, this.#topic, this.#isPrivate, this.#cursor, replay, this.#setStatus))
    this.#hasLooped = true
    try {
      for (let entry; (entry = await stream.next()); ) {
        if (entry.gap && !onGap) throw new PgcastError('Gap', 'Some messages can no longer be delivered; pass onGap to go on without them')
        if (entry.gap) await onGap?.()
        if (entry.message) yield entry.message
        if (!entry.cursor || entry.cursor === this.#cursor) continue
        this.#cursor = entry.cursor
        await onCursor?.(entry.cursor)
      }
    } finally {
      stream.subscription.close()
      this.#stream = undefined
    }
  }

  #join() {
    if (this.#subscription || this.#ended) return
    const { self, presenceKey, replay } = this.#options
    this.#subscription = new Subscription(this.#socket, this.#topic, this.#isPrivate, {
      config: () => ({ broadcast: { self, ack: true }, presence: { enabled: this.#wantsPresence, key: presenceKey }, replay }),
      onJoin: (gap) => this.#onJoin(gap),
      onEvent: (event, payload) => this.#onEvent(event, payload),
      onInterrupt: (error) => this.#setStatus('reconnecting', error),
      onEnd: (error) => this.#end(error),
    })
    this.#subscription.start(this.#cursor)
  }

  /** @param {string | null} [cursor] */
  #rejoin(cursor) {
    this.#subscription?.pause()
    this.#subscription?.start(cursor)
  }

  /** @param {number} [timeout] @returns {Promise<void>} */
  #joined(timeout) {
    return new Promise((resolve, reject) => {
      this.#join()
      if (this.#ended) throw this.#ended
      if (this.#subscription?.joined) return resolve()
      const settle = (/** @type {PgcastError | undefined} */ error) => {
        clearTimeout(timer)
        this.#awaitingJoin.delete(settle)
        if (error) reject(error)
        else resolve()
      }
      const timer = timeout && setTimeout(settle, timeout, new PgcastError('Timeout', 'The topic was not joined in time', true))
      this.#awaitingJoin.add(settle)
    })
  }

  #onJoin(/** @type {boolean} */ gap) {
    const { onGap = () => console.warn(`pgcast: some messages of ${this.#topic} were missed`) } = this.#options
    if (this.#tracked) guarded(() => this.#subscription?.push('presence', { event: 'track', payload: this.#tracked }))
    // Without listeners, a given cursor stays where it is, for a loop that may follow.
    if (this.#listeners.size || !this.#cursor) this.#advance([gap && !this.#hasLooped ? guarded(onGap) : undefined])
    for (const settle of this.#awaitingJoin) settle()
    this.#setStatus('live', null)
  }

  /** @param {string} event @param {any} payload */
  #onEvent(event, payload) {
    if (event === 'presence_state') {
      this.#members = new Map()
      this.#changeMembers({ joins: payload, leaves: {} })
    } else if (event === 'presence_diff') {
      this.#changeMembers(payload)
    } else if (this.#listeners.size) {
      const message = messageOf(payload)
      const wanting = [...this.#listeners].filter((entry) => event === 'broadcast' && ['*', message.event].includes(entry.event))
      this.#advance(wanting.map(({ listener }) => guarded(() => listener(message))))
    }
  }

  #advance(/** @type {(Promise<unknown> | undefined)[]} */ work) {
    const cursor = this.#subscription?.cursor
    if (this.#hasLooped || !cursor) return
    this.#progress.add(work, cursor === this.#cursor ? undefined : cursor)
    this.#cursor = cursor
  }

  /** @param {Record<'joins' | 'leaves', Record<string, { metas: { phx_ref: string }[] }>>} change */
  #changeMembers({ joins, leaves }) {
    const members = this.#members
    if (!members) return
    for (const [key, { metas }] of Object.entries(joins)) members.set(key, [...(members.get(key) ?? []), ...metas])
    for (const [key, { metas }] of Object.entries(leaves)) {
      const staying = members.get(key)?.filter((state) => !metas.some((left) => left.phx_ref === state.phx_ref))
      if (staying?.length) members.set(key, staying)
      else members.delete(key)
    }
    this.#showMembers([...this.#presenceListeners])
  }

  #showMembers(/** @type {((members: Api.Members<any>) => void)[]} */ listeners) {
    if (!this.#members) return
    const members = Object.fromEntries(this.#members)
    for (const listener of listeners) guarded(() => listener(members))
  }

  #end(/** @type {PgcastError} */ error) {
    if (this.#ended) return
    this.#ended = error
    this.#subscription?.close()
    this.#stream?.subscription.end(error)
    for (const settle of this.#awaitingJoin) settle(error)
    this.#members?.clear()
    this.#showMembers([...this.#presenceListeners])
    if (error.code !== 'Closed' && !this.#options.onStatus) console.warn(`pgcast: ${this.#topic} is closed: ${error.message}`)
    this.#setStatus('closed', error)
  }

  /** @type {NonNullable<Api.ChannelOptions['onStatus']>} */
  #setStatus = (status, error) => {
    if (status === this.#status) return
    this.#status = status
    guarded(() => this.#options.onStatus?.(status, error))
  }
}
