import { change, get, queryOf, RawJson, stream } from './api.js'
import { fill, h } from './dom.js'
import { bytes, counted, indented, moment, sqlText } from './format.js'
import { checkbox, form, input, select, submit, textarea, valuesOf } from './forms.js'
import { badge, button, card, code, empty, failure, heading, row, snippet, toast } from './parts.js'

/** @import { Values } from './forms.js' */
/**
 * @typedef {{type: 'joined'} | {type: 'ended', code: string, error: string} | Received} Line
 * @typedef {{type: 'message' | 'presence', event: string, payload: string, bytes: number, truncated: boolean, binary: boolean,
 *   stored: boolean, id: string, sender: string}} Received
 */

const keptMessages = 200
const exampleClaims = '{"sub": "00000000-0000-0000-0000-000000000001"}'

/** @param {Values} values */
const clientOf = (values) => ({ topic: values.topic.trim(), private: 'private' in values, role: values.role, claims: new RawJson('Claims', values.claims) })

/** @param {Received} message @param {string} topic */
function entry(message, topic) {
  const details = h('details', {}, h('summary', {},
    h('time', {}, moment(Date.now())), h('b', {}, message.event), code(message.payload.slice(0, 300)),
    message.binary && badge('binary'), message.stored && badge('stored')))
  details.addEventListener('toggle', () => details.append(
    snippet(message.binary || message.truncated ? message.payload : indented(message.payload)),
    row(h('span', { class: 'muted' }, bytes(message.bytes), message.truncated && ', of which 64 kB are shown', message.sender && `, from ${message.sender}`),
      message.stored && h('a', { href: `#/messages?${queryOf({ topic, id: message.id })}` }, 'Follow it to its webhooks'))), { once: true })
  return details
}

/** @param {{code: string, error: string}} reason @param {ReturnType<typeof clientOf>} client */
const refusal = (reason, client) => reason.code === 'Unauthorized'
  ? empty(`${client.role} may not read this topic`, 'A private topic is closed until a policy or a channel opens it. This policy would:',
    snippet(`create policy "may read" on realtime.messages for select to "${client.role}"\n  using (realtime.topic() = ${sqlText(client.topic)});`),
    h('a', { href: '#/channels' }, 'Or open it to signed-in users with a channel'))
  : failure(`${reason.error} (${reason.code})`)

/** @type {import('./main.js').View} */
export async function inspector({ query }, signal) {
  /** @type {string[]} */
  const roles = (await get('inspector/roles')).items
  const state = h('span', { role: 'status' }, badge('not joined'))
  const note = h('div', {}, empty('Join a topic', 'You get what a client with that role and those claims would get, under the same policies.'))
  const [feed, tally] = [h('div', { class: 'feed' }), h('span')]
  let [watching, received, frozen] = [new AbortController(), 0, false]
  signal.addEventListener('abort', () => watching.abort())

  /** @param {Received[]} messages @param {string} topic */
  function show(messages, topic) {
    if (!messages.length) return
    fill(tally, counted((received += messages.length), 'message'))
    if (frozen) return
    fill(note)
    feed.prepend(...messages.slice(-keptMessages).reverse().map((message) => entry(message, topic)))
    while (feed.childElementCount > keptMessages) feed.lastChild?.remove()
  }

  /** @param {ReturnType<typeof clientOf>} client @param {boolean} presence @param {AbortSignal} left */
  async function watch(client, presence, left) {
    let [joined, ending] = [false, failure('The connection was lost. Join again.')]
    try {
      /** @type {AsyncGenerator<Line[]>} */
      const arrivals = stream('inspector/watch', { ...client, presence }, left)
      for await (const lines of arrivals) {
        if (lines[0]?.type === 'joined') {
          joined = true
          fill(state, badge(`joined as ${client.role}`, 'good'))
          fill(note, empty('Waiting for messages', 'Send one with the form, or from psql:',
            snippet(`select realtime.send('{"text": "Hi"}', 'greeting', ${sqlText(client.topic)}, ${client.private});`)))
        }
        show(lines.filter((line) => 'payload' in line), client.topic)
        for (const line of lines) if (line.type === 'ended') ending = refusal(line, client)
      }
    } catch (error) {
      if (!joined) ending = failure(error)
    }
    if (left.aborted) return
    fill(state, badge(joined ? 'ended' : 'refused', 'bad'))
    fill(note, ending)
  }

  function leave() {
    watching.abort()
    fill(state, badge('not joined'))
    fill(note)
  }
  function clear() {
    received = 0
    for (const part of [feed, tally]) fill(part)
  }

  const who = form((values) => {
    const client = clientOf(values)
    leave()
    clear()
    watching = new AbortController()
    watch(client, 'presence' in values, watching.signal)
  },
  input('Topic', 'topic', { required: true, value: query.topic, placeholder: 'room:7', 'data-search': true }),
  select('Role', 'role', roles.map((role) => [role, role]), query.role ?? 'service_role'),
  textarea('Claims', 'claims', { rows: 5, value: exampleClaims, help: 'What policies see in auth.jwt().' }),
  row(checkbox('Private', 'private', query.public === undefined), checkbox('Presence', 'presence', false)),
  row(submit('Join'), button('Leave', leave)))

  const what = form(async (values) => {
    if (!who.reportValidity()) return
    const client = clientOf(valuesOf(who))
    const message = { topic: client.topic, private: client.private, event: values.event.trim(), payload: new RawJson('Payload', values.payload) }
    await (values.via === 'sql' ? change('POST', 'messages', message) : change('POST', 'inspector/send', { ...client, ...message }))
    toast('Sent')
  },
  input('Event', 'event', { required: true, value: 'greeting' }),
  select('From', 'via', [['client', 'This client, under its policies'], ['sql', 'The database, with realtime.send']], 'client'),
  textarea('Payload', 'payload', { rows: 2, value: '{"text": "Hi"}' }),
  row(submit('Send'), h('small', {}, 'or Ctrl+Enter')))
  what.className = 'compose'

  const freeze = button('Freeze', () => (freeze.ariaPressed = String((frozen = !frozen))), 'small')
  return [
    heading('Inspector', 'Join a topic as any role, watch it, and send to it.'),
    h('div', { class: 'bench' },
      card('Client', state, who),
      h('div', { class: 'stack' }, card('Send', '', what), card('Received', row(tally, freeze, button('Clear', clear, 'small')), note, feed))),
  ]
}
