// One message in full, whether it is stored or is a dead letter's own copy.
import { get, queryOf } from './api.js'
import { attemptColumns } from './attempts.js'
import { fill, h } from './dom.js'
import { indented } from './format.js'
import { dialog } from './forms.js'
import { badge, code, facts, failure, row, snippet, time } from './parts.js'
import { listing } from './tables.js'

/**
 * @typedef {{id: string, inserted_at: string, topic: string, event: string, private: boolean, sender: string | null,
 *   payload: string | null, binary_payload: string | null, too_large?: boolean}} Message
 */

/** Only a client's message has a sender. Nothing that is stored tells SQL from the secret key. @param {string | null} sender */
const sentBy = (sender) => (sender === null ? 'by SQL or the secret key' : sender ? `by client ${sender}` : 'by a client with no subject')

/** @param {Message} message @param {AbortSignal} signal */
function contents({ id, topic, event, sender, inserted_at, private: isPrivate, payload, binary_payload, too_large }, signal) {
  const attempts = listing('attempts', attemptColumns(['Webhook', (a) => h('a', { href: `#/webhooks/${a.webhook_id}` }, `#${a.webhook_id}`)]),
    () => h('p', { class: 'muted' }, 'None. No webhook matched it, its first attempt is still to come, or its log has expired.'),
    { signal, params: { message_id: id } })
  return [
    facts([
      ['Topic', row(code(topic), badge(isPrivate ? 'private' : 'public'),
        h('a', { href: `#/inspector?${queryOf({ topic, public: !isPrivate })}` }, 'Watch'))],
      ['Event', code(event)],
      ['Sent', row(time(inserted_at), sentBy(sender))],
      ['Id', code(id)],
    ]),
    h('h3', {}, binary_payload === null ? 'Payload' : 'Binary payload, in base64'),
    too_large ? h('p', { class: 'muted' }, 'It prints to over 3 MB, which is too large to deliver or show.') : snippet(binary_payload ?? indented(payload ?? 'null')),
    h('h3', {}, 'Webhook attempts'), attempts.element,
  ]
}

/** The dialog opens before the request, so that a slow answer cannot open it over another page. @param {string} title @param {string} path */
export function openMessage(title, path) {
  const [body, open] = [h('div', { class: 'stack' }, h('p', { class: 'loading' }, 'Loading…')), new AbortController()]
  const element = dialog(title, body)
  element.classList.add('large')
  element.addEventListener('close', () => open.abort())
  get(path).then((message) => fill(body, ...contents(message, open.signal)), (error) => fill(body, failure(error)))
}
