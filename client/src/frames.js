// Version 2.0.0 of the wire format. See docs/protocol.md.
import { PgcastError } from './errors.js'
import { parseExactly } from './json.js'

/** @typedef {[joinRef: string | null, ref: string | null, topic: string, event: string, payload: any]} Frame */

const broadcastToServer = 3

/**
 * @param {string | ArrayBuffer} data
 * @returns {Frame}
 */
export function decode(data) {
  if (typeof data === 'string') return parseExactly(data)
  const bytes = new Uint8Array(data)
  const [, topicSize, eventSize, metaSize, isJson] = bytes
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true })
  let at = 5
  const take = (size = bytes.length) => decoder.decode(bytes.subarray(at, (at += size)))
  const [topic, event, meta] = [topicSize, eventSize, metaSize].map((size) => take(size))
  const payload = isJson ? parseExactly(take()) : bytes.slice(at)
  return [null, null, topic, 'broadcast', { event, payload, meta: JSON.parse(meta || '{}') }]
}

/**
 * Only the binary form of a broadcast can carry bytes, or ask to be stored.
 *
 * @param {Frame} frame
 */
export function encode(frame) {
  const [joinRef, ref, topic, kind, { event, payload, persist }] = frame
  const raw = ArrayBuffer.isView(payload)
    ? new Uint8Array(payload.buffer, payload.byteOffset, payload.byteLength)
    : payload instanceof ArrayBuffer && new Uint8Array(payload)
  if (kind !== 'broadcast' || !(raw || persist)) return JSON.stringify(frame)

  const encoder = new TextEncoder()
  const fields = [joinRef, ref, topic, event, JSON.stringify({ persist })].map((field) => encoder.encode(field))
  const sizes = fields.map((field) => field.length)
  if (Math.max(...sizes) > 255) throw new PgcastError('InvalidRequest', 'To send bytes or persist, the topic and event must fit 255 bytes')
  const parts = [[broadcastToServer, ...sizes, raw ? 0 : 1], ...fields, raw || encoder.encode(JSON.stringify(payload))]
  const bytes = new Uint8Array(parts.reduce((size, part) => size + part.length, 0))
  let at = 0
  for (const part of parts) {
    bytes.set(part, at)
    at += part.length
  }
  return bytes
}
