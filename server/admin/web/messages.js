import { get, queryOf } from './api.js'
import { attemptColumns } from './attempts.js'
import { h } from './dom.js'
import { indented } from './format.js'
import { dialog, form, input, submit } from './forms.js'
import { badge, button, code, empty, facts, heading, listing, row, snippet, time } from './parts.js'
import { go } from './route.js'

/** @import { Column } from './parts.js' */
/** @typedef {{seq: number, id: string, inserted_at: string, topic: string, event: string, private: boolean, sender: string | null, preview: string}} Message */

/** @param {Message} message */
async function open({ seq, id, topic, event, sender, inserted_at, private: isPrivate }) {
  const { payload, binary_payload, too_large } = await get(`messages/${seq}`)
  const attempts = listing('attempts', attemptColumns(['Webhook', (a) => h('a', { href: `#/webhooks/${a.webhook_id}` }, `#${a.webhook_id}`)]),
    () => h('p', { class: 'muted' }, 'None. No webhook matched it, its first attempt is still to come, or its log has expired.'), { message_id: id })
  dialog('Message',
    facts([
      ['Topic', row(code(topic), badge(isPrivate ? 'private' : 'public'),
        h('a', { href: `#/inspector?${queryOf({ topic, public: !isPrivate })}` }, 'Watch'))],
      ['Event', code(event)],
      ['Sent', row(time(inserted_at), sender === null ? 'by the database' : `by client ${sender}`)],
      ['Id', code(id)],
    ]),
    h('h3', {}, binary_payload === null ? 'Payload' : 'Binary payload, in base64'),
    too_large ? h('p', { class: 'muted' }, 'It prints to over 3 MB, which is too large to deliver or show.') : snippet(binary_payload ?? indented(payload ?? 'null')),
    h('h3', {}, 'Webhook attempts'), attempts.element,
  ).classList.add('large')
}

/** @type {Column<Message>[]} */
const columns = [
  ['Time', (m) => time(m.inserted_at)],
  ['Topic', (m) => row(h('span', { class: 'clip', title: m.topic }, code(m.topic)), !m.private && badge('public'))],
  ['Event', (m) => h('span', { class: 'clip' }, m.event)],
  ['Payload', (m) => h('code', { class: 'muted' }, m.preview), 'wide'],
  ['', (m) => button('Open', () => open(m), 'small'), 'actions'],
]

/** @param {string | undefined} local */
const instant = (local) => local && (new Date(local).toJSON() ?? local)

/** @type {import('./main.js').View} */
export function messages({ query }, signal) {
  const { topic, event, id, since, until } = query
  const nothing = () => Object.keys(query).length
    ? empty('No stored message matches', 'Names are exact, and % in a topic stands for anything. What clients send is stored only on a channel that asks for it.',
      h('a', { href: '#/messages' }, 'Show all messages'))
    : empty('No messages yet', 'Everything that SQL sends is kept here until its retention ends.',
      snippet(`select realtime.send('{"text": "Hi"}', 'greeting', 'hello');`))
  const found = listing('messages', columns, nothing, { topic, event, id, since: instant(since), until: instant(until) }, signal)

  const search = form((values) => go(`#/messages?${queryOf(Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()])))}`),
    input('Topic', 'topic', { value: topic, placeholder: 'order:%', 'data-search': true }),
    input('Event', 'event', { value: event }),
    input('Id', 'id', { value: id }),
    input('From', 'since', { type: 'datetime-local', value: since }),
    input('To', 'until', { type: 'datetime-local', value: until }),
    submit('Search'))
  search.className = 'filters'
  return [heading('Messages', 'What is stored, newest first.'), h('section', { class: 'card' }, search, found.element)]
}
