import { call, get, queryOf } from './api.js'
import { answer, attemptColumns } from './attempts.js'
import { every, h } from './dom.js'
import { count, counted } from './format.js'
import { openMessage } from './message-dialog.js'
import { badge, button, card, code, described, empty, facts, failure, heading, refill, row, time, toast } from './parts.js'
import { holdWarning } from './status.js'
import { listing, refreshMs } from './tables.js'
import { createWebhook, deleteWebhook, editWebhook, endpointOf, eventNames, rotateSecret } from './webhook-forms.js'

/** @import { Column } from './tables.js' */
/** @import { Webhook } from './webhook-forms.js' */
/** @typedef {{failed_at: string, message_id: string, topic: string, event: string, attempts: number, status: number | null, error: string | null}} DeadLetter */

/** @param {Webhook} hook */
const stateOf = ({ state, held }) => (state === 'active' ? badge(held ? 'held' : state, held ? 'warn' : 'good') : badge(state, state === 'paused' ? 'warn' : 'bad'))

/** A test event is not stored, so it gets no link. @param {{topic: string, event: string, message_id: string}} delivery */
const messageOf = ({ topic, event, message_id }) =>
  h(event === 'pgcast:test' ? 'span' : 'a', { class: 'clip', href: `#/messages?${queryOf({ topic, id: message_id })}` }, code(topic), ' ', event)

/** @param {AbortSignal} signal */
function all(signal) {
  /** @returns {HTMLElement} */
  const create = () => button('New webhook', () => createWebhook(list.reload), 'primary')
  /** @type {Column<Webhook>[]} */
  const columns = [
    ['Id', (w) => h('a', { href: `#/webhooks/${w.id}` }, `#${w.id}`)],
    ['Topics', (w) => h('a', { class: 'clip', href: `#/webhooks/${w.id}` }, code(w.channel))],
    ['Endpoint', (w) => described(code(endpointOf(w)), w.description), 'wide'],
    ['State', (w) => row(stateOf(w), w.old_secret_until && badge('two secrets'), w.events_problem && badge('check events', 'warn'))],
    ['Pending', (w) => count(w.pending), 'number'],
    ['Dead letters', (w) => (w.dead_letters ? badge(count(w.dead_letters), 'bad') : 0), 'number'],
  ]
  const list = listing('webhooks', columns,
    () => empty('No webhooks yet', 'A webhook posts each stored message of some topics to your URL: signed, in order, and retried.', create()),
    { signal, key: (w) => w.id })
  return [heading('Webhooks', 'Messages, posted to your servers.', create()), holdWarning(signal), h('section', { class: 'card' }, list.element)]
}

/** @param {Webhook} hook */
const summary = (hook) => facts([
  ['State', row(stateOf(hook), hook.state === 'disabled' && 'The endpoint answered 410 Gone.', hook.state !== 'active' && 'Deliveries wait until you resume.')],
  ['Topics', code(hook.channel)],
  ['Endpoint', row(code(endpointOf(hook)), hook.description)],
  ['Events', h('div', {}, eventNames(hook.events), hook.events_problem && h('div', { class: 'toned warn' }, `${hook.events_problem}.`))],
  ['Secret', hook.old_secret_until ? row('Rotated. The old secret also signs until', time(hook.old_secret_until)) : 'One secret signs.'],
  ['Headers', hook.header_names.length ? code(hook.header_names.join(', ')) : 'No headers of its own'],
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
    toast(done(await call('POST', `${path}/${name}`, body)))
    await reload()
  }
  /** @param {object} [which] */
  const redeliver = (which) => command('redeliver', ({ queued }) => `Queued ${counted(queued, 'message')} again`, which)

  /** @param {Webhook} hook */
  function show(hook) {
    const before = shown
    shown = hook
    refill(about, summary(hook))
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

  /** Only the latest request's answer is shown, since an earlier one would bring back the old state. */
  async function reloadSettings() {
    const request = ++requests
    /** @type {Webhook | Error} */
    const hook = await get(path).catch((error) => error)
    if (request !== requests) return
    if (!(hook instanceof Error)) return show(hook)
    shown = undefined
    refill(actions)
    refill(about, failure(hook))
  }

  /** @type {Column<DeadLetter>[]} */
  const letterColumns = [
    ['Failed', (d) => time(d.failed_at)],
    ['Message', messageOf],
    ['Tries', (d) => d.attempts, 'number'],
    ['Last answer', answer, 'wide'],
    ['', (d) => row(
      button('Open', () => openMessage('Dead letter', `${path}/dead-letters/${d.message_id}`), 'small'),
      button('Redeliver', redeliver({ message_id: d.message_id }), 'small')), 'actions'],
  ]
  const letters = listing(`${path}/dead-letters`, letterColumns, () => h('p', { class: 'muted padded' }, 'None. A message lands here when its last retry has failed.'),
    { signal, key: (d) => d.message_id })
  const log = listing(`${path}/log`, attemptColumns(['Message', messageOf]), () => empty('No attempts yet', 'Send a test to see how the endpoint answers.'), { signal })
  const reload = () => Promise.all([reloadSettings(), letters.reload(), log.reload()])
  every(refreshMs, signal, reloadSettings)

  return [
    heading(`Webhook #${id}`, 'Its settings, and what became of each request.', actions),
    holdWarning(signal),
    card('Settings', '', about),
    card('Dead letters', button('Redeliver all', redeliver(), 'small'), letters.element),
    card('Log', 'newest first', log.element),
  ]
}

/** @type {import('./main.js').View} */
export const webhooks = ({ id }, signal) => (id ? one(id, signal) : all(signal))
