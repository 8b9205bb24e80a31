// What becomes of a stock client's channel as its token and its connection come and go.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { createClient, RealtimeClient } from '@supabase/supabase-js'
import { briefToken, defer, listen, publishableKey, serve, sql, subscribe, token, wireVersions } from './harness.mjs'
import { Network } from './network.mjs'

const node = await serve({ PGCAST_TOKEN_GRACE: '1s' })
await sql('create policy signed_in on realtime.messages for select to authenticated using (true)')

/** Stands in for Supabase Auth, for the first of an application's two clients. */
const authUrl = await listen((request, response) => {
  const session = { access_token: token(), refresh_token: randomUUID(), token_type: 'bearer', expires_in: 3600, user: { id: randomUUID() } }
  response.setHeader('content-type', 'application/json').end(request.url.includes('/token') ? JSON.stringify(session) : '{}')
})

async function join(client, topic = randomUUID()) {
  await (client.realtime ?? client).setAuth()
  const joined = await subscribe(client.channel(topic, { config: { private: true } }))
  return {
    ...joined,
    async receives() {
      const event = randomUUID()
      await sql(`select realtime.send('{}', $1, $2)`, event, topic)
      assert.equal((await joined.messages.next()).event, event)
    },
    async closes(reason) {
      assert.match((await joined.system.next()).message, reason)
      assert.equal(await joined.statuses.next(), 'CLOSED')
    },
  }
}

const denied = /do not have permissions to read/
const tokensSent = (network) => network.pushes('access_token').map((payload) => payload.access_token)

