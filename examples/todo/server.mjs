// An ordinary backend: it signs users' tokens and writes the table. It never reads the list, or talks to pgcast.
import { createHmac } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import pg from 'pg'

const { DATABASE_URL, PGCAST_JWT_SECRET = '', PGCAST_URL = 'http://127.0.0.1:4000', PORT = '3000' } = process.env
if (!DATABASE_URL || !PGCAST_JWT_SECRET) {
  console.error('Set DATABASE_URL and PGCAST_JWT_SECRET to the database and the JWT secret that `pgcast dev` printed.')
  process.exit(1)
}

const maxBodyBytes = 4096
const read = (/** @type {string} */ path) => readFile(new URL(path, import.meta.url), 'utf8')
const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', console.error)
await pool.query(await read('schema.sql'))

const files = new Map([
  ['/', ['text/html', (await read('index.html')).replace('PGCAST_URL', PGCAST_URL)]],
  ['/app.js', ['text/javascript', await read('app.js')]],
])

/** @type {Record<string, (owner: string, todo: { id?: string, title?: string, done?: boolean }) => [string, unknown[]]>} */
const writes = {
  POST: (owner, { id, title }) => ['insert into todos (owner, id, title) values ($1, $2, trim($3)) on conflict (id) do nothing', [owner, id, title]],
  PATCH: (owner, { id, done }) => ['update todos set done = $3 where owner = $1 and id = $2', [owner, id, done]],
  DELETE: (owner, { id }) => ['delete from todos where owner = $1 and id = $2', [owner, id]],
}

/** Runs a write, and returns the id of its transaction, for the page to wait for. */
async function write(/** @type {[string, unknown[]]} */ [statement, values]) {
  const { rows } = await pool.query(`with written as (${statement}) select pg_current_xact_id()::text as xid`, values)
  return rows[0]
}

/** A real backend would take the user from its own session. This one believes the URL. */
function userOf(/** @type {URL} */ url) {
  const user = url.searchParams.get('user') ?? ''
  if (!/^\w{1,40}$/.test(user)) throw new Error('A user name is up to 40 letters and digits.')
  return user
}

function signToken(/** @type {string} */ user) {
  const claims = { role: 'authenticated', sub: user, exp: Math.floor(Date.now() / 1000) + 600 }
  const body = [{ alg: 'HS256', typ: 'JWT' }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.')
  return `${body}.${createHmac('sha256', PGCAST_JWT_SECRET).update(body).digest('base64url')}`
}

/** @param {import('node:http').IncomingMessage} request */
async function readJson(request) {
  // A page on another site cannot send this type without asking first.
  if (request.headers['content-type'] !== 'application/json') throw new Error('Send application/json.')
  let body = ''
  for await (const chunk of request.setEncoding('utf8')) {
    body += chunk
    if (Buffer.byteLength(body) > maxBodyBytes) throw new Error(`The body is over ${maxBodyBytes} bytes.`)
  }
  return JSON.parse(body)
}

const server = createServer(async (request, response) => {
  /** @type {(status: number, type: string, body: string) => void} */
  const reply = (status, type, body) => void response.writeHead(status, { 'content-type': `${type}; charset=utf-8` }).end(body)
  try {
    const url = new URL(request.url ?? '', 'http://127.0.0.1')
    const [file, statement] = [files.get(url.pathname), writes[request.method ?? '']]
    if (file) return reply(200, file[0], file[1])
    if (url.pathname === '/token') return reply(200, 'application/json', JSON.stringify({ token: signToken(userOf(url)) }))
    if (url.pathname !== '/todos' || !statement) return reply(404, 'text/plain', 'Not found.')
    reply(200, 'application/json', JSON.stringify(await write(statement(userOf(url), await readJson(request)))))
  } catch (error) {
    const { constraint, message } = /** @type {pg.DatabaseError} */ (error)
    reply(400, 'text/plain', constraint === 'each_title_once' ? 'That is on your list already.' : message)
  }
})
server.listen(Number(PORT), '127.0.0.1', () => {
  console.log(`Open http://127.0.0.1:${/** @type {import('node:net').AddressInfo} */ (server.address()).port} in two tabs.`)
})
