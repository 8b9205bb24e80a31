// Tables, and the API's lists a page at a time.
import { get } from './api.js'
import { arrange, every, fill, h } from './dom.js'
import { moment } from './format.js'
import { button, controlsOf, empty, failure } from './parts.js'
import { recall, remember } from './route.js'

/** @import { Page } from './api.js' */
/** @import { Child } from './dom.js' */
/**
 * A heading, how to show a row's cell, and a class for both.
 * @template T
 * @typedef {[string, (item: T) => Child, ('number' | 'wide' | 'actions')?]} Column
 */

export const refreshMs = 2000

/** @template T @param {Column<T>[]} columns @param {T} item */
const tableRow = (columns, item) => h('tr', {}, ...columns.map(([, cell, kind]) => h('td', { class: kind }, cell(item))))

/** @template T @param {Column<T>[]} columns @param {HTMLElement} body */
const tableAround = (columns, body) => h('div', { class: 'scroll' },
  h('table', {}, h('thead', {}, h('tr', {}, ...columns.map(([name, , kind]) => h('th', { class: kind, scope: 'col' }, name)))), body))

/** @template T @param {Column<T>[]} columns @param {T[]} items */
export const table = (columns, items) => tableAround(columns, h('tbody', {}, ...items.map((item) => tableRow(columns, item))))

/**
 * A table that redraws only the rows that have changed, so that a refresh disturbs no click or selection.
 * The focus stays with its item, and never passes to the row that takes that item's place.
 * @template T
 * @param {Column<T>[]} columns @param {(item: T) => unknown} key
 */
function updatingTable(columns, key) {
  const body = h('tbody')
  /** @type {{key: unknown, html: string, json: string, element: HTMLElement}[]} */
  let rows = []
  /** @param {T[]} items */
  function show(items) {
    const focused = rows.find(({ element }) => element.contains(document.activeElement))
    const position = focused ? controlsOf(focused.element).findIndex((control) => control === document.activeElement) : -1
    const unused = new Set(rows)
    rows = items.map((item) => {
      const element = tableRow(columns, item)
      const latest = { key: key(item), html: element.innerHTML, json: JSON.stringify(item), element }
      const same = [...unused].find(({ html, json }) => html === latest.html && json === latest.json)
      return same && unused.delete(same) ? same : latest
    })
    arrange(body, rows.map(({ element }) => element))
    const successor = focused && rows.find((row) => row.key === focused.key)
    if (successor) controlsOf(successor.element)[position]?.focus({ preventScroll: true })
  }
  return { element: tableAround(columns, body), show }
}

/**
 * A table of one of the API's lists. It refreshes itself until the signal is aborted, and remembers its page.
 * A search is too costly to repeat, so it says when it was made instead. It reads on past pages that have no match.
 * @template T
 * @param {string} path @param {Column<T>[]} columns @param {() => Child} whenEmpty
 * @param {{signal: AbortSignal, params?: Record<string, unknown>, key?: (item: T) => unknown, isSearch?: boolean, explain?: (error: Error) => Child}} options
 */
export function listing(path, columns, whenEmpty, { signal, params = {}, key = JSON.stringify, isSearch = false, explain = failure }) {
  /** The cursor of each page after the first, up to the one that is shown. @type {Page<T>['next'][]} */
  let cursors = recall(path) ?? []
  /** @type {Page<T>} */
  let page = { items: [] }
  let [requests, shownNote] = [0, '']

  const rows = updatingTable(columns, key)
  const [note, position] = [h('div', {}, h('p', { class: 'loading' }, 'Loading…')), h('span', { class: 'muted' })]
  const previous = button('Previous', () => cursors.length && turnTo(cursors.slice(0, -1)))
  const next = button('Next', () => page.next != null && turnTo([...cursors, page.next]))
  const pager = h('footer', { class: 'pager', hidden: true }, position, isSearch && button('Refresh', () => reload()), previous, next)
  const element = h('div', { class: 'listing', tabindex: -1 }, note, pager)

  /** @param {Page<T>['next'][]} wanted */
  async function turnTo(wanted) {
    if (signal.aborted) return
    remember(path, (cursors = wanted))
    page = { items: [] }
    await reload()
    if (element.getBoundingClientRect().top < 0) element.scrollIntoView()
  }

  /** Shows a text in place of the rows. @param {string} name @param {() => Child} make */
  function showNote(name, make) {
    if (name !== shownNote) fill(note, make())
    shownNote = name
    arrange(element, [note, pager])
  }

  /** @param {number} request @returns {Promise<Page<T>>} */
  async function read(request) {
    let [cursor, stopped] = [cursors.at(-1), !isSearch]
    for (;;) {
      const found = await get(path, { ...params, cursor })
      if (found.items.length || found.next == null || stopped || signal.aborted || request !== requests) return found
      cursor = found.next
      showNote(`search ${request}`, () => empty('Searching…', 'An exact topic or a time range is quicker.', button('Stop', () => (stopped = true))))
    }
  }

  function showPage() {
    if (page.items.length) {
      arrange(element, [rows.element, pager])
      rows.show(page.items)
    } else if (page.next != null) showNote('not yet', () => empty('No match yet', 'Next goes on to older rows.'))
    else if (cursors.length) showNote('end', () => empty('No more rows', 'The list ends on the previous page.'))
    else showNote('empty', whenEmpty)
    const hasPages = cursors.length > 0 || page.next != null
    pager.hidden = !hasPages && !isSearch
    previous.hidden = next.hidden = !hasPages
    // The disabled attribute would take the focus away.
    previous.ariaDisabled = cursors.length ? null : 'true'
    next.ariaDisabled = page.next != null ? null : 'true'
    fill(position, [hasPages && `Page ${cursors.length + 1}`, isSearch && `As of ${moment(Date.now())}`].filter(Boolean).join(' · '))
  }

  /** @returns {Promise<void>} */
  async function reload() {
    const request = ++requests
    /** @type {Page<T> | Error} */
    const answer = await read(request).catch((error) => error)
    if (request !== requests || signal.aborted) return
    if (answer instanceof Error) {
      pager.hidden &&= !isSearch
      previous.hidden = next.hidden = !cursors.length
      return showNote(answer.message, () => explain(answer))
    }
    const wasEmptied = page.items.length > 0 && !answer.items.length && answer.next == null
    if (wasEmptied && cursors.length) return turnTo(cursors.slice(0, -1))
    const hadFocus = element.contains(document.activeElement)
    page = answer
    showPage()
    if (hadFocus && !element.contains(document.activeElement)) element.focus({ preventScroll: true })
  }

  if (isSearch) reload()
  else every(refreshMs, signal, reload)
  return { element, reload }
}
