// The admin API, as openapi.yaml describes it. The key lives as long as the tab.

/**
 * @template T
 * @typedef {{items: T[], next?: string | number | null}} Page
 */

export class ApiError extends Error {
  /** @param {number} status @param {{error?: string, message?: string, hint?: string}} body */
  constructor(status, body) {
    super(body.error ?? body.message ?? `The server answered ${status}`)
    this.status = status
    this.hint = body.hint
  }
}

const keyName = 'pgcast.key'
export const isSignedIn = () => sessionStorage.getItem(keyName) !== null

/** Keeps a key if the server accepts it. @param {string} key */
export async function signIn(key) {
  key = key.trim().replace(/^Bearer\s+/i, '')
  if (!/^[ -~]+$/.test(key)) throw new Error('That is neither a key nor a token')
  await request('GET', 'inspector/roles', { key })
  sessionStorage.setItem(keyName, key)
}

/** @param {string} [reason] */
export function signOut(reason) {
  sessionStorage.removeItem(keyName)
  dispatchEvent(new CustomEvent('signedout', { detail: reason }))
}

/** @param {string} method @param {string} path @param {{body?: object, signal?: AbortSignal, key?: string}} options */
async function request(method, path, { body, signal, key }) {
  const headers = { authorization: `Bearer ${key ?? sessionStorage.getItem(keyName)}`, 'content-type': 'application/json' }
  const response = await fetch(`api/${path}`, { method, headers, signal, body: body && encode(body) }).catch((error) => {
    throw signal?.aborted ? error : new Error('The server cannot be reached')
  })
  if (response.ok) return response
  const error = new ApiError(response.status, await response.json().catch(() => ({})))
  if (response.status === 401 && !key && isSignedIn()) signOut(error.message)
  throw error
}

/** JSON that is sent as it was typed: parsing it would round large numbers. */
export class RawJson {
  /** @param {string} label @param {string} text */
  constructor(label, text) {
    this.text = text.trim() || '{}'
    try {
      JSON.parse(this.text)
    } catch (error) {
      throw new Error(`${label}: not valid JSON (${/** @type {Error} */ (error).message})`)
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

/** @param {string} path @param {Record<string, unknown>} [params] @returns {Promise<any>} */
export const get = async (path, params = {}) => (await request('GET', `${path}?${queryOf(params)}`, {})).json()

/** @param {'POST' | 'PATCH' | 'DELETE'} method @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function change(method, path, body) {
  const response = await request(method, path, { body })
  return response.status === 204 ? undefined : response.json()
}

/**
 * Yields the lines of a stream, as many at a time as have arrived.
 * @param {string} path @param {object} body @param {AbortSignal} signal @returns {AsyncGenerator<any[]>}
 */
export async function* stream(path, body, signal) {
  const response = await request('POST', path, { body, signal })
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader()
  let rest = ''
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = (rest + chunk.value).split('\n')
    rest = lines.pop() ?? ''
    yield lines.filter(Boolean).map((line) => JSON.parse(line))
  }
}
