// Fields, forms and dialogs.
import { get, Refusal, wasCancelled } from './api.js'
import { fill, h } from './dom.js'
import { spoken } from './format.js'
import { button, failure, whileBusy } from './parts.js'

/** @import { Child } from './dom.js' */
/** @typedef {Record<string, string>} Values A box that is not ticked has no entry. */

const verbatim = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' }
let fieldCount = 0

/** @param {string} label @param {HTMLElement} control @param {Child} [help] @param {string} [kind] */
function field(label, control, help, kind = 'field') {
  const id = (control.id = `field-${++fieldCount}`)
  control.setAttribute('aria-describedby', `${id}-notes`)
  return h('div', { class: kind }, h('label', { for: id }, label), control,
    h('div', { id: `${id}-notes`, class: 'notes' }, h('div', { class: 'problem' }), help && h('small', {}, help)))
}

/** @param {string} label @param {string} name @param {Record<string, any>} [attributes] */
export const input = (label, name, { help, ...attributes } = {}) => field(label, h('input', { name, ...verbatim, ...attributes }), help)

/** @param {string} label @param {string} name @param {Record<string, any>} [attributes] */
export const textarea = (label, name, { help, value, ...attributes } = {}) =>
  field(label, h('textarea', { name, rows: 3, ...verbatim, ...attributes }, value), help)

/** @param {string} label @param {string} name @param {[value: string, text: string][]} options @param {string} chosen */
export const select = (label, name, options, chosen) =>
  field(label, h('select', { name }, ...options.map(([value, text]) => h('option', { value, selected: value === chosen }, text))))

/** @param {string} label @param {string} name @param {boolean} checked @param {string} [help] */
export const checkbox = (label, name, checked, help) => field(label, h('input', { type: 'checkbox', name, checked }), help, 'check')

/** Asks the node how it reads a duration. A refusal names the field. @param {string} name @param {string} value @returns {Promise<{text: string, seconds: number}>} */
export const readDuration = (name, value) => get('duration', { value }).catch((error) => {
  if (error instanceof Refusal && error.field) Object.assign(error, { field: name, message: error.message.replace(/^value/, name) })
  throw error
})

/** A field for a duration, which shows how the node reads what is typed. @param {string} label @param {string} name @param {string} value */
export function durationInput(label, name, value) {
  const understood = h('output')
  /** @param {{target: HTMLInputElement}} event */
  async function oninput({ target }) {
    const typed = target.value
    fill(understood)
    const duration = await readDuration(name, typed).catch(() => null) // Saving the form says what is wrong.
    if (target.value === typed) fill(understood, duration ? `Understood as ${spoken(duration.text)}` : 'Give a number and its unit, such as 3 days')
  }
  return input(label, name, { required: true, value, oninput, help: understood })
}

/** @param {string} label @param {string} [kind] */
export const submit = (label, kind = 'primary') => h('button', { class: kind }, label)

/** @param {HTMLFormElement} element */
export const valuesOf = (element) => /** @type {Values} */ (Object.fromEntries(new FormData(element)))

/**
 * The body of a PATCH: only the fields that were edited, each with the value that it had when the form was filled in.
 * So the other fields keep what somebody else has set, and the node refuses an edit of a value that is out of date.
 * @param {Record<string, any>} stored @param {Record<string, unknown>} before The form's values for stored. @param {Record<string, unknown>} after
 */
export function editsOf(stored, before, after) {
  const names = Object.keys(after).filter((name) => JSON.stringify(after[name]) !== JSON.stringify(before[name]))
  /** @param {Record<string, unknown>} from */
  const pick = (from) => Object.fromEntries(names.map((name) => [name, from[name]]))
  return { ...pick(after), expected: pick(stored) }
}

/** Shows an error at the field that it names, and reports whether the form has that field. @param {HTMLFormElement} element @param {unknown} error */
export function showAtField(element, error) {
  const control = error instanceof Refusal && error.field && element.elements.namedItem(error.field)
  if (!(error instanceof Refusal && control instanceof HTMLElement)) return false
  // The API calls a field by its name, which the form does not show.
  const sentence = error.message.startsWith(`${error.field} `) ? error.message.replace(/^\w+/, 'This') : error.message
  const message = h('p', { role: 'alert' }, `${sentence}. `, error.hint)
  control.closest('details')?.setAttribute('open', '')
  control.closest('[hidden]')?.removeAttribute('hidden')
  control.parentElement?.querySelector('.problem')?.replaceChildren(message)
  control.ariaInvalid = 'true'
  control.addEventListener('input', () => {
    message.remove()
    control.ariaInvalid = null
  }, { once: true })
  control.focus()
  return true
}

/** A form that shows what its work throws, and keeps what was typed. @param {(values: Values) => unknown} work @param {Child[]} children */
export function form(work, ...children) {
  const problem = h('div', { class: 'problem' })
  const element = h('form', {}, ...children, problem)
  element.onsubmit = (event) => {
    event.preventDefault()
    for (const shown of element.querySelectorAll('.problem')) fill(shown)
    for (const control of element.elements) control.ariaInvalid = null
    whileBusy(element, () => work(valuesOf(element))).catch((error) => {
      if (!wasCancelled(error) && !showAtField(element, error)) fill(problem, failure(error)).scrollIntoView({ block: 'nearest' })
    })
  }
  element.onkeydown = (event) => void (event.key === 'Enter' && (event.ctrlKey || event.metaKey) && element.requestSubmit())
  return element
}

/** Opens a modal dialog, which Escape closes. @param {string} title @param {Child[]} body */
export function dialog(title, ...body) {
  const element = h('dialog', { 'aria-label': title, onclose: () => element.remove() })
  const close = button('Close', () => element.close(), 'small close')
  document.body.append(fill(element, h('h2', {}, title), ...body, close))
  element.showModal()
  return element
}

/**
 * Opens a form in a dialog, and returns the form. Once save has succeeded, the dialog closes and after gets the result.
 * @template T
 * @param {{title: string, action: string, danger?: boolean, save: (values: Values) => Promise<T>, after: (result: T) => unknown}} options
 * @param {Child[]} fields
 */
export function formDialog({ title, action, danger, save, after }, ...fields) {
  /** @param {Values} values */
  async function work(values) {
    const result = await save(values)
    element.close()
    after(result)
  }
  const buttons = h('footer', {}, button('Cancel', () => element.close()), submit(action, danger ? 'danger' : 'primary'))
  const body = form(work, ...fields, buttons)
  const element = dialog(title, body)
  return body
}

/** Asks before something that cannot be undone, and resolves to the answer. @param {string} title @param {string} action @param {Child[]} text @returns {Promise<boolean>} */
export const confirmed = (title, action, ...text) => new Promise((resolve) => {
  const question = formDialog({ title, action, danger: true, save: async () => resolve(true), after() {} }, ...text)
  question.closest('dialog')?.addEventListener('close', () => resolve(false))
})
