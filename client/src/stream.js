/** @import { Message } from '../types/index.js' */
/** @import { PgcastError } from './errors.js' */
/** @import { Socket } from './socket.js' */
import { Subscription } from './subscription.js'

// Past this much, the stream leaves the topic, and resumes once its consumer has caught up.
const maxQueuedBytes = 4 << 20

/** @typedef {{ message?: Message, gap?: boolean, cursor: string | null, size: number }} Entry */

/** @type {(broadcast: any) => Message} */
export const messageOf = ({ event, payload, meta = {} }) => ({ event, payload, meta })

/** A topic's messages and positions as a queue that is read at the consumer's pace. */
export class Stream {
  /** @type {Entry[]} */
  #queue = []
  #queuedBytes = 0
  #paused = false
  /** @type {PgcastError | undefined} */
  #ended
  #wake = () => {}

  /**
   * @param {Socket} socket @param {string} topic @param {boolean} isPrivate @param {string | null} cursor
   * @param {object | undefined} replay
   * @param {(status: 'live' | 'reconnecting', error: PgcastError | null) => void} onStatus
   */
  constructor(socket, topic, isPrivate, cursor, replay, onStatus) {
    this.subscription = new Subscription(socket, topic, isPrivate, {
      config: () => ({ replay }),
      onJoin: (gap) => {
        this.#enqueue({ gap }, 1)
        onStatus('live', null)
      },
      onEvent: (event, payload, size) => this.#enqueue(event === 'broadcast' ? { message: messageOf(payload) } : {}, size),
      onInterrupt: (error) => onStatus('reconnecting', error),
      onEnd: (error) => {
        this.#ended = error
        this.#wake()
      },
    })
    this.subscription.start(cursor)
  }

  /** Returns the next entry, or nothing once the application has closed the stream. A refusal is thrown after the last entry. */
  async next() {
    while (this.#ended?.code !== 'Closed') {
      const entry = this.#queue.shift()
      if (entry) {
        this.#queuedBytes -= entry.size
        return entry
      }
      if (this.#ended) throw this.#ended
      if (this.#paused) this.subscription.start()
      this.#paused = false
      await new Promise((resolve) => (this.#wake = () => resolve(null)))
    }
  }

  /** @param {{ message?: Message, gap?: boolean }} content @param {number} size */
  #enqueue(content, size) {
    this.#queue.push({ ...content, cursor: this.subscription.cursor, size })
    this.#queuedBytes += size
    this.#paused = this.#queuedBytes > maxQueuedBytes
    if (this.#paused) this.subscription.pause()
    this.#wake()
  }
}
