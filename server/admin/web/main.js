// Signing in, the frame around the pages, and the keyboard.
import { isSignedIn, sessionSignal, signIn, signOut, wasCancelled } from './api.js'
import { channels } from './channels.js'
import { database } from './database.js'
import { fill, h, svg } from './dom.js'
import { counted, moment } from './format.js'
import { dialog, form, input, submit } from './forms.js'
import { inspector } from './inspector.js'
import { messages } from './messages.js'
import { overview } from './overview.js'
import { badge, button, code, facts, failure, ignoreRepeats, notice, refill } from './parts.js'
import { currentRoute, go } from './route.js'
import { concerns, followStatus, onStatus, status } from './status.js'
import { webhooks } from './webhooks.js'

/** @typedef {(route: import('./route.js').Route, left: AbortSignal) => Node[] | Promise<Node[]>} View */

/** @type {[title: string, view: View, icon: string][]} */
const pages = [
  ['Overview', overview, 'M2 10h3.5l2.5-6 4 12 2.5-6H18'],
  ['Inspector', inspector, 'M9 3a6 6 0 1 0 0 12A6 6 0 0 0 9 3m4.5 10.5L17 17'],
  ['Messages', messages, 'M3 4h14v10H9l-4 3v-3H3z'],
  ['Channels', channels, 'M8 3 6 17m8-14-2 14M3.5 7.5H17m-14 5h13.5'],
  ['Webhooks', webhooks, 'M17 3 3 8.5l6 2.5 2.5 6zM9 11l8-8'],
  ['Database', database, 'M4 5c0-3 12-3 12 0S4 8 4 5v10c0 3 12 3 12 0V5M4 10c0 3 12 3 12 0'],
]
const app = /** @type {HTMLElement} */ (document.getElementById('app'))
const brand = () => h('div', { class: 'brand' }, h('img', { src: 'icon.svg', alt: '' }), 'pgcast')
let visit = new AbortController()
let showPage = async () => {}

function switchTheme() {
  const root = document.documentElement
  const isDark = root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches
  localStorage.setItem('pgcast.theme', (root.dataset.theme = isDark ? 'light' : 'dark'))
}

const showShortcuts = () => dialog('Keyboard', facts([
  ['1 to 6', 'Go to a page'], ['/', 'Go to the topic or search field'], ['Ctrl+Enter', 'Submit a form'],
  ['t', 'Switch between light and dark'], ['?', 'Show this list'], ['Esc', 'Close a dialog, or leave a field'],
]))

/** @returns {HTMLElement | null} */
const searchField = () => document.querySelector('[data-search]')

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog')) return
  if (event.target instanceof HTMLElement && event.target.matches('input, textarea, select')) {
    if (event.key === 'Escape') event.target.blur()
    return
  }
  const page = pages[Number(event.key) - 1]
  const action = page ? () => go(`#/${page[0].toLowerCase()}`) : { '/': () => searchField()?.focus(), t: switchTheme, '?': showShortcuts }[event.key]
  if (!action) return
  event.preventDefault()
  action()
}

function health() {
  const now = status.samples.at(-1)
  if (status.error) return badge('no answer', 'bad')
  if (!now) return badge('connecting')
  const found = concerns(now).length
  return found ? badge(counted(found, 'warning'), 'warn') : badge(`${counted(now.nodes.length, 'node')} up`, now.nodes.length ? 'good' : 'warn')
}

/** Says, above every page, that what the page shows is no longer current. */
function outage() {
  const last = status.samples.at(-1)
  return status.error && notice('bad', status.error.message, last && `What you see is from ${moment(last.at)} or earlier. The dashboard keeps trying.`)
}

function leavePage() {
  visit.abort()
  for (const open of document.querySelectorAll('dialog')) open.close()
}

function showDashboard() {
  const session = sessionSignal()
  const [banner, content, state] = [h('div', { class: 'stack' }), h('div', { class: 'stack' }), h('a', { href: '#/overview' })]
  const links = pages.map(([title, , icon], i) => h('a', { href: `#/${title.toLowerCase()}` },
    svg('svg', { viewBox: '0 0 20 20', 'aria-hidden': 'true' }, svg('path', { d: icon })), title, h('kbd', { 'aria-hidden': 'true' }, i + 1)))
  fill(app, h('aside', {}, brand(), h('nav', { 'aria-label': 'Pages' }, ...links),
    h('footer', {}, state, button('Light or dark', switchTheme, 'quiet'), button('Keyboard', showShortcuts, 'quiet'), button('Sign out', () => signOut(), 'quiet'))),
  h('main', {}, banner, content))
  followStatus(session)
  onStatus(session, () => {
    refill(state, health())
    refill(banner, outage())
    content.classList.toggle('stale', !!status.error)
  })
  addEventListener('keydown', onKey, { signal: session })

  showPage = async () => {
    leavePage()
    const [route, { signal }] = [currentRoute(), (visit = new AbortController())]
    const index = Math.max(0, pages.findIndex(([title]) => title.toLowerCase() === route.page))
    const wasSearching = !!document.activeElement?.closest('.filters')
    links.forEach((link, i) => (link.ariaCurrent = i === index ? 'page' : null))
    document.title = `${pages[index][0]} · pgcast`
    const parts = await Promise.resolve(pages[index][1](route, signal)).catch((error) => [failure(error), button('Try again', () => go())])
    if (signal.aborted) return
    const start = fill(content, ...parts).querySelector('h1')
    ;((wasSearching && searchField()) || start)?.focus()
  }
  showPage()
}

/** @param {unknown} [reason] */
function showSignIn(reason) {
  leavePage()
  document.getElementById('toasts')?.replaceChildren()
  showPage = async () => {}
  fill(app, h('div', { class: 'card sign-in' }, brand(), !!reason && failure(reason),
    form(({ key }) => signIn(key).then(showDashboard),
      input('Secret key or service_role token', 'key', { type: 'password', required: true, help: 'It is kept in this tab only.' }), submit('Sign in')),
    h('p', { class: 'muted' }, 'The key is ', code('PGCAST_SECRET_KEY'), '. For a token, run ', code('pgcast token --role service_role'), '.')))
  app.querySelector('input')?.focus()
}

/** Takes the key out of a link that signs in, and reports whether there was one. */
function followKeyLink() {
  if (!location.hash.startsWith('#key=')) return false
  const key = new URLSearchParams(location.hash.slice(1)).get('key') ?? ''
  history.replaceState(null, '', '#/overview')
  showSignIn()
  signIn(key).then(showDashboard, (error) => wasCancelled(error) || showSignIn(error))
  return true
}

document.documentElement.dataset.theme = localStorage.getItem('pgcast.theme') ?? ''
ignoreRepeats()
addEventListener('hashchange', () => followKeyLink() || showPage())
addEventListener('signedout', (event) => showSignIn(/** @type {CustomEvent} */ (event).detail))
if (!followKeyLink()) (isSignedIn() ? showDashboard : showSignIn)()
