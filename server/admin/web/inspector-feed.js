// The inspector's list of received messages.
import { queryOf } from './api.js'
import { fill, h } from './dom.js'
import { bytes, counted, indented, moment } from './format.js'
import { badge, button, code, row, snippet } from './parts.js'

/**
 * @typedef {{type: 'message' | 'presence', event: string, payload: string, bytes: number, truncated: boolean, binary: boolean,
 *   stored: boolean, id: string, sender: string}} Received
 * @typedef {{message: Received, topic: string, at: number}} Arrival
 */

const shownMessages = 200
/** Messages are drawn in batches, so that a busy topic does not freeze the page. */
const batchMs = 50

/** @param {Arrival} arrival */
function entry({ message, topic, at }) {
  const details = h('details', {}, h('summary', {},
    h('time', {}, moment(at)), h('b', {}, message.event), code(message.payload.slice(0, 300)),
    message.binary && badge('binary'), message.stored && badge('stored')))
  details.addEventListener('toggle', () => details.append(
    snippet(message.binary || message.truncated ? message.payload : indented(message.payload)),
    row(h('span', { class: 'muted' }, bytes(message.bytes), message.truncated && ', of which 64 kB are shown', message.sender && `, from ${message.sender}`),
      message.stored && h('a', { href: `#/messages?${queryOf({ topic, id: message.id })}` }, 'Follow it to its webhooks'))), { once: true })
  return details
}

/** While it is frozen, the feed holds what arrives, and shows that afterwards. */
export function messageFeed() {
  const [element, tally] = [h('div', { class: 'feed' }), h('span')]
  /** @type {Arrival[]} */
  let waiting = []
  let [received, held, frozen, isScheduled] = [0, 0, false, false]

  function draw() {
    isScheduled = false
    if (!frozen) {
      element.prepend(...waiting.reverse().map(entry))
      while (element.childElementCount > shownMessages) element.lastChild?.remove()
      waiting = []
      held = 0
    }
    fill(tally, received > 0 && counted(received, 'message'), held > 0 && `, ${held} new`, received > shownMessages && ` (the newest ${shownMessages} are kept)`)
  }

  /** @param {Received} message @param {string} topic */
  function add(message, topic) {
    received++
    held++
    if (waiting.push({ message, topic, at: Date.now() }) > shownMessages) waiting.shift()
    if (!isScheduled) setTimeout(draw, batchMs)
    isScheduled = true
  }

  function clear() {
    waiting = []
    received = held = 0
    fill(element)
    draw()
  }

  const freeze = button('Freeze', () => {
    freeze.ariaPressed = String((frozen = !frozen))
    draw()
  }, 'small')
  return { element, controls: row(tally, freeze, button('Clear', clear, 'small')), add, clear }
}
