import { call, get } from './api.js'
import { h } from './dom.js'
import { confirmed, dialog } from './forms.js'
import { badge, button, card, code, empty, heading, row, snippet } from './parts.js'
import { retention } from './retention.js'
import { pauseWarning } from './status.js'
import { listing } from './tables.js'

/** @import { Column } from './tables.js' */
/**
 * @typedef {{table: string, kind: 'watch' | 'changes', name: string | null, topic: string | null, operations: string[], columns: string[] | null,
 *   condition: string | null, private: boolean | null, live: boolean | null, paused: boolean, all_paused: boolean, problem: string | null,
 *   notice: string | null, fix: string | null}} Table
 * @typedef {{table: string, name: string, command: string, permissive: boolean, roles: string[], using: string | null,
 *   with_check: string | null, shipped: boolean}} Policy
 */

const watchExample = `select realtime.watch('public.orders', 'order:{id}');`
const policyExample = `-- Each signed-in user may read their own topic, and no other.
create policy "own topic" on realtime.messages for select to authenticated
  using (realtime.topic() = 'user:' || realtime.subject());`

/** A node has no rights on an application's tables or policies, so the page can only show the SQL. @param {string} title @param {string} who @param {string} sql */
const howTo = (title, who, sql) => button(title, () => dialog(title, h('p', {}, `Run this as ${who}, best in a migration:`), snippet(sql)), 'small')

/** @param {Table} table */
function stateOf({ problem, paused, all_paused }) {
  if (problem) return badge('needs repair', 'bad')
  return paused || all_paused ? badge(paused ? 'paused' : 'all paused', 'warn') : badge('sending', 'good')
}

/** @param {Table} w */
const whatItSends = (w) => h('div', { class: 'wrap' },
  [w.operations.join(', '), w.columns && `of ${w.columns.join(', ')}`, w.condition && `when ${w.condition}`].filter(Boolean).join(' '),
  w.problem && h('div', { class: 'toned bad' }, `Changes are lost: ${w.problem}.`), w.notice && h('div', { class: 'muted' }, `Harmless: ${w.notice}.`))

/** @param {string} table */
const confirmPause = (table) => confirmed('Pause table', 'Pause and discard changes',
  h('p', {}, 'While ', code(table), ' is paused, its changes are discarded, not queued. That goes for all of its watches and for postgres_changes.'),
  h('p', {}, 'Subscribers and webhooks never get those changes. The table itself can still be written.'))

/** @param {AbortSignal} signal */
function tables(signal) {
  /** @param {Table} w */
  async function toggle({ table, paused }) {
    if (!paused && !(await confirmPause(table))) return
    await call('PATCH', `tables/${encodeURIComponent(table)}`, { paused: !paused })
    await list.reload()
  }
  /** @type {Column<Table>[]} */
  const columns = [
    ['Table', (w) => h('div', {}, code(w.table), w.name && w.name !== 'default' && h('div', { class: 'muted' }, w.name))],
    ['Topic', (w) => (w.kind === 'changes' ? badge('postgres_changes') : row(code(w.topic), !w.private && badge('public'), w.live && badge('live')))],
    ['Sends', whatItSends, 'wide'],
    ['State', stateOf],
    ['', (w) => row(w.fix && howTo('Repair', 'the table’s owner', w.fix), button(w.paused ? 'Resume' : 'Pause', () => toggle(w), 'small')), 'actions'],
  ]
  const list = listing('tables', columns,
    () => empty('No table is watched', 'One call, as the table’s owner, makes every change to it a message.', snippet(watchExample)),
    { signal, key: (w) => [w.table, w.kind, w.name].join() })
  return card('Tables that send', howTo('Watch a table', 'the table’s owner', watchExample), list.element)
}

/** @param {AbortSignal} signal */
function policies(signal) {
  /** @type {Column<Policy>[]} */
  const columns = [
    ['Name', (p) => row(h('span', { class: 'clip', title: p.name }, p.name), p.shipped && badge('built in'), !p.permissive && badge('restrictive', 'warn'))],
    ['On', (p) => `${p.command.toLowerCase()} ${p.table}`],
    ['Roles', (p) => p.roles.join(', ')],
    ['Condition', (p) => h('code', { class: 'wrap' }, [...new Set([p.using, p.with_check])].filter(Boolean).join('\ncheck: ')), 'wide'],
  ]
  const list = listing('policies', columns, () => empty('No policies', 'Run pgcast migrate to put the built-in ones back.'), { signal })
  return card('Policies', howTo('Add a policy', 'the owner of schema realtime', policyExample), list.element)
}

/** @type {import('./main.js').View} */
export async function database(_, signal) {
  const settings = await get('settings')
  return [heading('Database', 'What sends, who may listen, and how long it is kept.'), pauseWarning(signal), tables(signal), policies(signal), retention(settings, signal)]
}
