import { connect } from 'pgcast'

/** @typedef {{ id: string, title: string, done: boolean, created_at: string }} Todo */
/** @typedef {(todos: Todo[]) => Todo[]} Guess What a write is expected to do to the list. */

const user = new URLSearchParams(location.search).get('user') ?? 'ada'
const form = document.forms[0]
const list = document.getElementsByTagName('ul')[0]
const [statusLine, alertLine] = document.getElementsByTagName('p')
const template = document.getElementsByTagName('template')[0]

/** @type {(path: string, method?: string, todo?: Partial<Todo>) => Promise<any>} */
async function call(path, method = 'GET', todo) {
  const headers = { 'content-type': 'application/json' }
  const response = await fetch(`${path}?${new URLSearchParams({ user })}`, { method, headers, body: todo && JSON.stringify(todo) })
  if (!response.ok) throw new Error(await response.text())
  return response.json()
}

const pgcast = connect(new URL('.', import.meta.resolve('pgcast')), { token: async () => (await call('/token')).token })
/** @type {import('pgcast').Live<Todo>} */
const todos = pgcast.live(`todos:${user}`, 'todos')

/** @type {Set<Guess>} The writes that the rows do not show yet. */
const guesses = new Set()
/** Writes reach the backend one at a time, in the order in which they were made. @type {Promise<unknown>} */
let lastRequest = Promise.resolve()

/**
 * Shows a write at once, and keeps it on show until the rows hold its transaction. If the
 * backend refuses it, dropping the guess is all that it takes to roll it back.
 *
 * @type {(method: string, todo: Partial<Todo>, guess: Guess) => Promise<void>}
 */
async function write(method, todo, guess) {
  alertLine.textContent = ''
  guesses.add(guess)
  render()
  const request = lastRequest.then(() => call('/todos', method, todo))
  lastRequest = request.catch(() => {})
  try {
    await todos.waitFor((await request).xid)
  } catch (error) {
    alertLine.textContent = /** @type {Error} */ (error).message
  }
  guesses.delete(guess)
  render()
}

form.onsubmit = (event) => {
  event.preventDefault()
  const todo = { id: crypto.randomUUID(), title: String(new FormData(form).get('title')), done: false, created_at: new Date().toISOString() }
  form.reset() // The second half of a double click finds the field empty.
  write('POST', todo, (all) => (all.some(({ id }) => id === todo.id) ? all : [...all, todo]))
}

/** @param {string} id */
function createItem(id) {
  const item = /** @type {HTMLLIElement} */ (template.content.children[0].cloneNode(true))
  const box = item.getElementsByTagName('input')[0]
  item.id = id
  box.onchange = () => {
    const done = box.checked
    write('PATCH', { id, done }, (all) => all.map((todo) => (todo.id === id ? { ...todo, done } : todo)))
  }
  item.getElementsByTagName('button')[0].onclick = ({ detail: clicks }) => {
    // By the second half of a double click, the next item has moved under the pointer.
    if (clicks < 2) write('DELETE', { id }, (all) => all.filter((todo) => todo.id !== id))
  }
  return item
}

// Elements are kept and updated, so that one with the keyboard's focus does not lose it.
function render() {
  const { rows, status, error } = todos.state
  const oldestFirst = rows.toSorted((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at))
  const shown = [...guesses].reduce((all, guess) => guess(all), oldestFirst)
  const ids = new Set(shown.map(({ id }) => id))
  for (const item of [...list.children]) if (!ids.has(item.id)) item.remove()
  shown.forEach(({ id, title, done }, place) => {
    const item = document.getElementById(id) ?? createItem(id)
    item.getElementsByTagName('input')[0].checked = done
    item.getElementsByTagName('span')[0].textContent = title
    if (list.children[place] !== item) list.insertBefore(item, list.children[place] ?? null)
  })
  statusLine.textContent = status === 'live' ? 'Live' : `Not live: ${error?.message ?? status}`
}

document.getElementsByTagName('h1')[0].textContent = `To-do for ${user}`
todos.subscribe(render)
