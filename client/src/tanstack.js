/** @import * as Api from '../types/tanstack.js' */

/** @type {typeof Api.liveCollectionOptions} */
export function liveCollectionOptions({ live, onInsert, onUpdate, onDelete, ...config }) {
  /** @type {<Params>(handler?: (params: Params) => Promise<Api.Written>) => ((params: Params) => Promise<void>) | undefined} */
  const confirmed = (handler) => handler && (async (params) => live.waitFor((await handler(params))?.xid))

  return {
    ...config,
    onInsert: confirmed(onInsert),
    onUpdate: confirmed(onUpdate),
    onDelete: confirmed(onDelete),
    sync: {
      rowUpdateMode: 'full',
      sync({ collection, begin, write, commit, markReady, markError }) {
        /** @type {typeof live.state.rows} */
        let synced = []
        return live.subscribe(({ rows, status, error }) => {
          if (rows !== synced) {
            begin()
            for (const change of changesBetween(synced, rows, config.getKey)) write(change)
            synced = rows
            commit()
          }
          const reached = status === 'error' ? 'error' : status === 'live' || rows.length ? 'ready' : collection.status
          if (reached === collection.status) return
          if (reached === 'error') markError(error)
          else markReady()
        })
      },
    },
  }
}

/**
 * Both lists are in key order and share their unchanged rows, so only the part between their common ends is compared.
 *
 * @template Row
 * @param {readonly Row[]} before @param {readonly Row[]} after @param {(row: Row) => unknown} getKey
 * @returns {Generator<{ type: 'insert' | 'update' | 'delete', value: Row }>}
 */
function* changesBetween(before, after, getKey) {
  const shorter = Math.min(before.length, after.length)
  let [head, tail] = [0, 0]
  while (head < shorter && before[head] === after[head]) head++
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++

  const gone = new Map(before.slice(head, before.length - tail).map((row) => [getKey(row), row]))
  for (const value of after.slice(head, after.length - tail)) {
    const previous = gone.get(getKey(value))
    gone.delete(getKey(value))
    if (previous !== value) yield { type: previous ? 'update' : 'insert', value }
  }
  for (const value of gone.values()) yield { type: 'delete', value }
}
