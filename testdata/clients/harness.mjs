// What the test files share. Each file runs in a process of its own, with a database
// of its own in which pgcast is installed. All that is opened here is closed after the
// file's last test, so do any top-level awaits before the first test is declared.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { createHmac, randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { createServer } from 'node:http'
import { delimiter, join } from 'node:path'
import { createInterface } from 'node:readline'
import { after } from 'node:test'
import { inspect } from 'node:util'
import { createClient } from '@supabase/supabase-js'
import pg from 'pg'
import WebSocketForNode20 from 'ws'

export const {
  DATABASE_URL: databaseUrl,
  PGCAST_JWT_SECRET: jwtSecret,
  PGCAST_PUBLISHABLE_KEY: publishableKey,
  PGCAST_SECRET_KEY: secretKey,
  TEST_BINARY: binary,
} = process.env
assert(binary, 'run these files with: go test -tags clients ./testdata/clients/')

export const wireVersions = ['1.0.0', '2.0.0']
// Node 22's own WebSocket fires no close event when a connection is refused, so a client on it
// stops reconnecting. A test that stops the node gives its client the options of a Network.
export const transport = globalThis.WebSocket ?? WebSocketForNode20
/** How long to wait, in milliseconds, for something that should happen at once. */
export const patience = 30_000

const cleanups = []
/** Runs a function after the file's last test, the latest first. */
export const defer = (cleanup) => void cleanups.push(cleanup)

after(async () => {
  for (const cleanup of cleanups.reverse()) {
    try {
      await cleanup()
    } catch (error) {
      console.error(error)
      process.exitCode = 1
    }
  }
  // Some clients leave timers behind. This one fires only if they do.
  setTimeout(() => process.emit('beforeExit') && setTimeout(() => process.exit(), 200), 500).unref()
})
process.on('SIGINT', () => process.exit(1))

/** Collects values from a callback, for a test to await in order. */
export class Inbox {
  /** Everything that has arrived, whether taken or not. */
  all = []
  #taken = 0
  #arrival = new EventTarget()

  push = (value) => {
    this.all.push(value)
    this.#arrival.dispatchEvent(new Event('value'))
  }

  /** Takes the next value, or the next that matches and all before it. */
  async next(matches = () => true) {
    const late = new Error()
    const signal = AbortSignal.timeout(patience)
    for (;;) {
      while (this.#taken < this.all.length) {
        const value = this.all[this.#taken++]
        if (matches(value)) return value
      }
      await once(this.#arrival, 'value', { signal }).catch(() => {
        late.message = `nothing matched ${matches}; so far: ${inspect(this.all.slice(-20), { depth: 4 })}`
        throw late
      })
    }
  }

  async take(count) {
    const values = []
    while (values.length < count) values.push(await this.next())
    return values
  }
}

export const pool = new pg.Pool({ connectionString: databaseUrl })
defer(() => pool.end())

/** Runs SQL as the superuser, and returns the rows of the last statement. */
export async function sql(text, ...values) {
  return [await pool.query(text, values)].flat().at(-1).rows
}

/** Signs a token for a signed-in user that lasts an hour, unless the claims say otherwise. */
export function token(claims = {}, secret = jwtSecret) {
  const body = [{ alg: 'HS256', typ: 'JWT' }, { role: 'authenticated', sub: randomUUID(), exp: inSeconds(3600), ...claims }]
    .map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'))
    .join('.')
  return `${body}.${createHmac('sha256', secret).update(body).digest('base64url')}`
}

export const inSeconds = (seconds) => Math.ceil(Date.now() / 1000) + seconds

/** Signs a token that expires soon, yet lasts as long as the server may take over a join. */
export const briefToken = () => token({ exp: inSeconds(8) })

/** A running pgcast, with `url` and `addr` (host:port). */
class Node {
  /** The lines that it has printed. */
  log = new Inbox()
  #args
  #env
  #child

