// A WebSocket class for one client, through which a test watches its frames and causes faults.
import WebSocket from 'ws'
import { Inbox } from './harness.mjs'

export class Network {
  /** The text frames that the client sent, as { event, payload }. */
  sent = new Inbox()
  #sockets = []
  #offline = false
  #held

  /** Realtime options for a client on this network, which reconnects quickly. */
  get options() {
    const network = this
    class Socket extends WebSocket {
      constructor(url) {
        super(url)
        network.#sockets.push(this)
        if (network.#offline) queueMicrotask(() => this.terminate())
      }

      send(data) {
        if (typeof data === 'string') {
          const frame = JSON.parse(data)
          network.sent.push(Array.isArray(frame) ? { event: frame[3], payload: frame[4] } : frame)
        }
        super.send(data)
      }

      emit(event, ...args) {
        if (event !== 'message' || !network.#held) return super.emit(event, ...args)
        network.#held.push({ text: String(args[0]), deliver: () => super.emit(event, ...args) })
      }
    }
    return { transport: Socket, reconnectAfterMs: () => 50 }
  }

  /** The payloads that the client has sent with an event. */
  pushes(event) {
    return this.sent.all.filter((frame) => frame.event === event).map((frame) => frame.payload)
  }

  get openSockets() {
    return this.#sockets.filter((socket) => socket.readyState === WebSocket.OPEN).length
  }

  goOffline() {
    this.#offline = true
    for (const socket of this.#sockets.splice(0)) socket.terminate()
  }

  goOnline() {
    this.#offline = false
  }

  /** Keeps back what the server sends, and returns an inbox of it. */
  hold() {
    return (this.#held = new Inbox())
  }

  release() {
    const frames = this.#held.all
    this.#held = undefined
    for (const frame of frames) frame.deliver()
  }
}
