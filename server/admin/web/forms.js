// Fields, forms and dialogs.
import { fill, h } from './dom.js'
import { button, failure, whileBusy } from './parts.js'

/** @import { Child } from './dom.js' */
/** @typedef {Record<string, string>} Values A box that is not ticked has no entry. */

const verbatim = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' }
let helps = 0

/** @param {string} label @param {HTMLElement} control @param {string} [help] @param {string} [kind] */
function field(label, control, help, kind = 'field') {
  const id = `help-${++helps}`
  if (help) control.setAttribute('aria-describedby', id)
  control.id = `field-${helps}`
  return h('div', { class: kind }, h('label', { for: control.id }, label), control, help && h('small', { id }, help))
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

/** @param {string} label @param {string} [kind] */
export const submit = (label, kind = 'primary') => h('button', { class: kind }, label)

/** @param {HTMLFormElement} element */
export const valuesOf = (element) => /** @type {Values} */ (Object.fromEntries(new FormData(element)))

/** A form that shows what its work throws, and keeps what was typed. @param {(values: Values) => unknown} work @param {Child[]} children */
export function form(work, ...children) {
  const problem = h('div', { class: 'problem' })
  const element = h('form', {}, ...children, problem)
  element.onsubmit = (event) => {
    event.preventDefault()
    fill(problem)
    whileBusy(element, () => work(valuesOf(element))).catch((error) => fill(problem, failure(error)).scrollIntoView({ block: 'nearest' }))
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
 * Opens a form that closes once save has succeeded; then it calls after with the result.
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
  const element = dialog(title, form(work, ...fields, buttons))
}
