import { call, queryOf } from './api.js'
import { h } from './dom.js'
import { bytes } from './format.js'
import { checkbox, editsOf, form, formDialog, input, select, submit, valuesOf } from './forms.js'
import { badge, button, code, described, empty, heading, row } from './parts.js'
import { go } from './route.js'
import { listing } from './tables.js'

/** @import { Values } from './forms.js' */
/** @import { Column } from './tables.js' */
/** @typedef {{id?: string, pattern: string, description: string | null, enabled: boolean, access: string, store_client_messages: boolean, max_payload_bytes: number}} Channel */

/** @type {Record<string, string>} */
const accesses = { policies: 'Only as policies allow', subscribe: 'Every signed-in user may subscribe', publish: 'Every signed-in user may subscribe and publish' }

/** @type {Channel} */
const blank = { pattern: '', description: '', enabled: true, access: 'policies', store_client_messages: true, max_payload_bytes: 65536 }

/** @param {Values} values */
const settingsOf = (values) => ({
  ...values, pattern: values.pattern.trim(), max_payload_bytes: Number(values.max_payload_bytes), store_client_messages: 'store_client_messages' in values,
})

/** @param {Channel} channel @param {() => unknown} after */
function edit(channel, after) {
  /** @param {Values} values @returns {Promise<unknown>} */
  const save = (values) => (channel.id ? call('PATCH', `channels/${channel.id}`, editsOf(channel, before, settingsOf(values))) : call('POST', 'channels', settingsOf(values)))
  const fields = formDialog({ title: channel.id ? 'Edit channel' : 'New channel', action: channel.id ? 'Save' : 'Create', save, after },
    input('Pattern', 'pattern', { required: true, value: channel.pattern, placeholder: 'room:%', help: '% stands for any run of characters.' }),
    input('Description', 'description', { value: channel.description }),
    select('Access', 'access', Object.entries(accesses), channel.access),
    input('Largest client payload, in bytes', 'max_payload_bytes', { type: 'number', required: true, min: 1, max: 3000000, value: channel.max_payload_bytes }),
    checkbox('Store what clients send', 'store_client_messages', channel.store_client_messages, 'Stored messages can be replayed, resumed and searched.'))
  const before = settingsOf(valuesOf(fields))
}

/** @param {Channel} channel @param {() => unknown} after */
function remove(channel, after) {
  formDialog({ title: 'Delete channel', action: 'Delete', danger: true, after, save: () => call('DELETE', `channels/${channel.id}`) },
    h('p', {}, 'The topics of ', code(channel.pattern), ' then follow the next channel that matches, or policies alone. Stored messages stay.'))
}

/** @type {import('./main.js').View} */
export function channels({ query }, signal) {
  const reload = () => list.reload()
  const create = () => button('New channel', () => edit(blank, reload), 'primary')
  /** @type {Column<Channel>[]} */
  const columns = [
    ['Pattern', (c) => described(code(c.pattern), c.description), 'wide'],
    ['State', (c) => (c.enabled ? badge('enabled', 'good') : badge('disabled', 'warn'))],
    ['Access', (c) => h('span', { title: accesses[c.access] }, c.access)],
    ['Client messages', (c) => `${c.store_client_messages ? 'stored' : 'not stored'}, up to ${bytes(c.max_payload_bytes)}`],
    ['', (c) => row(
      h('a', { class: 'button small', href: `#/inspector?${queryOf({ topic: c.pattern.replaceAll('%', 'test'), role: 'authenticated' })}` }, 'Test'),
      button('Edit', () => edit(c, reload), 'small'),
      button(c.enabled ? 'Disable' : 'Enable', () => call('PATCH', `channels/${c.id}`, { enabled: !c.enabled }).then(reload), 'small'),
      button('Delete', () => remove(c, reload), 'small')), 'actions'],
  ]
  const nothing = () => query.search
    ? empty('No channel matches', 'The search looks for your text anywhere in the pattern.', h('a', { href: '#/channels' }, 'Show all channels'))
    : empty('No channels yet', 'Topics work without one. A channel opens a pattern of private topics to signed-in users, and stores what they send.', create())
  const list = listing('channels', columns, nothing, { signal, params: { search: query.search }, key: (c) => c.id })

  const search = form((values) => go(`#/channels?${queryOf({ search: values.search.trim() })}`),
    input('Find a pattern', 'search', { value: query.search, 'data-search': true }), submit('Search', ''))
  search.className = 'filters'
  return [heading('Channels', 'Access and storage for patterns of private topics.', create()), h('section', { class: 'card' }, search, list.element)]
}
