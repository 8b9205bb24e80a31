// An ordinary backend: it reads and writes the table, and never talks to pgcast.
import { readFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import pg from 'pg'

const { DATABASE_URL, PGCAST_TOKEN, PGCAST_URL = 'http://127.0.0.1:4000', PORT = '3000' } = process.env
if (!DATABASE_URL || !PGCAST_TOKEN) {
  console.error('Set DATABASE_URL to what `pgcast dev` printed, and PGCAST_TOKEN to what `pgcast token` prints.')
  process.exit(1)
}

const maxBodyBytes = 4096
const read = (/** @type {string} */ path) => readFile(new URL(path, import.meta.url), 'utf8')
const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', console.error)
await pool.query(await read('schema.sql'))

const files = new Map([
  ['/', ['text/html', await read('index.html')]],
  ['/app.js', ['text/javascript', await read('app.js')]],
  ['/supabase.js', ['text/javascript', await read('node_modules/@supabase/supabase-js/dist/umd/supabase.js')]],
  // A real backend would sign a token for each user.
  ['/session', ['application/json', JSON.stringify({ url: PGCAST_URL, token: PGCAST_TOKEN })]],
])

/** @type {Record<string, (todo: { id?: number, title?: string, done?: boolean }) => Promise<pg.QueryResult>>} */
const queries = {
  GET: () => pool.query('select to_json(todos) as todo from todos order by id'),
  POST: ({ title }) => pool.query('insert into todos (title) values (trim($1))', [title]),
  PATCH: ({ id, done }) => pool.query('update todos set done = $2 where id = $1', [id, done]),
  DELETE: ({ id }) => pool.query('delete from todos where id = $1', [id]),
}

/** @param {import('node:http').IncomingMessage} request */
async function readJson(request) {
  // A page on another site cannot send this type without asking first.
  if (request.headers['content-type'] !== 'application/json') throw new Error('send application/json')
  let body = ''
  for await (const chunk of request.setEncoding('utf8')) {
    body += chunk
    if (Buffer.byteLength(body) > maxBodyBytes) throw new Error(`the body is over ${maxBodyBytes} bytes`)
  }
  return JSON.parse(body)
}

const server = createServer(async (request, response) => {
  /** @type {(status: number, type: string, body: string) => void} */
  const reply = (status, type, body) => void response.writeHead(status, { 'content-type': `${type}; charset=utf-8` }).end(body)
  const [file, query] = [files.get(request.url ?? ''), queries[request.method ?? '']]
  if (file) return reply(200, file[0], file[1])
  if (request.url !== '/todos' || !query) return reply(404, 'text/plain', 'not found')
  try {
    const { rows } = await query(request.method === 'GET' ? {} : await readJson(request))
    reply(200, 'application/json', JSON.stringify(rows.map((row) => row.todo)))
  } catch (error) {
    reply(400, 'text/plain', String(error))
  }
})
server.listen(Number(PORT), '127.0.0.1', () => {
  console.log(`Open http://127.0.0.1:${/** @type {import('node:net').AddressInfo} */ (server.address()).port} in two tabs.`)
})
