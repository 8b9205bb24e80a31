// Where the dashboard is: #/page/id?query.

/** @typedef {{page: string, id?: string, query: Record<string, string | undefined>}} Route */

/** @returns {Route} */
export function currentRoute() {
  const [, page = '', id, query] = location.hash.match(/^#\/([^/?]*)(?:\/(\d+))?(?:\?(.*))?/) ?? []
  return { page, id, query: Object.fromEntries(new URLSearchParams(query)) }
}

/** Shows a page afresh, even if it is the present one. @param {string} [hash] */
export function go(hash = location.hash) {
  if (hash === location.hash) dispatchEvent(new Event('hashchange'))
  else location.hash = hash
}
