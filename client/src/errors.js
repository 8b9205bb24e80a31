export class PgcastError extends Error {
  name = 'PgcastError'

  /** @param {string} code @param {string} message */
  constructor(code, message, temporary = false) {
    super(message)
    this.code = code
    this.temporary = temporary
  }
}

/**
 * Turns the server's refusal into an error. Without a status, as from a failed request, it is temporary.
 *
 * @param {{ code?: string, message: string, status?: number }} refusal
 */
export const refusal = ({ code = 'Disconnected', message, status = 503 }) =>
  new PgcastError(code, message, status === 429 || status >= 500)

export const closed = () => new PgcastError('Closed', 'The subscription was closed')

/** @param {string} message */
export const saysExpired = (message) => /Token has expired/.test(message)

/** The milliseconds to wait after some failures in a row. The jitter keeps clients from returning together. */
export const backoff = (/** @type {number} */ failures) => Math.min(10_000, 200 * 2 ** failures) * (0.25 + 0.75 * Math.random())
