/**
 * Calls the application's code, and logs its failure so that it cannot break a subscription.
 * Returns a promise, which never rejects, only if the callback did.
 *
 * @param {() => any} callback
 * @returns {Promise<unknown> | undefined}
 */
export function guarded(callback) {
  const log = (/** @type {unknown} */ error) => console.error('pgcast: a callback failed', error)
  try {
    const result = callback()
    if (result?.then) return Promise.resolve(result).catch(log)
  } catch (error) {
    log(error)
  }
}

/** Reports each cursor only when the work for its message, and for all earlier ones, is done. */
export class Progress {
  /** @type {Promise<unknown> | undefined} */
  #unfinished
  #onCursor

  /** @param {((cursor: string) => unknown) | undefined} onCursor */
  constructor(onCursor) {
    this.#onCursor = onCursor
  }

  /** @param {(Promise<unknown> | undefined)[]} work @param {string} [cursor] */
  add(work, cursor) {
    const report = () => (cursor ? guarded(() => this.#onCursor?.(cursor)) : undefined)
    const earlier = [this.#unfinished, ...work]
    const last = (this.#unfinished = earlier.some(Boolean) ? Promise.all(earlier).then(report) : report())
    last?.then(() => {
      if (this.#unfinished === last) this.#unfinished = undefined
    })
  }
}
