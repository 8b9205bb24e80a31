// The dashboard loses and overwrites nothing, and says what is wrong at the field.
import assert from 'node:assert/strict'
import test from 'node:test'
import { button, dialog, field, open, page, picture, press, region, rowWith, see, seeAt, serveRestricted, type, visit } from './dashboard.mjs'
import { secretKey, sql } from './harness.mjs'

const { url } = await serveRestricted()
const value = async (query) => Object.values((await sql(query))[0])[0]
const saved = async (action = 'Save') => (await press(action, dialog), dialog.waitFor({ state: 'detached' }))

/** Adds a paused webhook, so that nothing is posted, and returns its id. */
async function webhook(topic, settings = '') {
  await sql(`select realtime.add_webhook('${topic}', 'http://127.0.0.1:1/hooks/${topic}/Xk29fQ7a?token=hidden' ${settings})`)
  const id = await value(`select realtime.webhook_id('${topic}')`)
  await sql(`select realtime.pause_webhook(${id})`)
  return id
}

/** A double click whose second click comes after the page has shown the result of the first. */
async function slowDoubleClick(target, result) {
  await target.click()
  await result()
  await page.mouse.down({ clickCount: 2 })
  await page.mouse.up({ clickCount: 2 })
}

/** Counts the page's requests that change something, from now on. */
function countChanges(t) {
  const changes = []
  const note = (request) => request.method() !== 'GET' && changes.push(request.url())
  page.on('request', note)
  t.after(() => page.off('request', note))
  // The next status request follows any that a click has made.
  return async () => (await page.waitForRequest(/status/), changes.length)
}

test('a new webhook does not overwrite an old one, and each shows its id and path', async () => {
  const id = await webhook('orders', `, '{paid}', '{"X-Key": "1"}'`)
  await open(url, 'webhooks')
  await see('/hooks/orders/***?***', rowWith(`#${id}`))
  await press('New webhook')
  await type('Topics', 'orders')
  await type('URL', 'http://127.0.0.1:1/hooks/orders/Xk29fQ7a?token=hidden')
  await press('Create')
  await seeAt('URL', `Webhook #${id} already sends`)
  await picture('webhook-exists')
  assert.deepEqual(await sql(`select events, headers from realtime.webhooks where id = ${id}`), [{ events: ['paid'], headers: { 'X-Key': '1' } }])
})

test('events are read as a list or refused, and a header leaves the others alone', async () => {
  const id = await webhook('carts', `, headers => '{"X-Keep": "1", "X-Drop": "2", "X-Change": "3"}'`)
  await open(url, `webhooks/${id}`)
  await press('Edit')
  for (const [events, reason] of [['all', '"all" would match only'], ['None', '"None" would match only'], ['order.*', 'is no pattern']]) {
    await type('Events', events)
    await press('Save')
    await seeAt('Events', reason)
  }
  await type('Events', 'paid, refunded')
  await type('Headers', 'Host: example.com')
  await press('Save')
  await seeAt('Headers', 'is set by pgcast')
  await type('Headers', 'X-New: a:b\nx-change: 4')
  await field('Remove the header X-Drop').check()
  await picture('webhook-edit')
  await sql(`select realtime.update_webhook(${id}, concurrency => 3)`)
  await saved()
  assert.deepEqual(await sql(`select events, headers, concurrency from realtime.webhooks where id = ${id}`),
    [{ events: ['paid', 'refunded'], headers: { 'X-Keep': '1', 'X-New': 'a:b', 'x-change': '4' }, concurrency: 3 }])
})

test('a running overlap is shown, and a second rotation must be confirmed', async () => {
  const id = await webhook('keys')
  const oldSecret = () => value(`select old_secret from realtime.webhooks where id = ${id}`)
  await sql(`select realtime.rotate_webhook_secret(${id})`)
  const live = await oldSecret()
  await open(url, `webhooks/${id}`)
  await see('The old secret also signs until', region('Settings'))
  await press('Rotate secret')
  await see('ends the secret from before it at once', dialog)
  await press('Rotate')
  await seeAt('End the older secret now', 'still running')
  await picture('rotate')
  assert.equal(await oldSecret(), live)
  await field('End the older secret now').check()
  await press('Rotate')
  await see('whsec_', dialog)
  assert.notEqual(await oldSecret(), live)
})

