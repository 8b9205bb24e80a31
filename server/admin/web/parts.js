// The pieces that pages are made of.
import { Refusal, wasCancelled } from './api.js'
import { fill, h } from './dom.js'
import { moment } from './format.js'

/** @import { Child } from './dom.js' */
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

/** @param {Tone} tone @param {string} title @param {Child[]} advice */
export const notice = (tone, title, ...advice) => h('div', { class: `notice ${tone}`, role: tone === 'bad' && 'alert' }, h('strong', {}, title), ...advice)

/** @param {unknown} error */
export const failure = (error) => notice('bad', error instanceof Error ? error.message : String(error), error instanceof Refusal && error.hint)

/** A name with its description under it, so that a long description takes no room from the name. @param {Child} name @param {string | null} description */
export const described = (name, description) =>
  h('div', {}, h('div', { class: 'wrap' }, name), description && h('div', { class: 'muted ellipsis', title: description }, description))

/** @param {Child} message */
export function toast(message) {
  const note = h('div', { class: 'toast' }, message)
  document.getElementById('toasts')?.replaceChildren(note)
  setTimeout(() => note.remove(), message instanceof Node ? 8000 : 3000)
}

/** A button that ignores clicks while its work runs, and shows what goes wrong. @param {string} label @param {() => unknown} work @param {string} [kind] */
export function button(label, work, kind) {
  const element = h('button', { type: 'button', class: kind }, label)
  element.onclick = () => whileBusy(element, work).catch((error) => wasCancelled(error) || toast(failure(error)))
  return element
}

/** Runs work unless the element's last work is still running. It does not disable the element, which would lose the focus. @param {Element} element @param {() => unknown} work */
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

/** @param {Element} element */
export const controlsOf = (element) => [.../** @type {NodeListOf<HTMLElement>} */ (element.querySelectorAll('a, button'))]

/** Replaces an element's children if they differ, and keeps the focus on the control in the same position. @param {Element} element @param {Child[]} children */
export function refill(element, ...children) {
  const latest = h('div', {}, ...children)
  if (latest.innerHTML === element.innerHTML) return
  const focused = controlsOf(element).findIndex((control) => control === document.activeElement)
  fill(element, ...latest.childNodes)
  controlsOf(element)[focused]?.focus({ preventScroll: true })
}

/**
 * Drops the second click of a double click, and the repeats of a held Enter key. By then the first has
 * changed the page, so they would act on something else: the opposite action, the next row, or a dialog.
 */
export function ignoreRepeats() {
  /** @param {Event} event */
  function drop(event) {
    if (!(event.target instanceof Element) || !event.target.closest('button, a') || event.target.closest('.pager')) return
    event.preventDefault()
    event.stopPropagation()
  }
  for (const type of /** @type {const} */ (['mousedown', 'click'])) addEventListener(type, (event) => event.detail > 1 && drop(event), { capture: true })
  addEventListener('keydown', (event) => event.repeat && event.key === 'Enter' && drop(event), { capture: true })
}
