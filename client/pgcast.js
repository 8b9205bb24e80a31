/**
 * @typedef {object} ResumeOptions
 * @property {() => void} [onGap] Called when some missed messages can no longer be delivered: load your state afresh.
 * @property {string | null} [cursor] Where to start: a value that `onCursor` got for this topic. By default, now.
 * @property {(cursor: string) => void} [onCursor] Called with each new position, after the listeners of its message.
 */

const tokenExpired = /Token has expired/

/**
 * Makes a supabase-js channel get every stored message once and in order, across
 * lost connections, server restarts and expired tokens. Call it before `subscribe()`.
 *
 * @template {{ topic: string, subscribe: Function }} Channel
 * @param {Channel} channel
 * @param {ResumeOptions} [options]
 * @returns {Channel} The same channel.
 */
export function resume(channel, options = {}) {
  // supabase-js has no hooks for this, so the helper works on the Phoenix channel inside.
  const outer = /** @type {any} */ (channel)
  const inner = outer?.joinPush?.channel
  if (typeof inner?.trigger !== 'function') {
    throw new TypeError('resume() needs a channel from supabase-js 2.120 or later')
  }
  if (outer.joinedOnce || outer.params.config.broadcast?.resume) {
    throw new Error(`resume() must be called once, before subscribe(), for ${channel.topic}`)
  }
  followCursor(outer, inner, options)
  outliveTokens(outer, inner)
  return channel
}

/**
 * @param {any} outer
 * @param {any} inner
 * @param {ResumeOptions} options
 */
function followCursor(outer, inner, { cursor, onCursor, onGap }) {
  // Every join is encoded from this object. The copies keep it from channels that share their options.
  const broadcast = { ...outer.params.config.broadcast, resume: { after: cursor || null } }
  outer.params = { ...outer.params, config: { ...outer.params.config, broadcast } }
  let lostCursor = false
  // After a gap, a replay would repeat messages that were already delivered.
  if (cursor) delete broadcast.replay

  /** @param {string | undefined} position */
  function advance(position) {
    if (!position || position === broadcast.resume.after) return
    broadcast.resume.after = position
    delete broadcast.replay
    notify(() => onCursor?.(position))
  }

  inner.joinPush
    .receive('ok', (/** @type {{ cursor?: string, gap?: boolean }} */ reply) => {
      // The gap comes first: once the new cursor is saved, nothing would report it again.
      if (reply.gap || lostCursor) notify(() => onGap?.())
      lostCursor = false
      advance(reply.cursor)
    })
    .receive('error', (/** @type {{ reason?: string }} */ { reason }) => {
      if (!reason?.startsWith('InvalidCursor')) return
      broadcast.resume.after = null
      lostCursor = true
    })

  const trigger = inner.trigger.bind(inner)
  inner.trigger = (/** @type {string} */ event, /** @type {any} */ payload, /** @type {unknown[]} */ ...refs) => {
    if (event !== 'broadcast' && event !== 'pgcast:cursor') return trigger(event, payload, ...refs)
    // A join that the client has given up on can still deliver. The next one brings those messages again.
    if (!inner.isJoined()) return
    const position = event === 'broadcast' ? payload.meta?.cursor : payload.cursor
    try {
      trigger(event, payload, ...refs)
    } finally {
      advance(position)
    }
  }
}

/**
 * @param {any} outer
 * @param {any} inner
 */
function outliveTokens(outer, inner) {
  const client = outer.socket
  /** @returns {string | null} */
  const token = () => inner.joinPush.payload().access_token ?? null
  let joinedWith = token()
  /** @type {string | null | undefined} The token of a join that was refused because it had expired. */
  let stale
  let expiring = false

  const trigger = inner.trigger.bind(inner)
  inner.trigger = (/** @type {string} */ event, /** @type {any} */ payload, /** @type {unknown[]} */ ...refs) => {
    if (event === 'system') expiring = payload.status === 'error' && tokenExpired.test(payload.message)
    if (event !== 'phx_close' || !expiring || !inner.isJoined()) return trigger(event, payload, ...refs)
    // A closed channel is gone for good, while one with an error rejoins with a back-off.
    trigger('phx_error', new Error('Token has expired'), ...refs)
    client.setAuth()
  }

  const rejoin = inner.rejoin.bind(inner)
  inner.rejoin = (/** @type {number | undefined} */ timeout) => {
    if (inner.isJoining() || inner.isJoined()) return
    if (token() === stale) {
      inner.rejoinTimer.scheduleTimeout()
      client.setAuth()
      return
    }
    joinedWith = token()
    stale = undefined
    expiring = false
    rejoin(timeout)
  }

  // supabase-js calls this when the token changes.
  const updateJoinPayload = outer.updateJoinPayload.bind(outer)
  outer.updateJoinPayload = (/** @type {object} */ change) => {
    updateJoinPayload(change)
    if (stale !== undefined && inner.isErrored() && client.isConnected()) inner.rejoin()
  }

  inner.joinPush
    .receive('ok', () => {
      // supabase-js never sends a token that changed while the join was under way.
      if (token() !== joinedWith) inner.push('access_token', { access_token: token() })
    })
    .receive('error', (/** @type {{ reason?: string }} */ { reason = '' }) => {
      if (tokenExpired.test(reason)) stale = joinedWith
    })
}

/**
 * Keeps a callback's failure, such as full storage, from breaking the join.
 *
 * @param {() => void} callback
 */
function notify(callback) {
  try {
    callback()
  } catch (error) {
    console.error('pgcast: a callback of resume() failed', error)
  }
}