test('a form saves only what was edited, and not over a newer value', async () => {
  await sql(`insert into realtime.channels (pattern, access, description) values ('chat:room:%', 'publish', repeat('long ', 100))`)
  await open(url, 'channels')
  const pattern = rowWith('chat:room:%').locator('code')
  assert(await pattern.evaluate((code) => code.getClientRects().length === 1 && code.scrollWidth <= code.parentElement.clientWidth
    && code.scrollWidth <= Math.ceil(code.getBoundingClientRect().width)), 'a long description leaves the pattern whole')
  await press('Edit')
  await sql(`update realtime.channels set access = 'policies'`)
  await type('Description', 'mine')
  await saved()
  assert.deepEqual(await sql('select access, description from realtime.channels'), [{ access: 'policies', description: 'mine' }])

  await see('mine')
  await press('Edit')
  await sql(`update realtime.channels set description = 'theirs'`)
  await type('Description', 'mine again')
  await press('Save')
  await seeAt('Description', 'has meanwhile been changed to "theirs"')
})

test('retention refuses what is ambiguous, shows what it understood, and asks before it shortens', async () => {
  const settings = () => value(`select concat_ws(', ', retention, webhook_retention) from realtime.settings`)
  await open(url, 'database')
  await type('Messages', '12M')
  await press('Save')
  await seeAt('Messages', 'Spell out minutes and months')
  await type('Messages', '2 min')
  await press('Save')
  await press('Shorten')
  await seeAt('Messages', 'This must be at least 10 minutes')
  await type('Messages', '1.5d')
  await seeAt('Messages', 'Understood as 1 day 12 hours')
  await sql(`update realtime.settings set webhook_retention = '90 days'`)
  await press('Save')
  await see('from 72 hours to 1 day 12 hours', dialog)
  await picture('shorten')
  await saved('Cancel')
  assert.equal(await settings(), '72:00:00, 90 days')
  await press('Save')
  await Promise.all([page.waitForResponse((response) => response.request().method() === 'PATCH'), press('Shorten')])
  assert.equal(await settings(), '1 day 12:00:00, 90 days')
})

test('retention that somebody else has changed is overwritten only after a refusal that says so', async () => {
  const retention = () => value('select retention::text from realtime.settings')
  await open(url, 'database')
  await type('Messages', '14 days')
  await sql(`update realtime.settings set retention = '5 days'`)
  await press('Save')
  await seeAt('Messages', 'has meanwhile been changed')
  assert.equal(await retention(), '5 days')
  await press('Save')
  await page.getByText('Saved', { exact: true }).waitFor()
  assert.equal(await retention(), '14 days')
})

test('a search whose range ends before it starts is refused', async () => {
  await open(url, 'messages')
  await type('From', '2027-01-02T09:10')
  await type('To', '2027-01-02T09:09')
  await press('Search')
  await seeAt('To', 'This must not be before From')
})

test('the Database page follows the database, and says that a pause discards changes', async () => {
  await open(url, 'database')
  await see('No table is watched')
  await sql(`create table orders (id int primary key); select realtime.watch('orders', 'order:{id}')`)
  await see('sending', rowWith('public.orders'))
  await sql('select realtime.pause()')
  await see('all paused', rowWith('public.orders'))
  await sql('select realtime.unpause()')
  await press('Pause')
  await see('discarded, not queued', dialog)
  await saved('Pause and discard changes')
  await button('Resume').waitFor()
})

test('each watch of a table is listed, and a broken one says what is lost and how to repair it', async () => {
  await sql(`create table issues (id int primary key, team int);
    select realtime.watch('issues', 'issue:{id}'), realtime.watch('issues', 'team:{team}', name => 'by_team', live => true)`)
  await open(url, 'database')
  await see('live', rowWith('by_team'))
  await sql('drop table issues')
  await see('Changes are lost: its table is gone', rowWith('by_team'))
  await picture('broken-watch')
  await press('Repair', rowWith('by_team'))
  await see('by_team', dialog)
})

