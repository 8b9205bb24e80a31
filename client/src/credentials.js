/** @import { ConnectOptions } from '../types/index.js' */
import { PgcastError, saysExpired } from './errors.js'

const tokenTimeout = 10_000

/** The key and the user's token, which is renewed before it expires. */
export class Credentials {
  /** The token, or the key while there is none. It is empty until the first refresh. */
  value = ''
  #expiresAt = Infinity
  #source
  #onChange
  #requests = 0
  #latestAnswered = 0
  /** @type {Promise<void> | undefined} */
  #sharedRequest

  /** @param {ConnectOptions} options @param {() => void} onChange */
  constructor({ key, token }, onChange) {
    this.key = key
    this.#source = token
    this.#onChange = onChange
  }

  /** Asks the application for its token. The answer to a later call always wins. */
  async refresh() {
    const request = ++this.#requests
    const source = this.#source
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let timer
    let token
    try {
      const tooLate = new Promise((_, reject) => (timer = setTimeout(reject, tokenTimeout, 'no answer')))
      token = await Promise.race([typeof source === 'function' ? source() : source, tooLate])
    } catch (cause) {
      throw new PgcastError('NoToken', `The token function failed: ${cause}`, true)
    } finally {
      clearTimeout(timer)
    }
    const value = token || this.key || ''
    if (request < this.#latestAnswered) return
    this.#latestAnswered = request
    if (value === this.value) return
    this.value = value
    this.#expiresAt = expiryOf(value)
    this.#onChange()
  }

  /** Like refresh, but callers share a request that is under way. */
  renew() {
    return (this.#sharedRequest ??= this.refresh().finally(() => (this.#sharedRequest = undefined)))
  }

  /** The milliseconds until the token should be asked for again. Issuers cache it until near its end, so we ask ever more often. */
  get renewIn() {
    const left = this.#expiresAt - Date.now()
    return left < 0 ? 5000 : Math.max(left / 3, 500)
  }

  /**
   * An expired token is a temporary fault where the application can give another.
   *
   * @param {PgcastError} error
   */
  renewIfExpired(error) {
    if (typeof this.#source !== 'function' || !saysExpired(error.message)) return
    error.temporary = true
    this.renew().catch(() => {}) // The retry that follows is refused again, and asks again.
  }
}

/** The token's lifetime bounds its expiry too, in case this machine's clock is behind. */
function expiryOf(/** @type {string} */ token) {
  try {
    const { exp, iat = -Infinity } = JSON.parse(atob(token.split('.')[1].replace(/-/g, '+').replace(/_/g, '/')))
    return Math.min(exp * 1000, Date.now() + (exp - iat) * 1000) || Infinity
  } catch {
    return Infinity // It is a key, not a JWT.
  }
}
