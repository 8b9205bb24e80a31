import { change, get } from './api.js'
import { h } from './dom.js'
import { dialog, form, input, submit } from './forms.js'
import { badge, button, card, code, empty, heading, listing, row, snippet, toast } from './parts.js'

/** @import { Column } from './parts.js' */
/**
 * @typedef {{table: string, kind: 'watch' | 'changes', topic: string | null, operations: string[], columns: string[] | null, condition: string | null,
 *   private: boolean | null, paused: boolean, problem: string | null}} Table
 * @typedef {{table: string, name: string, command: string, permissive: boolean, roles: string[], using: string | null,
 *   with_check: string | null, shipped: boolean}} Policy
 */

const watchExample = `select realtime.watch('public.orders', 'order:{id}');`
const policyExample = `create policy "own topic" on realtime.messages for select to authenticated
  using (realtime.topic() = 'user:' || realtime.subject());`

/** The bridge has no rights on an application's tables or policies, so these are for a migration. @param {string} title @param {string} who @param {string} sql */
const howTo = (title, who, sql) => button(title, () => dialog(title, h('p', {}, `Run this as ${who}, best in a migration:`), snippet(sql)), 'small')

/** @param {boolean} allPaused */
function tables(allPaused) {
  /** @type {Column<Table>[]} */
  const columns = [
    ['Table', (w) => code(w.table)],
    ['Topic', (w) => (w.kind === 'changes' ? badge('postgres_changes') : row(code(w.topic), !w.private && badge('public')))],
    ['Sends', (w) => [w.operations.join(', '), w.columns && `of ${w.columns.join(', ')}`, w.condition && `when ${w.condition}`].filter(Boolean).join(' '), 'wide'],
    ['State', (w) => (w.problem ? badge(w.problem, 'bad') : w.paused || allPaused ? badge(w.paused ? 'paused' : 'all paused', 'warn') : badge('sending', 'good'))],
    ['', (w) => button(w.paused ? 'Resume' : 'Pause',
      () => change('PATCH', `tables/${encodeURIComponent(w.table)}`, { paused: !w.paused }).then(list.reload), 'small'), 'actions'],
  ]
  const list = listing('tables', columns,
    () => empty('No table is watched', 'One call, as the table’s owner, makes every change to it a message.', snippet(watchExample)))
  return card('Tables that send', howTo('Watch a table', 'the table’s owner', watchExample), list.element)
}

function policies() {
  /** @type {Column<Policy>[]} */
  const columns = [
    ['Name', (p) => row(p.name, p.shipped && badge('built in'), !p.permissive && badge('restrictive', 'warn'))],
    ['On', (p) => `${p.command.toLowerCase()} ${p.table}`],
    ['Roles', (p) => p.roles.join(', ')],
    ['Condition', (p) => h('code', { class: 'wrap' }, [...new Set([p.using, p.with_check])].filter(Boolean).join('\ncheck: ')), 'wide'],
  ]
  const list = listing('policies', columns, () => empty('No policies', 'Run pgcast migrate to put the built-in ones back.'))
  return card('Policies', howTo('Add a policy', 'the owner of schema realtime', policyExample), list.element)
}

/** Postgres prints 72 hours as 72:00:00. @param {string} interval */
const spoken = (interval) => interval.replace(/(\d+):(\d\d):00$/, (_, hours, minutes) =>
  [+hours && `${+hours} hours`, +minutes && `${+minutes} minutes`].filter(Boolean).join(' ') || '0')

/** @param {Record<string, string>} settings */
function retention(settings) {
  /** @param {string} label @param {string} name */
  const period = (label, name) => input(label, name, {
    required: true, value: spoken(settings[name]), pattern: '\\s*0\\s*|.*[A-Za-z:].*', title: 'A number with its unit, such as 3 days',
  })
  const fields = form((values) => change('PATCH', 'settings', values).then(() => toast('Saved')),
    period('Messages', 'retention'), period('Pending deliveries and dead letters', 'webhook_retention'),
    period('Webhook log', 'webhook_log_retention'), submit('Save'))
  fields.className = 'filters'
  return card('Retention', 'a shorter time deletes what is older', fields)
}

/** @type {import('./main.js').View} */
export async function database() {
  const settings = await get('settings')
  return [heading('Database', 'What sends, who may listen, and how long it is kept.'), tables(settings.paused), policies(), retention(settings)]
}