test('a double click acts once', async (t) => {
  const id = await webhook('twice')
  await sql(`insert into realtime.channels (pattern) values ('a');
    insert into realtime.webhook_failures (webhook_id, id, failed_at, sent_at, message_id, attempts, private, topic, event, payload)
    select ${id}, n, now() - n * interval '1 s', now(), gen_random_uuid(), 1, true, 'twice', 'e' || n, '{"n": 12345678901234567890}' from generate_series(1, 3) n`)
  await open(url, 'channels')
  const changes = countChanges(t)
  await slowDoubleClick(button('Disable'), () => see('disabled'))
  assert.equal(await changes(), 1)

  await page.goto(`${url}/admin/#/webhooks/${id}`)
  await see('Backlog')
  await slowDoubleClick(button('Redeliver'), () => rowWith('twice e1').waitFor({ state: 'detached' }))
  await page.keyboard.press('Enter')
  assert.equal(await changes(), 2, 'neither the second click nor the focus passes to the next row')

  // No stored message has this id.
  await press('Open')
  await see('"n": 12345678901234567890', dialog)
  await see('by SQL or the secret key', dialog)
  await picture('dead-letter')
})

test('a list ends where its rows do, and keeps its page and the focus', async () => {
  await sql(`insert into realtime.channels (pattern) select 'page:' || n from generate_series(100, 199) n`)
  await open(url, 'channels?search=page')
  await press('Next')
  await see('page:150')
  await page.waitForFunction(() => document.querySelector('tbody tr').getBoundingClientRect().top > 0)
  assert.equal(await page.evaluate(() => document.activeElement.textContent), 'Next')
  assert(await button('Next').isDisabled())
  await page.reload()
  await see('page:150')
  await sql(`delete from realtime.channels where pattern >= 'page:150'`)
  await see('page:100')
})

test('a search to a minute covers that minute, and a bad id is refused at its field', async () => {
  await sql(`insert into realtime.messages (topic, extension, event, payload, direct, inserted_at)
    values ('timed', 'broadcast', 'within', '1', false, date_trunc('minute', now()) + '1 min 17 s')`)
  const minute = await page.evaluate((at) => new Date(at).toLocaleString('sv').slice(0, 16).replace(' ', 'T'), await value(`select inserted_at from realtime.messages where topic = 'timed'`))
  await open(url, 'messages')
  await type('From', minute)
  await type('To', minute)
  await press('Search')
  await page.waitForURL(/until/)
  await page.reload()
  await see('within')
  await type('Id', '42')
  await press('Search')
  await seeAt('Id', 'This must be a UUID')
  await picture('bad-id')
})

test('a refused link forgets the old key, and no late answer appears after signing out', async () => {
  await open(url, 'overview')
  await page.goto(`${url}/admin/#key=sb_secret_wrong`)
  await page.getByRole('alert').waitFor()
  assert.equal(await page.evaluate(() => sessionStorage.length), 0)

  await sql(`select realtime.send('{}', 'e', 'late')`)
  await page.goto(`${url}/admin/#key=${secretKey}`)
  await visit('Messages')
  const held = new Promise((resolve) => page.route(/messages\/\d+/, resolve))
  await press('Open')
  const route = await held
  await page.keyboard.press('Escape')
  const cancelled = page.waitForEvent('requestfailed', (request) => request === route.request())
  await press('Sign out')
  await route.continue()
  await cancelled
  assert.equal(await page.getByRole('dialog').count(), 0)
})

test('webhooks that are held do not look active', async () => {
  // As after a restore: the only node that has sent had another address and other keys.
  await sql(`delete from realtime.webhook_senders;
    insert into realtime.webhook_senders (address, keys_fingerprint, held) values ('production', 0, false);
    select realtime.add_webhook('copied', 'http://127.0.0.1:1'); select realtime.test_webhook(realtime.webhook_id('copied'))`)
  await open(url, 'webhooks')
  await see('held', rowWith('copied'))
  await see('realtime.release_webhook_hold()')
  await picture('held')
  await sql('select realtime.release_webhook_hold()')
  await see('active', rowWith('copied'))
})
