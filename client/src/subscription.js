/** @import { Socket } from './socket.js' */
import { backoff, PgcastError, refusal } from './errors.js'

/**
 * @typedef {object} Subscriber
 * @property {() => { broadcast?: object, presence?: object, commits?: boolean, replay?: object }} [config] What to ask for in a join.
 * @property {(gap: boolean) => void} onJoin
 * @property {(event: string, payload: any, size: number) => void} onEvent
 * @property {(error: PgcastError) => void} onInterrupt Delivery has stopped, and will go on from the cursor.
 * @property {(error: PgcastError) => void} onEnd
 */

/** Keeps one topic joined, and resumes from its cursor after every interruption. */
export class Subscription {
  joined = false
  /** @type {string | null} The position after the last event that the subscriber was given. */
  cursor = null
  #socket
  #topic
  #isPrivate
  #subscriber
  #wanted = false
  #closed = false
  /** @type {string | null} Set from the moment that a join is sent. */
  #joinRef = null
  #token = ''
  #failures = 0
  #lostCursor = false
  /** @type {PgcastError | undefined} What the server gave as its reason, ahead of ending the join. */
  #reason
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #retryTimer

  /**
   * The socket starts to connect at once, but nothing is joined until `start`.
   *
   * @param {Socket} socket @param {string} name @param {boolean} isPrivate @param {Subscriber} subscriber
   */
  constructor(socket, name, isPrivate, subscriber) {
    this.#socket = socket
    this.#isPrivate = isPrivate
    this.#subscriber = subscriber
    this.#topic = socket.add(name, this)
  }

  start(cursor = this.cursor) {
    this.cursor = cursor
    this.#wanted = !this.#closed
    this.join()
  }

  pause() {
    if (this.#joinRef) this.#socket.send([this.#joinRef, this.#socket.nextRef(), this.#topic, 'phx_leave', {}])
    this.#wanted = false
    this.#forgetJoin()
  }

  close() {
    if (this.#closed) return
    this.#closed = true
    this.pause()
    this.#socket.remove(this.#topic)
  }

  end(/** @type {PgcastError} */ error) {
    this.close()
    this.#subscriber.onEnd(error)
  }

  interrupt(/** @type {PgcastError} */ error) {
    this.#forgetJoin()
    if (!this.#closed) this.#subscriber.onInterrupt(error)
  }

  join() {
    const socket = this.#socket
    if (!this.#wanted || this.#joinRef || !socket.isOpen) return
    const ref = (this.#joinRef = socket.nextRef())
    const { broadcast, presence, commits, replay } = this.#subscriber.config?.() ?? {}
    // After a gap, a replay would repeat messages that were already delivered.
    const past = { resume: { after: this.cursor, commits }, replay: this.cursor || this.#lostCursor ? undefined : replay }
    const config = { private: this.#isPrivate, presence, broadcast: { ...broadcast, ...past } }
    this.#token = socket.credentials.value
    socket.send([ref, ref, this.#topic, 'phx_join', { config, access_token: this.#token }], (_, reply) => {
      if (!reply || this.#joinRef !== ref) return
      if (reply.status === 'ok') this.#accepted(reply.response)
      else this.#refused(reply.response)
    })
  }

  /**
   * Sends an event on the join, and resolves with the server's response.
   *
   * @param {string} event @param {object} payload @returns {Promise<any>}
   */
  push(event, payload) {
    return new Promise((resolve, reject) => {
      if (!this.joined) throw new PgcastError('Disconnected', 'The topic is not joined', true)
      this.#socket.send([this.#joinRef, this.#socket.nextRef(), this.#topic, event, payload], (error, reply) => {
        if (reply?.status === 'ok') resolve(reply.response)
        else reject(error ?? new PgcastError(reply?.response.error ?? 'Refused', reply?.response.reason))
      })
    })
  }

  useNewToken() {
    const token = this.#socket.credentials.value
    if (!this.joined) return this.join()
    if (token === this.#token) return
    this.#token = token
    // With no key to fall back on, a sign-out leaves no credential to send.
    if (token) this.#socket.send([this.#joinRef, null, this.#topic, 'access_token', { access_token: token }])
    else this.end(new PgcastError('Unauthorized', 'There is neither a token nor a key'))
  }

  /** @param {string | null} joinRef @param {string} event @param {any} payload @param {number} size */
  receive(joinRef, event, payload, size) {
    // Frames of an earlier join can arrive until the present one is accepted.
    if (!this.joined || (joinRef && joinRef !== this.#joinRef)) return
    if (event === 'system' && payload.status === 'error') {
      this.#reason = new PgcastError('Unauthorized', payload.message)
    } else if (event === 'phx_error' || event === 'phx_close') {
      const error = this.#reason ?? refusal({ code: payload.error, message: payload.reason ?? 'The server ended the subscription' })
      error.temporary = event === 'phx_error'
      this.#fail(error)
    } else {
      this.cursor = (event === 'broadcast' ? payload.meta?.cursor : event.startsWith('pgcast:') && payload.cursor) || this.cursor
      this.#subscriber.onEvent(event, payload, size)
    }
  }

  /** @param {{ cursor: string, gap: boolean }} response */
  #accepted({ cursor, gap }) {
    const missed = gap || this.#lostCursor
    this.joined = true
    this.cursor = cursor
    this.#lostCursor = false
    this.#failures = 0
    this.#socket.resetBackoff()
    this.#subscriber.onJoin(missed)
    if (this.joined) this.useNewToken()
  }

  /** @param {{ reason: string, status?: number }} response */
  #refused({ reason, status }) {
    const [, code, message = reason] = /^(\w+): (.*)/s.exec(reason) ?? []
    if (code === 'InvalidCursor') {
      this.cursor = null
      this.#lostCursor = true
    } else if (this.#token === this.#socket.credentials.value) {
      return this.#fail(refusal({ code, message, status }))
    }
    this.#forgetJoin()
    this.join()
  }

  #fail(/** @type {PgcastError} */ error) {
    this.#socket.credentials.renewIfExpired(error)
    this.#forgetJoin()
    if (!error.temporary) return this.end(error)
    this.#retryTimer = setTimeout(() => this.join(), backoff(this.#failures++))
    this.#subscriber.onInterrupt(error)
  }

  #forgetJoin() {
    clearTimeout(this.#retryTimer)
    this.joined = false
    this.#joinRef = null
    this.#reason = undefined
  }
}
