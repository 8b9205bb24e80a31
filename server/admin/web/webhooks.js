import { change, get, queryOf } from './api.js'
import { answer, attemptColumns } from './attempts.js'
import { every, h } from './dom.js'
import { count, counted } from './format.js'
import { badge, button, card, code, empty, facts, failure, heading, listing, refill, row, time, toast } from './parts.js'
import { createWebhook, deleteWebhook, editWebhook, rotateSecret } from './webhook-forms.js'

/** @import { Column } from './parts.js' */
/** @import { Webhook } from './webhook-forms.js' */
/** @typedef {{failed_at: string, message_id: string, topic: string, event: string, attempts: number, status: number | null, error: string | null}} DeadLetter */

const refreshMs = 2000

/** @param {Webhook} hook */
const stateOf = ({ state }) => badge(state, state === 'active' ? 'good' : state === 'paused' ? 'warn' : 'bad')

/** A test is no stored message, so it has no link. @param {{topic: string, event: string, message_id: string}} delivery */
const messageOf = ({ topic, event, message_id }) =>
  h(event === 'pgcast:test' ? 'span' : 'a', { class: 'clip', href: `#/messages?${queryOf({ topic, id: message_id })}` }, code(topic), ' ', event)

/** @param {AbortSignal} signal */
function all(signal) {
  /** @returns {HTMLElement} */
  const create = () => button('New webhook', () => createWebhook(list.reload), 'primary')
  /** @type {Column<Webhook>[]} */
  const columns = [
    ['Topics', (w) => h('a', { class: 'clip', href: `#/webhooks/${w.id}` }, code(w.channel))],
    ['Endpoint', (w) => row(code(w.origin), h('span', { class: 'muted' }, w.description)), 'wide'],
    ['State', stateOf],
    ['Pending', (w) => count(w.pending), 'number'],
    ['Dead letters', (w) => (w.dead_letters ? badge(count(w.dead_letters), 'bad') : 0), 'number'],
  ]
  const list = listing('webhooks', columns,
    () => empty('No webhooks yet', 'A webhook posts each stored message of some topics to your URL: signed, in order, and retried.', create()))
  every(refreshMs, signal, list.reload)
  return [heading('Webhooks', 'Messages, posted to your servers.', create()), h('section', { class: 'card' }, list.element)]
}

/** @param {Webhook} hook */
const summary = (hook) => facts([
  ['State', row(stateOf(hook), hook.state === 'disabled' && 'The endpoint answered 410 Gone.', hook.state !== 'active' && 'Deliveries wait until you resume.')],
  ['Topics', code(hook.channel)],
  ['Endpoint', row(code(hook.origin), hook.description)],
  ['Events', hook.events.join(', ') || 'all'],
  ['Headers', hook.header_names.join(', ') || 'none'],
  ['Delivery', [`${hook.concurrency} at a time`, hook.ordered && 'in order', hook.envelope && 'in an envelope', hook.client_messages && 'with client messages'].filter(Boolean).join(', ')],
  ['Backlog', `${count(hook.pending)} pending, ${counted(hook.dead_letters, 'dead letter')}`],
])

/** @param {string} id @param {AbortSignal} signal */
function one(id, signal) {
  const path = `webhooks/${id}`
  const [actions, toggle, about] = [h('div', { class: 'row' }), h('span'), h('div', { class: 'padded' })]
  /** @type {Webhook | undefined} */
  let shown
  let requests = 0

  /** @param {string} name @param {(result: any) => string} done @param {object} [body] */
  const command = (name, done, body) => async () => {
    toast(done(await change('POST', `${path}/${name}`, body)))
    await reload()
  }
  /** @param {object} [which] */
  const redeliver = (which) => command('redeliver', ({ queued }) => `Queued ${counted(queued, 'message')} again`, which)

  /** @param {Webhook} hook */
  function show(hook) {
    const before = shown
    shown = hook
    if (JSON.stringify(hook) !== JSON.stringify(before)) refill(about, summary(hook))
    // A button that is replaced while it is pressed loses the click.
    if (hook.state === before?.state) return
    refill(toggle, hook.state === 'active' ? button('Pause', command('pause', () => 'Paused')) : button('Resume', command('resume', () => 'Resumed')))
    if (before) return
    refill(actions,
      button('Send a test', command('test', () => 'Test queued'), 'primary'),
      toggle,
      button('Edit', () => editWebhook(shown ?? hook, reload)),
      button('Rotate secret', () => rotateSecret(shown ?? hook, reload)),
      button('Delete', () => deleteWebhook(shown ?? hook)))
  }

  /** An answer that a later request has overtaken would bring back the old state. */
  async function reloadSettings() {
    const request = ++requests
    /** @type {Webhook | Error} */
    const hook = await get(path).catch((error) => error)
    if (request !== requests) return
    if (!(hook instanceof Error)) return show(hook)
    shown = undefined
    refill(about, failure(hook))
  }

  /** @type {Column<DeadLetter>[]} */
  const letterColumns = [
    ['Failed', (d) => time(d.failed_at)],
    ['Message', messageOf],
    ['Tries', (d) => d.attempts, 'number'],
    ['Last answer', answer, 'wide'],
    ['', (d) => button('Redeliver', redeliver({ message_id: d.message_id }), 'small'), 'actions'],
  ]
  const letters = listing(`${path}/dead-letters`, letterColumns, () => h('p', { class: 'muted padded' }, 'None. A message lands here when its last retry has failed.'))
  const log = listing(`${path}/log`, attemptColumns(['Message', messageOf]), () => empty('No attempts yet', 'Send a test to see how the endpoint answers.'))
  const reload = () => Promise.all([reloadSettings(), letters.reload(), log.reload()])
  every(refreshMs, signal, reload)

  return [
    heading(`Webhook #${id}`, 'Its settings, and what became of each request.', actions),
    card('Settings', '', about),
    card('Dead letters', button('Redeliver all', redeliver(), 'small'), letters.element),
    card('Log', 'newest first', log.element),
  ]
}

/** @type {import('./main.js').View} */
export const webhooks = ({ id }, signal) => (id ? one(id, signal) : all(signal))