  constructor(args, settings) {
    this.#args = args
    this.#env = { ...process.env, PGCAST_LOG_FORMAT: 'json', ...settings }
    process.on('exit', () => this.#child?.kill('SIGINT'))
    defer(() => this.stop())
  }

  /** Starts the node again at the same address, with any settings that are to change. */
  async start(settings = {}) {
    Object.assign(this.#env, settings)
    const child = spawn(binary, [...this.#args, '--addr', this.addr ?? '127.0.0.1:0'], { env: this.#env })
    for (const input of [child.stdout, child.stderr]) createInterface({ input }).on('line', this.log.push)
    this.#child = child
    this.addr = JSON.parse(await this.log.next((line) => line.includes('"msg":"listening"'))).addr
    this.url = `http://${this.addr}`
    return this
  }

  /** Interrupts the node, as Ctrl-C does; it must exit cleanly. SIGKILL gives it no chance to. */
  async stop(signal = 'SIGINT') {
    const child = this.#child
    if (!child) return
    this.#child = undefined
    if (child.kill(signal)) await once(child, 'close')
    if (signal !== 'SIGKILL') assert.equal(child.exitCode, 0, this.log.all.join('\n'))
  }

  /** Returns a value from dev's welcome, which has a pipe of its own and may overtake the line that start() awaits. */
  async welcome(label) {
    const matches = (line) => line.trimStart().startsWith(label)
    return (this.log.all.find(matches) ?? (await this.log.next(matches))).split(' ').at(-1)
  }

  /** Sends a signal that does not end the node, such as SIGSTOP. */
  signal(name) {
    this.#child?.kill(name)
  }

  async restart() {
    await this.stop()
    await this.start()
  }

  /** Makes a supabase-js client: a user's if there is a `token`. Other options go to createClient. */
  client({ key = publishableKey, token, vsn, realtime, ...options } = {}) {
    const client = createClient(this.url, key, {
      ...(token && { accessToken: async () => token }),
      ...options,
      realtime: { transport, timeout: patience, ...(vsn && { vsn }), ...realtime },
    })
    defer(() => client.removeAllChannels().then(() => client.realtime.disconnect()))
    return client
  }
}

/** Starts `pgcast serve` on a free port. Settings are environment variables. */
export const serve = (settings = {}) => new Node(['serve'], settings).start()

/** Starts `pgcast dev` on a free port. */
export const dev = (settings = {}) => new Node(['dev'], settings).start()

/**
 * Subscribes to a supabase-js channel, and rejects unless the first status is SUBSCRIBED.
 * Returns the channel with inboxes of its broadcasts, system messages and later statuses.
 */
export async function subscribe(channel) {
  const [messages, system, statuses] = [new Inbox(), new Inbox(), new Inbox()]
  let failure
  channel.on('broadcast', { event: '*' }, messages.push).on('system', {}, system.push)
  channel.subscribe((status, error) => {
    failure = error
    statuses.push(status)
  })
  const status = await statuses.next()
  if (status !== 'SUBSCRIBED') {
    const error = failure ?? new Error(status)
    await channel.unsubscribe()
    throw error
  }
  return { channel, messages, system, statuses }
}

/** Serves HTTP on a free loopback port, and returns its URL. */
export async function listen(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1')
  await once(server, 'listening')
  defer(() => server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

let browser

async function launch() {
  const { chromium } = await import('playwright-core')
  const executablePath = process.env.PATH.split(delimiter).map((dir) => join(dir, 'chromium')).find(existsSync)
  assert(executablePath, 'chromium is not on the PATH')
  const launched = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
  defer(() => launched.close())
  return launched
}

/** Opens a Playwright page in Chromium: at a URL, or else an empty one on an origin of its own. */
export async function openPage(url) {
  const page = await (await (browser ??= launch())).newPage()
  page.setDefaultTimeout(patience)
  await page.goto(url ?? (await listen((_, response) => response.setHeader('content-type', 'text/html').end('<!doctype html>'))))
  return page
}
