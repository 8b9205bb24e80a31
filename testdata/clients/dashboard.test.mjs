// A tour of the dashboard in Chromium, under `pgcast dev`.
import assert from 'node:assert/strict'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test from 'node:test'
import { dialog, page, picture, press, region, see, type, visit } from './dashboard.mjs'
import { defer, dev, Inbox, listen, publishableKey, secretKey, serve, sql, subscribe } from './harness.mjs'

const devDir = await mkdtemp(join(tmpdir(), 'pgcast-'))
defer(() => rm(devDir, { recursive: true }))
const node = await dev({ PGCAST_DEV_DIR: devDir, PGCAST_WEBHOOK_RETRIES: '10ms', PGCAST_ALLOWED_ORIGINS: 'https://app.example.com' })
const markup = '<img src=x onerror=alert(1)>'

test('signing in takes the secret key, typed or in the link that dev prints', async () => {
  await page.goto(`${node.url}/admin`)
  await type('Secret key or service_role token', publishableKey)
  await page.keyboard.press('Enter')
  await see('needs the secret key')
  await picture('sign-in')
  await type('Secret key or service_role token', ` ${secretKey} `)
  await page.keyboard.press('Enter')
  await press('Sign out')
  assert.equal(await page.evaluate(() => sessionStorage.length), 0)

  await page.goto('about:blank')
  await page.goto(await node.welcome('Dashboard'))
  await see('Live, over all nodes')
  assert.equal(page.url(), `${node.url}/admin/#/overview`)
  await page.reload()
  await see('Live, over all nodes')
})

test('keys lead to every page, and each says what to do first', async () => {
  const firstSteps = ['No stored messages in the last five minutes', 'You get what a client', 'No stored messages', 'No channels yet', 'No webhooks yet', 'No table is watched']
  for (const [i, text] of firstSteps.entries()) {
    await page.keyboard.press(String(i + 1))
    await see(text)
    await picture(`empty-${i + 1}`)
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor)
  const light = await background()
  await page.emulateMedia({ colorScheme: 'dark' })
  assert.notEqual(await background(), light)
  await page.keyboard.press('t')
  assert.equal(await background(), light)
})

test('a channel opens a topic that the inspector was refused, and payloads stay text', async () => {
  await visit('Inspector')
  await page.keyboard.press('/')
  await page.keyboard.type('room:7')
  await page.getByLabel('Role').selectOption('authenticated')
  await press('Join')
  await see('No policy lets role authenticated')
  await picture('refused')

  await visit('Channels')
  await press('New channel')
  await type('Pattern', 'room:*')
  await press('Create')
  await see('not a wildcard')
  await picture('channel-form')
  await type('Pattern', 'room:%')
  await type('Description', markup)
  await page.getByLabel('Access').selectOption('publish')
  await press('Create')
  await see(markup, page.getByRole('table'))
  await picture('channels')

  await page.getByRole('link', { name: 'Test' }).click()
  await press('Join')
  await see('joined as authenticated')
  await type('Payload', `{"html": "${markup}", "n": 12345678901234567890}`)
  await page.keyboard.press('Control+Enter')
  await region('Received').getByText(markup).click()
  await see('"n": 12345678901234567890', region('Received').locator('pre'))
  assert.equal(await page.locator('main img').count(), 0)
  await picture('inspector')

  await visit('Channels')
  await press('Edit')
  await type('Largest client payload, in bytes', '2048')
  await press('Save')
  await see('up to 2 kB')
  await press('Disable')
  await see('disabled')
  await press('Delete')
  await press('Delete', dialog)
  await see('No channels yet')
})

