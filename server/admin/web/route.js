// Where the dashboard is: #/page/id?query.

/** @typedef {{page: string, id?: string, query: Record<string, string | undefined>}} Route */

/** @returns {Route} */
export function currentRoute() {
  const [, page = '', id, query] = location.hash.match(/^#\/([^/?]*)(?:\/(\d+))?(?:\?(.*))?/) ?? []
  return { page, id, query: Object.fromEntries(new URLSearchParams(query)) }
}

/** Goes to a page. If it is the present one, it is loaded again from its start. @param {string} [hash] */
export function go(hash = location.hash) {
  if (hash !== location.hash) return void (location.hash = hash)
  history.replaceState(null, '')
  dispatchEvent(new Event('hashchange'))
}

/** Keeps a value with the present entry of the history, where it outlasts a reload and Back. @param {string} name @param {unknown} value */
export const remember = (name, value) => history.replaceState({ ...history.state, [name]: value }, '')

/** @param {string} name */
export const recall = (name) => history.state?.[name]