for (const vsn of wireVersions) {
  /** A client whose accessToken callback the test can replace. */
  function signedIn(key) {
    const jwt = token()
    const user = { network: new Network(), token: () => jwt }
    user.client = node.client({ vsn, key, accessToken: async () => user.token(), realtime: user.network.options })
    return user
  }

  describe(`on ${vsn}`, { concurrency: true }, () => {
    test('a refreshed token outlasts the first, whose expiry closes a channel that kept it', async () => {
      const [refreshing, idle] = [signedIn(), signedIn()]
      const [kept, lost] = [await join(refreshing.client), await join(idle.client)]
      const short = briefToken()
      for (const [user, jwt] of [[idle, short], [refreshing, short], [refreshing, token()]]) {
        user.token = () => jwt
        await user.client.realtime.setAuth()
      }
      await lost.closes(/^Token has expired \d+ seconds ago$/)
      await kept.receives()
      assert.deepEqual(kept.statuses.all, ['SUBSCRIBED'])
      await assert.rejects(join(idle.client), /InvalidJWTToken: Token has expired/)
    })

    test('a token with a wrong signature closes the channel, and says so', async () => {
      const user = signedIn()
      const channel = await join(user.client)
      user.token = () => token({}, 'another-secret-of-at-least-32-bytes')
      await user.client.realtime.setAuth()
      await channel.closes(/signature/)
    })

    for (const signal of ['SIGINT', 'SIGKILL']) {
      test(`the client rejoins after the node ends by ${signal} and starts again`, async () => {
        const own = await serve()
        const channel = await join(own.client({ vsn, token: token(), realtime: new Network().options }))
        await own.stop(signal)
        assert.equal(await channel.statuses.next(), 'CHANNEL_ERROR')
        await own.start()
        await channel.statuses.next((status) => status === 'SUBSCRIBED')
        await channel.receives()
      })
    }

    test('a second client follows the first through refresh and sign-out', async () => {
      const network = new Network()
      const supabase = createClient(authUrl, 'sb_publishable_of_the_project', { auth: { autoRefreshToken: false }, realtime: network.options })
      await supabase.auth.signInWithPassword({ email: 'user@example.com', password: 'password' })

      // The recipe of docs/moving-from-supabase.md.
      const live = node.client({
        vsn,
        realtime: network.options,
        accessToken: async () => (await supabase.auth.getSession()).data.session?.access_token ?? null,
      })
      supabase.auth.onAuthStateChange(() => {
        setTimeout(() => live.realtime.setAuth())
      })

      const [channel, open] = [await join(live), await subscribe(live.channel(randomUUID()))]
      const { data } = await supabase.auth.refreshSession()
      await network.sent.next(({ event, payload }) => event === 'access_token' && payload.access_token === data.session.access_token)
      await channel.receives()

      await supabase.auth.signOut()
      await channel.closes(denied)
      assert.equal(tokensSent(network).at(-1), publishableKey)
      await sql(`select realtime.send('{}', 'still', $1, false)`, open.channel.subTopic)
      assert.equal((await open.messages.next()).event, 'still')
    })

    const anonJwt = token({ role: 'anon', sub: undefined })
    for (const [name, key, answer, sent] of [
      ['null', publishableKey, null, publishableKey],
      ['undefined', publishableKey, undefined, publishableKey],
      ['an empty string', publishableKey, '', ''],
      ['null, and the key is a JWT', anonJwt, null, anonJwt],
    ]) {
      test(`access ends at the next heartbeat when accessToken gives ${name}`, async () => {
        const user = signedIn(key)
        const channel = await join(user.client)
        user.token = () => answer
        await user.client.realtime.sendHeartbeat()
        await channel.closes(denied)
        assert.deepEqual(tokensSent(user.network), [sent])
      })
    }

    test('an accessToken callback that throws sends nothing, so access lasts', async () => {
      const user = signedIn()
      const channel = await join(user.client)
      user.token = () => assert.fail('signed out')
      await user.client.realtime.setAuth()
      await channel.receives()
      assert.deepEqual(tokensSent(user.network), [])
    })

    test('a sign-out while the join is under way sends nothing, so access lasts', async () => {
      const user = signedIn()
      const held = user.network.hold()
      const joining = join(user.client)
      await held.next()
      user.token = () => null
      await user.client.realtime.setAuth()
      user.network.release()
      const channel = await joining
      await user.client.realtime.setAuth()
      await channel.receives()
      assert.deepEqual(tokensSent(user.network), [])
    })

    test('a bare RealtimeClient signs out with null', async () => {
      const network = new Network()
      let jwt = token()
      const options = { ...network.options, vsn, params: { apikey: publishableKey }, accessToken: async () => jwt }
      const client = new RealtimeClient(`ws://${node.addr}/realtime/v1`, options)
      defer(() => client.removeAllChannels())
      const channel = await join(client)
      jwt = null
      await client.setAuth()
      assert.deepEqual(tokensSent(network), [null])
      await channel.receives()
    })

    test('supabase-js replaces a token from setAuth(token) with the key, which reads as a sign-out', async () => {
      const network = new Network()
      const client = node.client({ vsn, realtime: network.options })
      await subscribe(client.channel(randomUUID()))
      await new Promise(setImmediate) // supabase-js asks for the token once more after a join.
      await client.realtime.setAuth(token())
      const { system } = await subscribe(client.channel(randomUUID(), { config: { private: true } }))
      assert.match((await system.next()).message, denied)
      assert.equal(tokensSent(network).at(-1), publishableKey)
    })

    test('a heartbeat replaces a token from setAuth(token) on a channel that was already open', async () => {
      const network = new Network()
      const client = node.client({ vsn, realtime: network.options })
      await subscribe(client.channel(randomUUID()))
      await new Promise(setImmediate)
      const jwt = token()
      await client.realtime.setAuth(jwt)
      await client.realtime.sendHeartbeat()
      await network.sent.next(({ event, payload }) => event === 'access_token' && payload.access_token === publishableKey)
      assert.deepEqual(tokensSent(network), [jwt, publishableKey])
    })

    test('a first channel that is opened after setAuth(token) outlasts a heartbeat, but not its connection', async () => {
      const network = new Network()
      const client = node.client({ vsn, realtime: network.options })
      await client.realtime.setAuth(token())
      const { channel, messages, statuses } = await subscribe(client.channel(randomUUID(), { config: { private: true } }))
      await client.realtime.sendHeartbeat()
      await sql(`select realtime.send('{}', 'still', $1)`, channel.subTopic)
      assert.equal((await messages.next()).event, 'still')
      assert.deepEqual(tokensSent(network), [])

      network.goOffline()
      assert.equal(await statuses.next(), 'CHANNEL_ERROR')
      network.goOnline()
      await network.sent.next(({ event, payload }) => event === 'phx_join' && payload.access_token === publishableKey)
    })
  })
}
