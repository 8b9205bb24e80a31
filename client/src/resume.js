// supabase-js has no hooks for resuming, so this works on the Phoenix channel inside its own.
/** @import * as Api from '../types/index.js' */
import { guarded, Progress } from './callbacks.js'
import { saysExpired } from './errors.js'

/** @type {typeof Api.resume} */
export function resume(channel, options = {}) {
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
 * @param {Api.ResumeOptions} options
 */
function followCursor(outer, inner, { cursor, onCursor, onGap }) {
  // Every join is encoded from this object. The copies keep it from channels that share their options.
  const broadcast = { ...outer.params.config.broadcast, resume: { after: cursor || null } }
  outer.params = { ...outer.params, config: { ...outer.params.config, broadcast } }
  let lostCursor = false
  // After a gap, a replay would repeat messages that were already delivered.
  if (cursor) delete broadcast.replay

  const progress = new Progress(onCursor)
  /** @type {(Promise<unknown> | undefined)[]} What the listeners of the present message have yet to finish. */
  const work = []
  const watched = new WeakSet()

  /** @param {string | undefined} position */
  function advance(position) {
    const isNew = position && position !== broadcast.resume.after
    if (isNew) {
      broadcast.resume.after = position
      delete broadcast.replay
    }
    progress.add(work.splice(0), isNew ? position : undefined)
  }

  // Phoenix drops what a listener returns, and the cursor must wait for it.
  function watchListeners() {
    for (const binding of inner.bindings) {
      if (binding.event !== 'broadcast' || watched.has(binding)) continue
      watched.add(binding)
      const listener = binding.callback
      binding.callback = (/** @type {unknown[]} */ ...args) => {
        const result = listener(...args)
        work.push(guarded(() => result))
      }
    }
  }

  inner.joinPush
    .receive('ok', (/** @type {{ cursor?: string, gap?: boolean }} */ reply) => {
      // The gap comes first: once the new cursor is saved, nothing would report it again.
      if (reply.gap || lostCursor) work.push(guarded(() => onGap?.()))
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
    watchListeners()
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
    if (event === 'system') expiring = payload.status === 'error' && saysExpired(payload.message)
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
    .receive('error', async (/** @type {{ reason?: string }} */ { reason = '' }) => {
      if (saysExpired(reason)) stale = joinedWith
      if (!reason.startsWith('Unauthorized') || !outer.params.config.broadcast.resume.after) return
      // The right was lost while the client was away, unless the join only lacked the present token.
      const refused = joinedWith
      await client.setAuth()
      if (token() === refused && !inner.isJoined()) outer.unsubscribe()
    })
}
