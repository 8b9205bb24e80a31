// The form that sets how long messages and webhooks' rows are kept.
import { call, get } from './api.js'
import { every, h } from './dom.js'
import { spoken } from './format.js'
import { confirmed, durationInput, form, readDuration, submit } from './forms.js'
import { card, toast } from './parts.js'
import { refreshMs } from './tables.js'

/** @import { Values } from './forms.js' */

/** @type {Record<string, string>} */
const labels = { retention: 'Messages', webhook_retention: 'Pending deliveries and dead letters', webhook_log_retention: 'Webhook log' }

/** @param {Record<string, string>} stored The settings on which the fields' values are based. @param {AbortSignal} signal */
export function retention(stored, signal) {
  let saves = 0
  const control = (/** @type {string} */ name) => /** @type {HTMLInputElement} */ (fields.elements.namedItem(name))
  const isEdited = (/** @type {string} */ name) => control(name).value !== spoken(stored[name])

  /** @param {string} name @param {string} value */
  function show(name, value) {
    stored[name] = value
    if (isEdited(name)) control(name).value = spoken(value)
  }

  /** @param {Values} values */
  async function save(values) {
    const edited = Object.keys(labels).filter(isEdited)
    if (!edited.length) return toast('Nothing was changed')
    const present = await get('settings')
    const shortened = []
    for (const name of edited) {
      const [from, to] = await Promise.all([readDuration(name, present[name]), readDuration(name, values[name])])
      if (to.seconds < from.seconds) shortened.push(h('p', {}, `${labels[name]}: from ${spoken(from.text)} to `, h('b', {}, spoken(to.text)), '.'))
    }
    if (signal.aborted) return
    if (shortened.length && !(await confirmed('Shorten retention', 'Shorten', ...shortened, h('p', {}, 'Whatever is older will be deleted for good.')))) return
    /** @param {Values} from */
    const pick = (from) => Object.fromEntries(edited.map((name) => [name, from[name]]))
    const expected = pick(stored)
    // A refusal tells of somebody else's change, so the next save is based on that.
    Object.assign(stored, pick(present))
    const saved = await call('PATCH', 'settings', { ...pick(values), expected })
    saves++
    for (const name of edited) show(name, saved[name])
    toast('Saved')
  }

  const fields = form(save, ...Object.entries(labels).map(([name, label]) => durationInput(label, name, spoken(stored[name]))), submit('Save'))
  fields.className = 'filters'
  every(refreshMs, signal, async () => {
    const savesBefore = saves
    const present = await get('settings').catch(() => null) // The frame reports a node that does not answer.
    if (!present || saves !== savesBefore) return
    for (const name of Object.keys(labels)) if (!isEdited(name)) show(name, present[name])
  })
  return card('Retention', 'a shorter time deletes what is older', fields)
}
