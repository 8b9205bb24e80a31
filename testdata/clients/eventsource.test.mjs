// Each implementation of EventSource, behind a proxy: bare, and with the manual's code around it.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { EventSource } from 'eventsource'
import { Inbox, inSeconds, listen, openPage, serve, sql, token } from './harness.mjs'
import { fromManual, proxy, temporaryFolder } from './proxy.mjs'

const node = await serve()
const front = await proxy(node)
await sql(`
  create policy reads on realtime.messages for select to authenticated using (true);
  create table orders (id int primary key);
  select realtime.watch('orders', 'orders:7')`)

/** The application. It reports to its own server, which also gives it tokens. */
const application = (home) => `
  let reported = Promise.resolve()
  const report = (...what) => (reported = reported.then(() => fetch('${home}/report', { method: 'POST', body: JSON.stringify(what) })))

  const bare = new EventSource('${front.url}/realtime/v1/sse/orders:7?private=true&access_token=${token()}')
  bare.onopen = () => report('bare', 'open')
  bare.addEventListener('UPDATE', ({ data }) => report('bare', JSON.parse(data).record))
  bare.addEventListener('pgcast:gap', () => report('bare', 'gap'))

  const url = '${front.plainUrl}'
  const getToken = () => fetch('${home}/token').then((response) => response.text())
  const show = (record) => report('manual', record)
  const reloadOrder = () => report('manual', 'gap')
  const console = { warn: (reason) => report('manual', reason) }
  ${fromManual('clients.md', 'new EventSource').replace("on('pgcast:cursor', () => {})", "on('pgcast:cursor', () => report('manual', 'open'))")}`

/** Each starts the application of a page, and returns a function that stops it. */
const runtimes = {
  async Firefox(home) {
    const profile = temporaryFolder()
    // Whatever Firefox would ask of other hosts goes to the application's server instead. Loopback is never proxied.
    const port = Number(new URL(home).port)
    const preferences = {
      'network.proxy.type': 1, 'network.proxy.http': '127.0.0.1', 'network.proxy.http_port': port,
      'network.proxy.ssl': '127.0.0.1', 'network.proxy.ssl_port': port,
      'network.proxy.allow_bypass': false, 'network.proxy.failover_direct': false,
      'network.connectivity-service.enabled': false, 'network.captive-portal-service.enabled': false,
      'network.trr.mode': 5, 'network.dns.disabled': true, 'network.manage-offline-status': false,
      'fission.autostart': false, 'dom.ipc.processPrelaunch.enabled': false, 'browser.newtabpage.enabled': false,
    }
    writeFileSync(join(profile, 'user.js'), Object.entries(preferences).map(([name, value]) => `user_pref("${name}", ${JSON.stringify(value)});\n`).join(''))
    const firefox = spawn('firefox-esr', ['--headless', '--no-remote', '--profile', profile, home], { stdio: 'ignore', env: { ...process.env, HOME: profile } })
    process.on('exit', () => firefox.kill())
    await once(firefox, 'spawn')
    return () => firefox.kill() && once(firefox, 'exit')
  },

  async Chromium(home) {
    const page = await openPage(home)
    return () => page.context().browser().close()
  },

  async 'the package eventsource'(home) {
    let stopped = false
    const sources = []
    class Tracked extends EventSource {
      constructor(url) {
        super(url)
        sources.push(this)
      }
    }
    new Function('EventSource', 'fetch', application(home))(Tracked, (...request) => (stopped ? new Promise(() => {}) : fetch(...request)))
    return () => {
      stopped = true
      for (const source of sources) source.close()
    }
  },
}

const send = (record) => sql(`select realtime.send($1, 'UPDATE', 'orders:7')`, { record })
const isNews = (report) => typeof report === 'number' || report === 'gap'

for (const [name, start] of Object.entries(runtimes)) {
  test(`${name} misses nothing across a restart and an expired token, and learns of a gap`, async (t) => {
    const [bare, manual, asked] = [new Inbox(), new Inbox(), new Inbox()]
    let lifetime = 3600
    const home = await listen(async (request, response) => {
      if (request.url === '/token') {
        asked.push()
        response.end(token({ exp: inSeconds(lifetime) }))
      } else if (request.url === '/report') {
        const [stream, report] = JSON.parse((await request.toArray()).join(''))
        ;({ bare, manual })[stream].push(report)
        response.end()
      } else {
        response.setHeader('content-type', 'text/html').end(request.url === '/' ? `<!doctype html><script type="module">${application(home)}</script>` : '')
      }
    })
    t.after(await start(home))
    const expectOnBoth = async (...reports) => {
      for (const stream of [bare, manual]) {
        for (const report of reports) assert.equal(await stream.next(isNews), report)
      }
    }
    assert.deepEqual([await bare.next(), await manual.next(), await asked.next()], ['open', 'open', undefined])

    // Neither stream has had a message, and each meets the proxy's answer while the node is down.
    await node.stop()
    await send(1)
    await Promise.all([bare.next((report) => report === 'open'), asked.next()])
    await node.start()
    await send(2)
    await expectOnBoth(1, 2)

    await sql('truncate orders')
    await expectOnBoth('gap')

    // Only a new stream takes a new token, and a revocation makes the code open one.
    lifetime = 3
    await sql(`
      create policy brief on realtime.messages as restrictive for select using ((auth.jwt() ->> 'exp')::int < extract(epoch from now()) + 60);
      select realtime.revoke('orders:7')`)
    t.after(() => sql('drop policy brief on realtime.messages'))
    await manual.next((report) => /expired/.test(report))
    await send(3)
    assert.equal(await manual.next(isNews), 3)
  })
}
