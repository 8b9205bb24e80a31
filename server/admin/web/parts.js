// The pieces that pages are made of.
import { ApiError, get } from './api.js'
import { fill, h } from './dom.js'
import { moment } from './format.js'

/** @import { Child } from './dom.js' */
/** @import { Page } from './api.js' */
/** @typedef {'good' | 'warn' | 'bad' | 'plain'} Tone */

/** @param {string} title @param {string} about @param {Child[]} actions */
export const heading = (title, about, ...actions) =>
  h('header', { class: 'heading' }, h('div', {}, h('h1', { tabindex: -1 }, title), h('p', {}, about)), row(...actions))

/** @param {Child[]} children */
export const row = (...children) => h('div', { class: 'row' }, ...children)

/** @param {string} title @param {Child} aside @param {Child[]} body */
export const card = (title, aside, ...body) =>
  h('section', { class: 'card', 'aria-label': title }, h('header', {}, h('h2', {}, title), h('span', { class: 'muted' }, aside)), ...body)

/** @param {string} text @param {Tone} [tone] */
export const badge = (text, tone = 'plain') => h('span', { class: `badge ${tone}` }, text)

/** @param {Child} text */
export const code = (text) => h('code', {}, text)

/** @param {string} when */
export const time = (when) => h('time', { datetime: when, title: when }, moment(when))

/** @param {[string, Child][]} pairs */
export const facts = (pairs) => h('dl', {}, ...pairs.flatMap(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]))

/** Says what would be here, and how to get it. @param {string} title @param {string} text @param {Child[]} next */
export const empty = (title, text, ...next) => h('div', { class: 'empty' }, h('h3', {}, title), h('p', {}, text), ...next)

/** @param {unknown} error */
export const failure = (error) =>
  h('div', { class: 'notice bad', role: 'alert' },
    h('strong', {}, error instanceof Error ? error.message : String(error)), error instanceof ApiError && error.hint)

/** @param {Child} message */
export function toast(message) {
  const note = h('div', { class: 'toast' }, message)
  document.getElementById('toasts')?.replaceChildren(note)
  setTimeout(() => note.remove(), message instanceof Node ? 8000 : 3000)
}

/** A button that ignores clicks while its work runs, and shows what goes wrong. @param {string} label @param {() => unknown} work @param {string} [kind] */
export function button(label, work, kind) {
  const element = h('button', { type: 'button', class: kind }, label)
  element.onclick = () => whileBusy(element, work).catch((error) => toast(failure(error)))
  return element
}

/** Disabling the element would take the keyboard's focus away. @param {Element} element @param {() => unknown} work */
export async function whileBusy(element, work) {
  if (element.ariaBusy) return
  element.ariaBusy = 'true'
  try {
    await work()
  } finally {
    element.ariaBusy = null
  }
}

/** Text to copy. @param {string} text */
export function snippet(text) {
  const block = h('pre', { tabindex: 0 }, text)
  const copy = async () => {
    getSelection()?.selectAllChildren(block)
    // Browsers give the clipboard to HTTPS and localhost only.
    await navigator.clipboard?.writeText(text)
    toast(navigator.clipboard ? 'Copied' : 'Selected: press Ctrl+C to copy')
  }
  return h('div', { class: 'snippet' }, block, button('Copy', copy, 'small'))
}

/** Replaces what an element holds, and keeps the keyboard at the same control of it. @param {Element} element @param {Child[]} children */
export function refill(element, ...children) {
  const controls = () => [.../** @type {NodeListOf<HTMLElement>} */ (element.querySelectorAll('a, button'))]
  const focused = controls().findIndex((control) => control === document.activeElement)
  fill(element, ...children)
  controls()[focused]?.focus({ preventScroll: true })
}

/**
 * A heading, how to show a row's cell, and a class for both.
 * @template T
 * @typedef {[string, (item: T) => Child, ('number' | 'wide' | 'actions')?]} Column
 */

/** @template T @param {Column<T>[]} columns @param {T[]} items */
export const table = (columns, items) =>
  h('div', { class: 'scroll' }, h('table', {},
    h('thead', {}, h('tr', {}, ...columns.map(([name, , kind]) => h('th', { class: kind, scope: 'col' }, name)))),
    h('tbody', {}, ...items.map((item) => h('tr', {}, ...columns.map(([, cell, kind]) => h('td', { class: kind }, cell(item))))))))

/**
 * A table of one of the API's lists, a page at a time.
 * @template T
 * @param {string} path @param {Column<T>[]} columns @param {() => Child} whenEmpty @param {Record<string, unknown>} [params]
 * @param {AbortSignal} [searching] Until this ends, the list reads on past pages that have no match.
 */
export function listing(path, columns, whenEmpty, params = {}, searching) {
  const element = h('div', {}, h('p', { class: 'loading' }, 'Loading…'))
  /** @type {Page<T>['next'][]} */
  const cursors = []
  let [shown, requests] = ['', 0]

  /** @param {number} request @returns {Promise<Page<T>>} */
  async function read(request) {
    let [cursor, stopped] = [cursors.at(-1), !searching]
    for (let first = true; ; first = false) {
      const page = await get(path, { ...params, cursor })
      if (page.items.length || page.next == null || stopped || searching?.aborted || request !== requests) return page
      cursor = page.next
      shown = ''
      if (first) refill(element, empty('Searching…', 'An exact topic or a time range is quicker.', button('Stop', () => (stopped = true))))
    }
  }

  async function reload() {
    const request = ++requests
    /** @type {Page<T> | Error} */
    const page = await read(request).catch((error) => error)
    const text = page instanceof Error ? page.message : JSON.stringify([page, cursors])
    // Redrawing the same rows would lose the reader's selection.
    if (request !== requests || text === shown) return
    shown = text
    if (page instanceof Error) return refill(element, failure(page), h('footer', {}, button('Try again', reload)))
    const previous = cursors.length > 0 && button('Previous', () => (cursors.pop(), reload()))
    const next = page.next != null && button('Next', () => (cursors.push(page.next), reload()))
    const nothing = () => (next ? empty('No match yet', 'Next goes on to older rows.') : whenEmpty())
    refill(element, page.items.length ? table(columns, page.items) : nothing(), (previous || next) && h('footer', {}, previous, next))
  }
  reload()
  return { element, reload }
}
