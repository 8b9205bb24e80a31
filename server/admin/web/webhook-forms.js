// The dialogs that change a webhook.
import { call, RawJson, Refusal } from './api.js'
import { fill, h } from './dom.js'
import { moment } from './format.js'
import { checkbox, dialog, durationInput, editsOf, formDialog, input, textarea, valuesOf } from './forms.js'
import { code, notice, snippet } from './parts.js'
import { go } from './route.js'

/** @import { Values } from './forms.js' */
/**
 * @typedef {{id: number, channel: string, origin: string, path: string, description: string | null, state: string, held: boolean, events: string[],
 *   events_problem: string | null, header_names: string[], concurrency: number, ordered: boolean, envelope: boolean,
 *   client_messages: boolean, old_secret_until: string | null, pending: number, dead_letters: number}} Webhook
 */

/** The URL, without the parts that may be a credential. @param {Webhook} hook */
export const endpointOf = (hook) => hook.origin + hook.path

/** Shows each name apart, so that a list cannot be mistaken for one name. @param {string[]} events */
export const eventNames = (events) => h('span', { class: 'row' },
  ...(events.length ? ['Only', ...events.map((name) => h('code', { class: 'chip' }, name))] : ['Every event']))

/** @param {string} text */
const eventsIn = (text) => text.split(/[\n,]/).map((event) => event.trim()).filter(Boolean)

/** Reads lines of "Name: value", or a JSON object. @param {string} field @param {Values} values @returns {Record<string, unknown>} */
function headersIn(field, { [field]: text }) {
  if (text.trimStart().startsWith('{')) return JSON.parse(new RawJson(field, text).text)
  return Object.fromEntries(text.split('\n').filter((line) => line.trim()).map((line) => {
    const [, name, value] = line.match(/^([^:]+):(.*)/) ?? []
    if (!name) throw new Refusal({ field, error: 'Each line must be a name, a colon and a value' })
    return [name.trim(), value.trim()]
  }))
}

/** @param {Webhook} [hook] */
function settingFields(hook) {
  const understood = h('output', {}, eventNames(hook?.events ?? []))
  return [
    input('Description', 'description', { value: hook?.description }),
    h('details', { open: !!hook }, h('summary', {}, 'Events, headers and delivery'), h('div', { class: 'stack' },
      textarea('Events', 'events', {
        rows: 2, value: hook?.events.join('\n'), placeholder: 'Exact names, with commas or line breaks between them', help: understood,
        oninput: (/** @type {{target: HTMLTextAreaElement}} */ { target }) => fill(understood, eventNames(eventsIn(target.value))),
      }),
      textarea('Headers', hook ? 'header_changes' : 'headers', {
        rows: 2, placeholder: 'Authorization: Bearer …',
        help: hook?.header_names.length ? 'These are added, or replace those of the same name. The others stay.' : 'One a line. Values are never shown again.',
      }),
      ...(hook?.header_names ?? []).map((name) => checkbox(`Remove the header ${name}`, `remove ${name}`, false)),
      input('Requests at a time', 'concurrency', { type: 'number', required: true, min: 1, max: 1000, value: hook?.concurrency ?? 16 }),
      checkbox('Keep each topic in order', 'ordered', hook?.ordered ?? true),
      checkbox('Put topic and event in the signed body', 'envelope', hook?.envelope ?? false),
      checkbox('Include what clients send', 'client_messages', hook?.client_messages ?? false))),
  ]
}

/** @param {Values} values */
const settingsOf = (values) => ({
  url: values.url.trim() || undefined,
  description: values.description,
  events: eventsIn(values.events),
  concurrency: Number(values.concurrency),
  ordered: 'ordered' in values,
  envelope: 'envelope' in values,
  client_messages: 'client_messages' in values,
})

/** @param {() => unknown} after */
const showSecret = (after) => (/** @type {{secret: string}} */ { secret }) => {
  after()
  dialog('Signing secret', h('p', {}, 'Your endpoint checks requests with this, using any Standard Webhooks library. Copy it now: no page shows it again.'), snippet(secret))
}

/** @param {() => unknown} after */
export const createWebhook = (after) => formDialog({
  title: 'New webhook', action: 'Create', after: showSecret(after),
  save: (values) => call('POST', 'webhooks', { channel: values.channel.trim(), headers: headersIn('headers', values), ...settingsOf(values) }),
},
input('Topics', 'channel', { required: true, placeholder: 'order:%', help: '% stands for any run of characters.' }),
input('URL', 'url', { required: true, placeholder: 'https://example.com/hooks/orders' }),
...settingFields())

/** @param {Webhook} hook @param {() => unknown} after */
export function editWebhook(hook, after) {
  /** @param {Values} values @returns {Promise<unknown>} */
  function save(values) {
    const removed = hook.header_names.filter((name) => `remove ${name}` in values).map((name) => [name, null])
    // A stored name may hold a comma. It is split only if the field was touched.
    const events = values.events === initial.events ? before.events : hook.events
    return call('PATCH', `webhooks/${hook.id}`, {
      ...editsOf(hook, { ...before, events }, settingsOf(values)), header_changes: { ...Object.fromEntries(removed), ...headersIn('header_changes', values) },
    })
  }
  const fields = formDialog({ title: `Edit webhook #${hook.id}`, action: 'Save', save, after },
    input('URL', 'url', { placeholder: endpointOf(hook), help: 'Empty keeps the URL, which may hold a secret and so is not shown in full.' }),
    ...settingFields(hook))
  const initial = valuesOf(fields)
  const before = settingsOf(initial)
}

/** @param {Webhook} hook @param {() => unknown} after */
export const rotateSecret = (hook, after) => formDialog({
  title: 'Rotate secret', action: 'Rotate', danger: !!hook.old_secret_until, after: showSecret(after),
  save: (values) => call('POST', `webhooks/${hook.id}/rotate`, { overlap: values.overlap, end_overlap: 'end_overlap' in values }),
},
hook.old_secret_until && notice('warn', `The last rotation’s overlap runs until ${moment(hook.old_secret_until)}.`,
  'Rotating again ends the secret from before it at once. An endpoint that still uses that secret will refuse every request.'),
durationInput('Also sign with the present secret for', 'overlap', '24 hours'),
// If somebody else rotates meanwhile, the refusal brings this into view.
h('div', { hidden: !hook.old_secret_until }, checkbox('End the older secret now', 'end_overlap', false)))

/** @param {Webhook} hook */
export const deleteWebhook = (hook) =>
  formDialog({ title: `Delete webhook #${hook.id}`, action: 'Delete', danger: true, after: () => go('#/webhooks'), save: () => call('DELETE', `webhooks/${hook.id}`) },
    h('p', {}, 'Nothing more goes to ', code(endpointOf(hook)), ' for ', code(hook.channel), '. Its pending deliveries and dead letters are deleted too.'))
