// What the dashboard's tests share. With SCREENSHOTS set to a folder, they leave pictures there.
import assert from 'node:assert/strict'
import { afterEach } from 'node:test'
import { databaseUrl, defer, openPage, secretKey, serve, sql } from './harness.mjs'

export const page = await openPage('about:blank')
await page.setViewportSize({ width: 1280, height: 800 })

// Chromium logs each failed request, which the tests cause on purpose.
const faults = []
page.on('pageerror', (error) => faults.push(error.message))
page.on('console', (entry) => entry.type() === 'error' && !/^(Failed to load resource|WebSocket connection)/.test(entry.text()) && faults.push(entry.text()))
page.on('request', (request) => (!request.url().startsWith('http://127.0.0.1:') || request.url().split('#')[0].includes(secretKey)) && faults.push(request.url()))
afterEach(() => assert.deepEqual(faults.splice(0), []))

export const see = (text, within = page) => within.getByText(text).first().waitFor()
export const button = (name, within = page) => within.getByRole('button', { name, exact: true }).first()
export const press = (name, within = page) => button(name, within).click()
export const field = (label) => page.getByLabel(label, { exact: true })
export const type = (label, text) => field(label).fill(text)
export const region = (name) => page.getByRole('region', { name })
export const rowWith = (hasText) => page.getByRole('row').filter({ hasText })
export const dialog = page.getByRole('dialog').last()
export const picture = (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` })

/** Waits for a text under a field. */
export const seeAt = (label, text) => see(text, field(label).locator('..'))

export async function visit(name) {
  await page.getByRole('navigation').getByRole('link', { name }).click()
  await page.getByRole('heading', { name, exact: true }).waitFor()
}

/** Loads the dashboard anew, signed in, at a route such as "webhooks/1". */
export async function open(url, route) {
  await page.goto('about:blank')
  await page.goto(`${url}/admin/#key=${secretKey}`)
  await see('Live, over all nodes')
  await page.goto(`${url}/admin/#/${route}`)
}

/** Starts `pgcast serve` as in production: with a login that has only the node's role. */
export async function serveRestricted(settings) {
  const url = new URL(databaseUrl)
  url.username = url.password = `dashboard_${crypto.randomUUID().slice(0, 8)}`
  await sql(`create role ${url.username} login password '${url.password}' in role pgcast_bridge`)
  defer(() => sql(`drop role ${url.username}`))
  return serve({ DATABASE_URL: url.href, ...settings })
}
