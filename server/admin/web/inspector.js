import { call, get, RawJson, Refusal, sessionSignal, watchTopic } from './api.js'
import { fill, h } from './dom.js'
import { sqlText } from './format.js'
import { checkbox, form, input, select, submit, textarea, valuesOf } from './forms.js'
import { messageFeed } from './inspector-feed.js'
import { badge, button, card, empty, failure, heading, notice, row, snippet, toast } from './parts.js'
import { recall, remember } from './route.js'

/** @import { Values } from './forms.js' */
/**
 * @typedef {{type: 'joined'} | {type: 'ended', code: string, error: string} | import('./inspector-feed.js').Received} Line
 * @typedef {{level: 'ok' | 'warning' | 'failure', code: string, summary: string, fix?: string}} Finding
 * @typedef {ReturnType<typeof clientOf>} Client
 */

const exampleClaims = '{"sub": "00000000-0000-0000-0000-000000000001"}'

/** @param {Values} values */
const clientOf = (values) => ({ topic: values.topic.trim(), private: 'private' in values, role: values.role, claims: new RawJson('claims', values.claims) })

/** Sets the SQL in a finding's advice apart, to be copied. @param {Finding} finding */
function findingNotice({ level, summary, fix = '' }) {
  const [, before = fix, sql, after] = fix.match(/^(As [^:]+:) ((?:'[^']*'|"[^"]*"|[^'";])+;)(.*)$/s) ?? []
  return notice(level === 'failure' ? 'bad' : 'warn', summary, before, sql && snippet(sql), after)
}

/**
 * The failures and warnings that `pgcast explain` finds for a client. That a topic has no messages yet is no news here.
 * @param {Client} client @param {{write?: boolean, presence?: boolean}} [question]
 */
async function explain(client, question) {
  try {
    /** @type {{findings: Finding[]}} */
    const { findings } = await call('POST', 'inspector/explain', { ...client, ...question })
    return findings.filter(({ level, code }) => level !== 'ok' && code !== 'no_messages').map(findingNotice)
  } catch (error) {
    return [notice('warn', 'The cause could not be looked up.', /** @type {Error} */ (error).message)]
  }
}

/** @param {Client} client */
const waitingFor = (client) => empty('Waiting for messages', 'Send one with the form, or from psql:',
  snippet(`select realtime.send('{"text": "Hi"}', 'greeting', ${sqlText(client.topic)}, ${client.private});`))

/** Builds the page. Its join lasts until the session ends, whichever page is shown. @param {string[]} roles @param {AbortSignal} session */
function build(roles, session) {
  const feed = messageFeed()
  const [state, target] = [h('span', { role: 'status' }, badge('not joined')), h('span')]
  const [joinFindings, sendFindings] = [h('div', { class: 'stack findings' }), h('div', { class: 'stack findings' })]
  const note = h('div', {}, empty('Join a topic', 'You get what a client with that role and those claims would get, under the same policies.'))
  let join = new AbortController()
  /** @type {Client | null} */
  let joined = null

  /** @param {Client | null} client @param {HTMLElement} label */
  function setJoined(client, label) {
    joined = client
    fill(state, label)
    fill(target, client && `to the ${client.private ? 'private' : 'public'} topic ${client.topic}`)
  }

  /** @param {Client} client @param {boolean} presence @param {AbortSignal} left */
  async function watch(client, presence, left) {
    let reason = new Refusal({ error: 'The connection was lost', hint: 'Join again. A proxy must pass WebSockets on to /admin.' })
    /** @param {boolean} aboutPresence */
    async function showFindings(aboutPresence) {
      const found = [...await explain(client), ...(aboutPresence ? await explain(client, { presence }) : [])]
      if (!left.aborted) fill(joinFindings, ...new Map(found.map((finding) => [finding.textContent, finding])).values())
    }
    let explained = Promise.resolve()
    await watchTopic({ ...client, presence }, left, (/** @type {Line} */ line) => {
      if (line.type === 'ended') {
        reason = new Refusal({ ...line, hint: line.code })
      } else if (line.type === 'joined') {
        setJoined(client, badge(`joined as ${client.role}`, 'good'))
        fill(note, waitingFor(client))
        explained = showFindings(presence)
      } else {
        fill(note)
        feed.add(line, client.topic)
      }
    })
    if (left.aborted) return
    const outcome = joined ? 'ended' : reason.code ? 'refused' : 'not joined'
    setJoined(null, badge(outcome, 'bad'))
    fill(note, failure(reason))
    if (reason.code === 'Unauthorized') await explained.then(() => showFindings(false))
  }

  function leave() {
    join.abort()
    setJoined(null, badge('not joined'))
    for (const part of [note, joinFindings, sendFindings]) fill(part)
  }

  const who = form((values) => {
    const client = clientOf(values)
    leave()
    feed.clear()
    fill(state, badge('joining'))
    join = new AbortController()
    watch(client, 'presence' in values, AbortSignal.any([join.signal, session]))
  },
  input('Topic', 'topic', { required: true, placeholder: 'room:7', 'data-search': true }),
  select('Role', 'role', roles.map((role) => [role, role]), 'service_role'),
  textarea('Claims', 'claims', { rows: 5, value: exampleClaims, help: 'What policies see in auth.jwt().' }),
  row(checkbox('Private', 'private', true), checkbox('Presence', 'presence', false)),
  row(submit('Join'), button('Leave', leave)))
  who.onchange = () => remember('client', valuesOf(who))

  const what = form(async (values) => {
    if (!joined && !who.reportValidity()) return
    const client = joined ?? clientOf(valuesOf(who))
    const message = { topic: client.topic, private: client.private, event: values.event.trim(), payload: new RawJson('payload', values.payload) }
    fill(sendFindings)
    try {
      await (values.via === 'sql' ? call('POST', 'messages', message) : call('POST', 'inspector/send', { ...client, ...message }))
    } catch (error) {
      if (error instanceof Refusal && error.code === 'Unauthorized') fill(sendFindings, ...await explain(client, { write: true }))
      throw error
    }
    toast(`Sent to ${client.topic}`)
  },
  input('Event', 'event', { required: true, value: 'greeting' }),
  select('From', 'via', [['client', 'This client, under its policies'], ['sql', 'The database, with realtime.send']], 'client'),
  textarea('Payload', 'payload', { rows: 2, value: '{"text": "Hi"}' }),
  row(submit('Send'), h('small', {}, 'or Ctrl+Enter')))
  what.className = 'compose'

  /** @param {Values} values */
  function setClient(values) {
    for (const control of /** @type {NodeListOf<HTMLInputElement>} */ (who.querySelectorAll('[name]'))) {
      if (control.type === 'checkbox') control.checked = control.name in values
      else control.value = values[control.name]
    }
  }

  /** A reload or Back restores the form. A link to a topic starts anew. @param {import('./route.js').Route['query']} query */
  function open(query) {
    const remembered = recall('client')
    if (remembered) return setClient(remembered)
    if (query.topic) {
      leave()
      feed.clear()
      const { claims } = valuesOf(who)
      setClient({ topic: query.topic, role: query.role ?? 'service_role', claims, ...(query.public === undefined && { private: 'on' }) })
    }
    remember('client', valuesOf(who))
  }

  const element = h('div', { class: 'bench' },
    card('Client', state, who),
    h('div', { class: 'stack' }, card('Send', target, what, sendFindings), card('Received', feed.controls, note, joinFindings, feed.element)))
  return { element, open, session }
}

/** @type {ReturnType<typeof build> | undefined} */
let page

/** @type {import('./main.js').View} */
export async function inspector({ query }, signal) {
  if (!page || page.session.aborted) {
    const { items: roles } = await get('inspector/roles')
    signal.throwIfAborted()
    page = build(roles, sessionSignal())
  }
  page.open(query)
  return [heading('Inspector', 'Join a topic as any role, watch it, and send to it.'), page.element]
}
