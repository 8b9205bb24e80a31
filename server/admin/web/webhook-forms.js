// The dialogs that change a webhook.
import { change, RawJson } from './api.js'
import { h } from './dom.js'
import { checkbox, dialog, formDialog, input, textarea } from './forms.js'
import { code, snippet } from './parts.js'
import { go } from './route.js'

/** @import { Values } from './forms.js' */
/**
 * @typedef {{id: number, channel: string, origin: string, description: string | null, state: string, events: string[], header_names: string[],
 *   concurrency: number, ordered: boolean, envelope: boolean, client_messages: boolean, old_secret_until: string | null,
 *   pending: number, dead_letters: number}} Webhook
 */

/** @param {Webhook} [hook] */
const settingFields = (hook) => [
  input('Description', 'description', { value: hook?.description }),
  h('details', { open: !!hook }, h('summary', {}, 'Events, headers and delivery'), h('div', { class: 'stack' },
    textarea('Events', 'events', { rows: 2, value: hook?.events.join('\n'), help: 'One name a line, or none for every event.' }),
    textarea('Headers', 'headers', {
      rows: 2, placeholder: '{"Authorization": "Bearer …"}',
      help: hook?.header_names.length ? `Empty keeps ${hook.header_names.join(', ')}; {} removes them.` : 'A JSON object. Values are never shown again.',
    }),
    input('Requests at a time', 'concurrency', { type: 'number', required: true, min: 1, max: 1000, value: hook?.concurrency ?? 16 }),
    checkbox('Keep each topic in order', 'ordered', hook?.ordered ?? true),
    checkbox('Put topic and event in the signed body', 'envelope', hook?.envelope ?? false),
    checkbox('Include what clients send', 'client_messages', hook?.client_messages ?? false))),
]

/** @param {Values} values */
const settingsOf = (values) => ({
  url: values.url.trim() || undefined,
  description: values.description,
  events: values.events.split('\n').map((event) => event.trim()).filter(Boolean),
  headers: values.headers.trim() ? new RawJson('Headers', values.headers) : undefined,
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
  save: (values) => change('POST', 'webhooks', { channel: values.channel.trim(), ...settingsOf(values) }),
},
input('Topics', 'channel', { required: true, placeholder: 'order:%', help: '% stands for any run of characters.' }),
input('URL', 'url', { required: true, placeholder: 'https://example.com/hooks/orders' }),
...settingFields())

/** @param {Webhook} hook @param {() => unknown} after */
export const editWebhook = (hook, after) =>
  formDialog({ title: 'Edit webhook', action: 'Save', after, save: (values) => change('PATCH', `webhooks/${hook.id}`, settingsOf(values)) },
    input('URL', 'url', { placeholder: `${hook.origin}/…`, help: 'Empty keeps the URL, which may hold a secret and so is not shown.' }),
    ...settingFields(hook))

/** @param {Webhook} hook @param {() => unknown} after */
export const rotateSecret = (hook, after) =>
  formDialog({ title: 'Rotate secret', action: 'Rotate', after: showSecret(after), save: (values) => change('POST', `webhooks/${hook.id}/rotate`, values) },
    input('Also sign with the old secret for', 'overlap', { required: true, value: '24 hours' }))

/** @param {Webhook} hook */
export const deleteWebhook = (hook) =>
  formDialog({ title: 'Delete webhook', action: 'Delete', danger: true, after: () => go('#/webhooks'), save: () => change('DELETE', `webhooks/${hook.id}`) },
    h('p', {}, 'Nothing more goes to ', code(hook.origin), ' for ', code(hook.channel), '. Its pending deliveries and dead letters are deleted too.'))
