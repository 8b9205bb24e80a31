import { queryOf, Refusal } from './api.js'
import { h } from './dom.js'
import { form, input, showAtField, submit } from './forms.js'
import { openMessage } from './message-dialog.js'
import { badge, button, code, empty, failure, heading, row, snippet, time } from './parts.js'
import { go } from './route.js'
import { listing } from './tables.js'

/** @import { Column } from './tables.js' */
/** @typedef {{seq: number, inserted_at: string, topic: string, event: string, private: boolean, preview: string}} Found */

/** @type {Column<Found>[]} */
const columns = [
  ['Time', (m) => time(m.inserted_at)],
  ['Topic', (m) => row(h('span', { class: 'clip', title: m.topic }, code(m.topic)), !m.private && badge('public'))],
  ['Event', (m) => h('span', { class: 'clip' }, m.event)],
  ['Payload', (m) => h('code', { class: 'muted' }, m.preview), 'wide'],
  ['', (m) => button('Open', () => openMessage('Message', `messages/${m.seq}`), 'small'), 'actions'],
]

/** A field's local time in UTC, without seconds, which the API takes for the whole minute. @param {string | undefined} local */
const minuteOf = (local) => local && (new Date(local).toJSON()?.replace(':00.000Z', 'Z') ?? local)

/** @param {import('./forms.js').Values} values */
function searchFor(values) {
  if (new Date(values.until) < new Date(values.since)) throw new Refusal({ field: 'until', error: 'This must not be before From' })
  go(`#/messages?${queryOf(Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()])))}`)
}

/** @type {import('./main.js').View} */
export function messages({ query }, signal) {
  const { topic, event, id, since, until } = query
  const search = form(searchFor,
    input('Topic', 'topic', { value: topic, placeholder: 'order:%', 'data-search': true }),
    input('Event', 'event', { value: event }),
    input('Id', 'id', { value: id }),
    input('From', 'since', { type: 'datetime-local', value: since }),
    input('To', 'until', { type: 'datetime-local', value: until }),
    submit('Search'))
  search.className = 'filters'

  const nothing = () => Object.keys(query).length
    ? empty('No stored message matches',
      'Names are exact, and % in a topic stands for anything. Messages expire after their retention. What clients send is stored only on a channel that asks for it.',
      h('a', { href: '#/messages' }, 'Show all messages'))
    : empty('No stored messages', 'Everything that SQL sends is kept here until its retention ends.',
      snippet(`select realtime.send('{"text": "Hi"}', 'greeting', 'hello');`))
  const found = listing('messages', columns, nothing, {
    signal, isSearch: true, params: { topic, event, id, since: minuteOf(since), until: minuteOf(until) },
    explain: (error) => !showAtField(search, error) && failure(error),
  })
  return [heading('Messages', 'What is stored, newest first.'), h('section', { class: 'card' }, search, found.element)]
}
