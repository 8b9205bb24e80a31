import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import test from 'node:test'
import { Inbox, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

const node = await serve()
await sql(`
  create policy reads on realtime.messages for select to authenticated using (auth.jwt() -> 'reads' ? extension);
  create policy writes on realtime.messages for insert to authenticated with check (auth.jwt() -> 'writes' ? extension)`)

for (const vsn of wireVersions) {
  /** Joins with a presence key; privately if there are claims. `sees` waits for the statuses of each key. */
  async function join(topic, key, claims) {
    const client = node.client({ vsn, token: claims && token(claims) })
    await client.realtime.setAuth()
    const channel = client.channel(topic, { config: { private: Boolean(claims), presence: { key } } })
    const states = new Inbox()
    channel.on('presence', { event: 'sync' }, () => {
      states.push(Object.fromEntries(Object.entries(channel.presenceState()).map(([key, metas]) => [key, metas.map((meta) => meta.status)])))
    })
    return { ...(await subscribe(channel)), client, states, sees: async (state) => assert.deepEqual(await states.next(), state) }
  }

  test(`presence follows tracking, changes, leaving and disconnecting on ${vsn}`, async () => {
    const topic = randomUUID()
    const ada = await join(topic, 'ada')
    await ada.sees({})
    assert.equal(await ada.channel.track({ status: 'here' }), 'ok')
    await ada.sees({ ada: ['here'] })

    const [phone, laptop] = [await join(topic, 'bob'), await join(topic, 'bob')]
    await phone.sees({ ada: ['here'] })
    await phone.channel.track({ status: 'walking' })
    await ada.sees({ ada: ['here'], bob: ['walking'] })
    await laptop.channel.track({ status: 'typing' })
    await ada.sees({ ada: ['here'], bob: ['walking', 'typing'] })
    await ada.channel.track({ status: 'away' })
    await ada.sees({ ada: ['away'], bob: ['walking', 'typing'] })

    await phone.client.realtime.disconnect()
    await ada.sees({ ada: ['away'], bob: ['typing'] })
    await laptop.channel.unsubscribe()
    await ada.sees({ ada: ['away'] })
    assert.equal(await ada.channel.untrack(), 'ok')
    await ada.sees({})
  })

  test(`presence has its own read and write rights on ${vsn}`, async () => {
    const topic = randomUUID()
    const watcher = await join(topic, 'watcher', { reads: ['presence'], writes: ['broadcast'] })
    const unseeing = await join(topic, 'unseeing', { reads: ['broadcast'], writes: ['presence'] })
    await watcher.sees({})

    await sql(`select realtime.send('{}', 'first', $1)`, topic)
    await unseeing.messages.next()
    assert.equal(await watcher.channel.track({ status: 'here' }), 'error')
    assert.equal(await unseeing.channel.track({ status: 'here' }), 'ok')
    await watcher.sees({ unseeing: ['here'] })
    await sql(`select realtime.send('{}', 'second', $1)`, topic)
    await unseeing.messages.next()
    assert.deepEqual([watcher.messages.all, unseeing.states.all], [[], []])

    await (await join(topic, 'public')).sees({})
  })
}
