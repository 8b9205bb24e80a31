// The client of the admin API, which openapi.yaml describes. The key is kept until sign-out, or until the tab is closed.

/**
 * @template T
 * @typedef {{items: T[], next?: string | number | null}} Page
 */

/** An error with advice. If it names a field, a form shows it there. */
export class Refusal extends Error {
  /** @param {{error: string, code?: string, hint?: string, field?: string}} problem */
  constructor({ error, code, hint, field }) {
    super(error)
    this.code = code
    this.hint = hint
    this.field = field
  }
}

const keyName = 'pgcast.key'
/** A node answers within ten seconds, with an error if need be. */
const timeoutMs = 12_000
let session = new AbortController()

export const isSignedIn = () => sessionStorage.getItem(keyName) !== null

/** Aborted when the present key is forgotten. */
export const sessionSignal = () => session.signal

/** Forgets the key and cancels its requests, so that no late answer is shown. */
function endSession() {
  sessionStorage.removeItem(keyName)
  session.abort()
  session = new AbortController()
}

/** Forgets the present key, and keeps the new one if the node accepts it. @param {string} key */
export async function signIn(key) {
  endSession()
  key = key.trim().replace(/^Bearer\s+/i, '')
  if (!/^[ -~]+$/.test(key)) throw new Error('That is neither a key nor a token')
  await request('GET', 'inspector/roles', { key })
  sessionStorage.setItem(keyName, key)
}

/** @param {string} [reason] */
export function signOut(reason) {
  endSession()
  dispatchEvent(new CustomEvent('signedout', { detail: reason }))
}

/** Whether a request failed only because its session ended. That is not worth reporting. @param {unknown} error */
export const wasCancelled = (error) => error instanceof DOMException && error.name === 'AbortError'

/** @param {string} method @param {string} path @param {{body?: object, key?: string}} options @returns {Promise<any>} */
async function request(method, path, { body, key }) {
  const headers = { authorization: `Bearer ${key ?? sessionStorage.getItem(keyName)}`, 'content-type': 'application/json' }
  const { signal } = session
  const hint = method === 'GET' ? undefined : 'The change may still have been made. Check before you repeat it.'
  let response, answer
  try {
    response = await fetch(`api/${path}`, { method, headers, body: body && encode(body), signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]) })
    if (response.status !== 204) answer = await response.json()
  } catch {
    signal.throwIfAborted()
    // An answer that is not JSON comes from a proxy.
    throw new Refusal({ error: response && !response.ok ? `No answer from the node: a proxy answered ${response.status}` : 'No answer from the node', hint })
  }
  signal.throwIfAborted()
  if (response.ok) return answer
  const refusal = new Refusal({ ...answer, error: answer.error ?? answer.message ?? `The answer was ${response.status}` })
  if (response.status !== 401 || key) throw refusal
  signOut(refusal.message)
  throw signal.reason
}

/** JSON that is sent as it was typed: parsing it would round large numbers. */
export class RawJson {
  /** @param {string} field @param {string} text */
  constructor(field, text) {
    this.text = text.trim() || '{}'
    try {
      JSON.parse(this.text)
    } catch (error) {
      throw new Refusal({ field, error: 'This is not valid JSON', hint: /** @type {Error} */ (error).message })
    }
  }
}

/** @param {object} body */
function encode(body) {
  const fields = Object.entries(body).filter(([, value]) => value !== undefined)
  return `{${fields.map(([name, value]) => `"${name}":${value instanceof RawJson ? value.text : JSON.stringify(value)}`)}}`
}

/** @param {Record<string, unknown>} params */
export function queryOf(params) {
  return new URLSearchParams(Object.entries(params).flatMap(([name, value]) => (value ? [[name, String(value)]] : []))).toString()
}

/** @param {string} path @param {Record<string, unknown>} [params] */
export const get = (path, params = {}) => request('GET', `${path}?${queryOf(params)}`, {})

/** @param {'POST' | 'PATCH' | 'DELETE'} method @param {string} path @param {object} [body] */
export const call = (method, path, body) => request(method, path, { body })

/**
 * Joins a topic until the signal is aborted, and resolves when the connection has closed. It uses a
 * WebSocket because a browser has only six HTTP connections to a host, which open streams would use up.
 * @param {object} client @param {AbortSignal} signal @param {(line: any) => void} receive
 */
export function watchTopic(client, signal, receive) {
  const socket = new WebSocket(new URL('api/inspector/socket', location.href).href.replace(/^http/, 'ws'))
  signal.addEventListener('abort', () => socket.close())
  socket.onopen = () => socket.send(encode({ ...client, key: sessionStorage.getItem(keyName) }))
  socket.onmessage = ({ data }) => receive(JSON.parse(data))
  return new Promise((resolve) => (socket.onclose = resolve))
}
