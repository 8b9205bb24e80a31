/** @import { Credentials } from './credentials.js' */
/** @import { Frame } from './frames.js' */
/** @import { Subscription } from './subscription.js' */
import { backoff, closed, PgcastError } from './errors.js'
import { decode, encode } from './frames.js'

const heartbeatInterval = 15_000
const replyTimeout = 10_000

/** @typedef {(error: PgcastError | null, reply?: { status: string, response: any }) => void} ReplyHandler */

/** One WebSocket, kept open and authenticated for as long as it has subscriptions. */
export class Socket {
  isOpen = false
  /** @type {Map<string, Subscription>} By their topics on the wire. */
  #subscriptions = new Map()
  /** @type {Map<string | null, ReplyHandler>} */
  #awaitingReply = new Map()
  #lastRef = 0
  #failures = 0
  #WebSocket
  /** @type {WebSocket | undefined} */
  #webSocket
  /** @type {object | undefined} Identifies the present attempt to connect, including the wait before it. */
  #attempt
  /** @type {ReturnType<typeof setTimeout> | undefined} The next reconnection, heartbeat or reply deadline. */
  #timer
  #onTimer = () => {}
  #awaitsFrame = false
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #tokenTimer

  /** @param {string} baseUrl @param {Credentials} credentials @param {any} WebSocketClass */
  constructor(baseUrl, credentials, WebSocketClass = globalThis.WebSocket) {
    this.baseUrl = baseUrl
    this.credentials = credentials
    this.#WebSocket = WebSocketClass
  }

  /**
   * Returns the subscription's topic on the wire. Each further subscription to a name gets a numbered
   * one, so that it has a cursor of its own.
   *
   * @param {string} name @param {Subscription} subscription
   */
  add(name, subscription) {
    if (!this.#WebSocket) throw new TypeError('This runtime has no WebSocket: pass one to connect(), such as the package ws')
    let topic = `realtime:${name}`
    for (let slot = 1; this.#subscriptions.has(topic); slot++) topic = `pgcast:${slot}:${name}`
    this.#subscriptions.set(topic, subscription)
    if (!this.#attempt) {
      this.#listenForWaking('addEventListener')
      this.#connect()
    }
    return topic
  }

  /** The socket outlives its last subscription by a moment, since a page often replaces one with another. */
  remove(/** @type {string} */ topic) {
    this.#subscriptions.delete(topic)
    setTimeout(() => {
      if (this.#subscriptions.size) return
      this.#listenForWaking('removeEventListener')
      this.#disconnect(closed())
    })
  }

  close() {
    for (const subscription of [...this.#subscriptions.values()]) subscription.end(closed())
  }

  nextRef() {
    return String(++this.#lastRef)
  }

  /**
   * Sends a frame, unless the socket is closed. The handler runs before any later frame is handled.
   *
   * @param {Frame} frame @param {ReplyHandler} [onReply]
   */
  send(frame, onReply) {
    if (!this.isOpen) return
    this.#webSocket?.send(encode(frame))
    if (onReply) this.#awaitingReply.set(frame[1], onReply)
  }

  useNewToken() {
    for (const subscription of this.#subscriptions.values()) subscription.useNewToken()
    if (this.isOpen) this.#scheduleRenewal()
  }

  /** Only a successful join resets the back-off: a node without its database still accepts sockets. */
  resetBackoff() {
    this.#failures = 0
  }

  async #connect() {
    const attempt = (this.#attempt = {})
    const { credentials } = this
    try {
      await credentials.renew()
      if (this.#attempt !== attempt) return
      const query = new URLSearchParams({ vsn: '2.0.0', apikey: credentials.key ?? credentials.value })
      this.#watch(new this.#WebSocket(`ws${this.baseUrl.slice(4)}/websocket?${query}`))
    } catch (error) {
      if (this.#attempt === attempt) this.#reconnect(error instanceof PgcastError ? error : undefined)
    }
  }

  #watch(/** @type {WebSocket} */ webSocket) {
    this.#webSocket = webSocket
    webSocket.binaryType = 'arraybuffer'
    // Node 22 reports a refused connection with an error and no close.
    webSocket.onclose = webSocket.onerror = () => this.#webSocket === webSocket && this.#reconnect()
    webSocket.onmessage = ({ data }) => this.#webSocket === webSocket && this.#receive(data)
    webSocket.onopen = () => {
      if (this.#webSocket !== webSocket) return
      this.isOpen = true
      this.#scheduleHeartbeat()
      this.#scheduleRenewal()
      for (const subscription of this.#subscriptions.values()) subscription.join()
    }
    this.#awaitFrame()
  }

  #receive(/** @type {string | ArrayBuffer} */ data) {
    if (this.#awaitsFrame) this.#scheduleHeartbeat()
    const [joinRef, ref, topic, event, payload] = decode(data)
    if (event !== 'phx_reply') {
      this.#subscriptions.get(topic)?.receive(joinRef, event, payload, typeof data === 'string' ? data.length : data.byteLength)
      return
    }
    const onReply = this.#awaitingReply.get(ref)
    this.#awaitingReply.delete(ref)
    onReply?.(null, payload)
  }

  /** @param {number} delay @param {() => void} action */
  #schedule(delay, action) {
    clearTimeout(this.#timer)
    this.#awaitsFrame = false
    this.#onTimer = action
    this.#timer = setTimeout(this.#skipWait, delay, true)
  }

  /** After sleep or a change of network the connection may be dead, so the next heartbeat or reconnection comes at once. */
  #skipWait = (/** @type {unknown} */ due) => {
    if (this.#awaitsFrame && due !== true) return
    const action = this.#onTimer
    this.#onTimer = () => {}
    action()
  }

  /** @param {'addEventListener' | 'removeEventListener'} method */
  #listenForWaking(method) {
    for (const event of ['online', 'visibilitychange']) globalThis[method]?.(event, this.#skipWait)
  }

  #scheduleHeartbeat() {
    this.#schedule(heartbeatInterval, () => {
      this.send([null, this.nextRef(), 'phoenix', 'heartbeat', {}])
      this.#awaitFrame()
    })
  }

  #awaitFrame() {
    this.#schedule(replyTimeout, () => this.#reconnect())
    this.#awaitsFrame = true
  }

  /** Timers stand still while a machine sleeps, so a long wait is made of short ones that look at the clock. */
  #scheduleRenewal() {
    clearTimeout(this.#tokenTimer)
    const wait = this.credentials.renewIn
    this.#tokenTimer = setTimeout(async () => {
      // If the request fails, the old token serves until the next.
      if (wait <= heartbeatInterval) await this.credentials.renew().catch(() => {})
      if (this.isOpen) this.#scheduleRenewal()
    }, Math.min(wait, heartbeatInterval))
  }

  #reconnect(error = new PgcastError('Disconnected', 'There is no connection to the server', true)) {
    this.#disconnect(error)
    this.#attempt = {}
    this.#schedule(backoff(this.#failures++), () => this.#connect())
    for (const subscription of [...this.#subscriptions.values()]) subscription.interrupt(error)
  }

  #disconnect(/** @type {PgcastError} */ error) {
    const webSocket = this.#webSocket
    this.#webSocket = this.#attempt = undefined
    this.isOpen = false
    clearTimeout(this.#timer)
    clearTimeout(this.#tokenTimer)
    this.#onTimer = () => {}
    webSocket?.close()
    for (const onReply of this.#awaitingReply.values()) onReply(error)
    this.#awaitingReply.clear()
  }
}