test('a message is followed to its webhook attempts, and redelivered', async () => {
  let status = 500
  const requests = new Inbox()
  const endpoint = await listen((request, response) => (requests.push(request.headers['x-realtime-event']), response.writeHead(status).end(markup)))
  await visit('Webhooks')
  await press('New webhook')
  await type('Topics', 'order:%')
  await type('URL', `${endpoint}/hook`)
  await press('Create')
  await see((await dialog.locator('pre').waitFor(), await sql('select secret from realtime.webhooks'))[0].secret)
  await page.keyboard.press('Escape')
  await sql(`select realtime.send('{"total": 42}', 'paid', 'order:1'), realtime.send('{}', 'other', 'cart:1')`)
  await requests.take(2)
  await page.getByRole('row').filter({ has: page.locator('.badge.bad') }).waitFor()

  await visit('Messages')
  await see('cart:1')
  await picture('messages')
  await type('Topic', 'order:% ')
  await page.keyboard.press('Enter')
  await page.getByText('cart:1').waitFor({ state: 'detached' })
  await press('Open')
  await see(`500 ${markup}`, dialog)
  await picture('message')
  await dialog.getByRole('link', { name: '#1' }).first().click()

  // The cards load one by one, and a button that moves while it is pressed loses the click.
  await see('Backlog', region('Settings'))
  await see('order:1', region('Dead letters'))
  await page.keyboard.press('t')
  await picture('webhook')
  status = 200
  await press('Redeliver')
  await see('delivered', region('Log'))
  const sendTest = await page.getByRole('button', { name: 'Send a test' }).elementHandle()
  await press('Pause')
  await press('Resume')
  await see('active', region('Settings'))
  assert(await sendTest.evaluate((button) => button.isConnected), 'a change of state leaves the other buttons in place')
  await press('Send a test')
  await requests.next((event) => decodeURIComponent(event) === 'pgcast:test')
  await press('Edit')
  await type('Events', 'paid\nshipped')
  await picture('webhook-form')
  await press('Save')
  await see('Onlypaidshipped', region('Settings'))
  await press('Delete')
  await press('Delete', dialog)
  await see('No webhooks yet')
})

test('a search reads on until it finds an old message', async () => {
  await sql(`insert into realtime.messages (topic, extension, event, payload, direct)
    select 'bulk', 'broadcast', case n when 1 then 'needle' else 'hay' end, '1', false from generate_series(1, 100100) n`)
  await visit('Messages')
  await type('Event', 'needle')
  await page.keyboard.press('Enter')
  await see('needle', page.getByRole('table'))
})

test('tables that send are listed and paused, and retention changed', async () => {
  await sql(`create table orders (id int primary key); select realtime.watch('orders', 'order:{id}');
    create table pages (id int primary key); select realtime.enable_changes('pages')`)
  await visit('Database')
  await see('postgres_changes', page.getByRole('row').filter({ hasText: 'public.pages' }))
  await see('built in', region('Policies'))
  await press('Pause')
  await press('Pause and discard changes')
  await see('paused', region('Tables that send'))
  await picture('database')
  await type('Messages', '4 days')
  // A toast goes by itself, so the page keeps what it said.
  await page.locator('#toasts').evaluate((toasts) => new MutationObserver(() => (toasts.dataset.said += toasts.textContent)).observe(toasts, { childList: true }))
  await press('Save')
  await page.locator('#toasts[data-said*=Saved]').waitFor({ state: 'attached' })
  assert.deepEqual(await sql('select retention::text, (select paused from realtime.watches) from realtime.settings'), [{ retention: '4 days', paused: true }])
})

test('the overview has the busiest topics, warns, and fits a phone', async () => {
  await sql(`select realtime.send('{}', 'e', 'lobby', false)`)
  await visit('Overview')
  await see('lobby', region('Busiest topics'))
  await sql('select realtime.pause()')
  await see('All sending is paused')
  await page.setViewportSize({ width: 400, height: 800 })
  await picture('narrow')
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 400)
})

test('the overview adds up the nodes', async () => {
  await sql('select realtime.unpause()')
  for (const each of [node, await serve()]) await subscribe(each.client().channel('lobby'))
  await see('2 nodes up')
  await see(/^2$/, region('Sockets').locator('.figures'))
  const sending = setInterval(() => sql(`select realtime.send('{}', 'e', 'lobby', false)`), 100)
  try {
    await see(/^[1-9]/, region('Messages per second').locator('.figures'))
    await see(/\d m?s$/, region('Latency').locator('.figures'))
  } finally {
    clearInterval(sending)
  }
})
