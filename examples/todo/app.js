/** @typedef {{ id: number, title: string, done: boolean }} Todo */
/** @typedef {{ record: Todo | null, old_record: Todo | null }} Change */

/** @type {typeof import('@supabase/supabase-js')} */
const { createClient } = Reflect.get(window, 'supabase')
const form = document.forms[0]
const list = document.getElementsByTagName('ul')[0]
const statusLine = document.getElementsByTagName('p')[0]

/** @type {Map<number, HTMLLIElement>} */
const items = new Map()
/** The changes that arrive while the list is being fetched. @type {Change[] | undefined} */
let held

/** @type {(method: string, todo?: Partial<Todo>) => Promise<Todo[]>} */
async function call(method, todo) {
  const response = await fetch('/todos', { method, headers: { 'content-type': 'application/json' }, body: todo && JSON.stringify(todo) })
  if (!response.ok) throw new Error(await response.text())
  return response.json()
}

/** @param {Todo} todo */
function addItem({ id }) {
  const [item, label, box] = [document.createElement('li'), document.createElement('label'), document.createElement('input')]
  Object.assign(box, { type: 'checkbox', onchange: () => call('PATCH', { id, done: box.checked }) })
  label.append(box, ' ', document.createElement('span'))
  item.append(label, Object.assign(document.createElement('button'), { textContent: 'Delete', onclick: () => call('DELETE', { id }) }))
  items.set(id, list.appendChild(item))
  return item
}

/** @param {Change} change */
function apply({ record, old_record }) {
  if (record) {
    const item = items.get(record.id) ?? addItem(record)
    item.getElementsByTagName('input')[0].checked = record.done
    item.getElementsByTagName('span')[0].textContent = record.title
  } else if (old_record) {
    items.get(old_record.id)?.remove()
    items.delete(old_record.id)
  }
}

// Fetching after each join, and then applying what came meanwhile, leaves no gap.
async function load() {
  /** @type {Change[]} */
  const meanwhile = (held = [])
  const todos = await call('GET')
  if (held !== meanwhile) return
  held = undefined
  items.clear()
  list.replaceChildren()
  for (const change of [...todos.map((record) => ({ record, old_record: null })), ...meanwhile]) apply(change)
  statusLine.textContent = 'Live'
}

form.onsubmit = async (event) => {
  event.preventDefault()
  await call('POST', { title: String(new FormData(form).get('title')) })
  form.reset()
}
window.onunhandledrejection = ({ reason }) => (statusLine.textContent = String(reason))

const { url, token } = await (await fetch('/session')).json()
createClient(url, token)
  .channel('todos', { config: { private: true } })
  .on('broadcast', { event: '*' }, ({ payload }) => (held ? held.push(payload) : apply(payload)))
  .subscribe((status, error) => {
    if (status === 'SUBSCRIBED') load()
    else statusLine.textContent = `Not live: ${error?.message ?? status}`
  })
