// Prints the mean milliseconds from the frames of one change to the listener's call, with no network.
import assert from 'node:assert/strict'
import { connect } from 'pgcast'

const count = Number(process.argv[2])
const changes = 5000
const issue = (/** @type {number} */ id, priority = 0) => ({ id, project_id: 7, title: `Issue ${id}`, status: 'open', priority })
const frame = (/** @type {string} */ event, /** @type {object} */ payload, /** @type {unknown} */ ref = null) =>
  ({ data: JSON.stringify([ref, ref, 'realtime:project:7', event, payload]) })

// The client asks for one row, to learn that the table is live.
globalThis.fetch = async () => Response.json({ schema: 'public', table: 'issues', key: ['id'], cursor: 'a', next: null, columns: { id: [0] } })

let onJoin = (/** @type {Socket} */ _) => {}
const joined = new Promise((resolve) => (onJoin = resolve))
class Socket {
  onopen = () => {}
  onmessage = (/** @type {{ data: string }} */ _) => {}
  close() {}
  constructor() {
    queueMicrotask(() => this.onopen())
  }
  send(/** @type {string} */ data) {
    queueMicrotask(() => {
      this.onmessage(frame('phx_reply', { status: 'ok', response: { cursor: 'a' } }, JSON.parse(data)[1]))
      setTimeout(() => {
        this.onmessage(frame('pgcast:commit', { cursor: 'a' }))
        onJoin(this)
      })
    })
  }
}

const initial = { rows: Array.from({ length: count }, (_, id) => issue(id)), cursor: 'a' }
const pgcast = connect('http://127.0.0.1', { key: 'none', WebSocket: Socket })
/** @type {readonly ReturnType<typeof issue>[]} */
let rows = initial.rows
await new Promise((resolve) => pgcast.live('project:7', 'issues', { initial }).subscribe((state) => {
  rows = state.rows
  if (state.status === 'live') resolve(undefined)
}))
const socket = await joined

let took = 0
for (let n = 1; n <= changes; n++) {
  const [id, before] = [(n * 7919) % count, rows]
  const payload = { schema: 'public', table: 'issues', old_record: before[id], record: issue(id, n) }
  const frames = [frame('broadcast', { event: 'UPDATE', payload, meta: { cursor: 'a', xid: String(n) } }), frame('pgcast:commit', { cursor: 'a' })]
  const began = performance.now()
  for (const next of frames) socket.onmessage(next)
  took += performance.now() - began
  assert(rows[id].priority === n && rows.every((row, place) => place === id || row === before[place]), 'only the changed row may be new')
}
pgcast.close()
console.log(took / changes)
