import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { secretKey, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

const node = await serve()

// The write policy, and the trigger that goes by NEW.id, are those of Supabase's guides.
await sql(`
create table rooms_users (user_id uuid, room_topic text);
grant select on rooms_users to authenticated;
create policy "authenticated can receive broadcasts" on realtime.messages for select to authenticated using (true);

create policy "authenticated can send broadcast on topic" on "realtime"."messages" for insert to authenticated with check ( exists ( select user_id from rooms_users where user_id = (select auth.uid()) and room_topic = (select realtime.topic()) and realtime.messages.extension in ('broadcast') ) );

create policy "may store" on realtime.messages for insert to authenticated
  with check (extension = 'persistence' and realtime.topic() like 'stored:%');

create table public.your_table (id uuid primary key);
CREATE OR REPLACE FUNCTION public.your_table_changes() RETURNS trigger SECURITY DEFINER SET search_path = '' AS $$ BEGIN PERFORM realtime.broadcast_changes( 'topic:' || NEW.id::text, TG_OP, TG_OP, TG_TABLE_NAME, TG_TABLE_SCHEMA, NEW, OLD ); RETURN NULL; END; $$ LANGUAGE plpgsql;
CREATE TRIGGER broadcast_changes_for_your_table_trigger AFTER INSERT OR UPDATE OR DELETE ON public.your_table FOR EACH ROW EXECUTE FUNCTION your_table_changes ();`)

const shout = (payload, more) => ({ type: 'broadcast', event: 'shout', payload, ...more })
const heard = (payload, more) => shout(payload, { meta: { sender: '' }, ...more })
const bytes = (message) => [...new Uint8Array(message.payload)]
const send = (n, topic, isPrivate = true) => sql(`select realtime.send($1, 'event', $2, $3)`, { n }, topic, isPrivate)
const numbers = async (inbox, count) => (await inbox.take(count)).map((message) => message.payload.n)

async function memberOf(topic) {
  const sub = randomUUID()
  await sql('insert into rooms_users values ($1, $2)', sub, topic)
  return token({ sub })
}

function clientsOn(vsn) {
  async function open(topic, config = {}, jwt = config.private && token()) {
    const client = node.client({ vsn, token: jwt })
    await client.realtime.setAuth()
    return client.channel(topic, { config })
  }
  return { open, join: async (...args) => subscribe(await open(...args)) }
}

for (const vsn of wireVersions) {
  const { open, join } = clientsOn(vsn)

  describe(`on ${vsn}`, () => {
    test('a broadcast reaches the others, and its sender only with self', async () => {
      const topic = randomUUID()
      const [plain, echoed] = [await join(topic), await join(topic, { broadcast: { self: true } })]
      await plain.channel.send(shout({ n: 1, text: 'Zażółć "😀"\n' }))
      assert.deepEqual(await echoed.messages.next(), heard({ n: 1, text: 'Zażółć "😀"\n' }))
      await echoed.channel.send(shout({ n: 2 }))
      assert.deepEqual(await numbers(echoed.messages, 1), [2])
      assert.deepEqual(await numbers(plain.messages, 1), [2])
    })

    test('a listener gets only its event', async () => {
      const shouts = []
      const channel = await open(randomUUID(), { broadcast: { self: true } })
      const { messages } = await subscribe(channel.on('broadcast', { event: 'shout' }, ({ payload }) => shouts.push(payload)))
      await channel.send(shout({ n: 1 }, { event: 'whisper' }))
      await channel.send(shout({ n: 2 }))
      await messages.take(2)
      assert.deepEqual(shouts, [{ n: 2 }])
    })

    test('ack says whether the server took the message', async () => {
      const { channel } = await join(randomUUID(), { broadcast: { ack: true } })
      assert.equal(await channel.send(shout({ text: 'x'.repeat(3_000_001) })), 'error')
      assert.equal(await channel.send(shout({ n: 1 })), 'ok')
    })

    test('send() before subscribing, and httpSend(), go over HTTP', async (t) => {
      t.mock.method(console, 'warn', () => {})
      const topic = `room/ä %41:${randomUUID()}`
      for (const config of [{}, { private: true }]) {
        const { messages } = await join(topic, config)
        const jwt = config.private && (await memberOf(topic))
        const sender = await open(topic, config, jwt)
        const meta = { sender: jwt ? JSON.parse(Buffer.from(jwt.split('.')[1], 'base64url')).sub : '' }
        assert.equal(await sender.send(shout({ n: 1 })), 'ok')
        assert.deepEqual(await sender.httpSend('cursor/pos', { n: 2 }), { success: true })
        assert.deepEqual(await messages.take(2), [shout({ n: 1 }, { meta }), shout({ n: 2 }, { event: 'cursor/pos', meta })])
        assert.equal(sender.socket.isConnected(), false)
      }
    })

    test('a server sends with its secret key, by each of the three routes', async () => {
      const topic = `room:${randomUUID()}:messages`
      const { messages } = await join(topic, { private: true })
      const message = (n) => ({ topic, event: 'message_sent', payload: { n }, private: true })
      for (const [path, body] of [
        ['/rest/v1/rpc/broadcast', message(1)],
        ['/realtime/v1/api/broadcast', { messages: [message(2), message(3)] }],
        [`/realtime/v1/api/broadcast/${topic}/events/message_sent?private=true`, { n: 4 }],
      ]) {
        const headers = { apikey: secretKey, 'Content-Type': 'application/json' }
        assert.equal((await fetch(node.url + path, { method: 'POST', headers, body: JSON.stringify(body) })).status, 202)
      }
      assert.deepEqual(await numbers(messages, 4), [1, 2, 3, 4])
    })

    test('public and private messages stay apart, and the database sends private ones by default', async () => {
      const topic = randomUUID()
      const [open, closed] = [await join(topic), await join(topic, { private: true })]
      await sql(`select realtime.send(jsonb_build_object('hello', 'world'), 'event', $1, false)`, topic)
      await sql(`select realtime.send('{"n": 1}', 'event', $1)`, topic)
      await send(2, topic, false)
      const { payload, meta } = await open.messages.next()
      assert.deepEqual(payload, { hello: 'world', id: meta.id })
      assert.deepEqual(await numbers(open.messages, 1), [2])
      assert.deepEqual(await numbers(closed.messages, 1), [1])
    })

    test('the membership policy lets only members send', async () => {
      const topic = randomUUID()
      const config = { private: true, broadcast: { ack: true } }
      const { messages } = await join(topic, config)
      const [member, stranger] = [await join(topic, config, await memberOf(topic)), await join(topic, config, await memberOf('other'))]
      assert.equal(await stranger.channel.send(shout({ n: 1 })), 'error')
      await assert.rejects(stranger.channel.httpSend('shout', { n: 2 }), /Unauthorized/)
      assert.equal(await member.channel.send(shout({ n: 3 })), 'ok')
      assert.deepEqual(await numbers(messages, 1), [3])
    })

    test('a trigger that goes by NEW.id sends no DELETE, and fails no write', async () => {
      const id = randomUUID()
      const { messages } = await join(`topic:${id}`, { private: true })
      await sql('insert into your_table values ($1)', id)
      await sql('delete from your_table where id = $1', id)
      await send(1, `topic:${id}`)
      assert.deepEqual((await messages.take(2)).map((message) => message.event), ['INSERT', 'event'])
    })

    test('replay gives the newest messages, marked, and then the live ones', async () => {
      const topic = randomUUID()
      await sql(`select realtime.send(jsonb_build_object('n', n), 'position', $1) from generate_series(1, 30) n`, topic)
      const replaying = (replay) => join(topic, { private: true, broadcast: { replay } })
      const since = 1697472000000
      const expected = [[{ since, limit: 10 }, 21], [{ since }, 6], [{ since, limit: 100 }, 1], [{ since: Date.now() + 5000 }, 31]]
      const joins = await Promise.all(expected.map(([replay]) => replaying(replay)))
      await send(31, topic)
      for (const [i, [, first]] of expected.entries()) {
        for (let n = first; n <= 31; n++) {
          const { payload, meta } = await joins[i].messages.next()
          assert.deepEqual([payload.n, meta.replayed ?? false], [n, n < 31])
        }
      }
    })

    test('httpSend() with persist is delivered once, and replayed', async () => {
      const topic = `stored:${randomUUID()}`
      const live = await join(topic, { private: true }, await memberOf(topic))
      await live.channel.httpSend('shout', { n: 1 })
      await live.channel.httpSend('shout', { n: 2 }, { persist: true })
      await live.channel.httpSend('shout', { n: 3 }, { persist: { ttl: 60 } })
      const late = await join(topic, { private: true, broadcast: { replay: { since: 0 } } })
      await send(4, topic)
      assert.deepEqual(await numbers(live.messages, 4), [1, 2, 3, 4])
      assert.deepEqual(await numbers(late.messages, 3), [2, 3, 4])
    })
  })
}

const [v1, v2] = wireVersions.map(clientsOn)

test('binary payloads reach 2.0.0 from every source, and pass 1.0.0 by', async () => {
  const topic = randomUUID()
  const config = { private: true, broadcast: { ack: true } }
  const [old, current, sender] = [await v1.join(topic, config), await v2.join(topic, config), await v2.join(topic, config, await memberOf(topic))]
  assert.equal(await sender.channel.send(shout(new Uint8Array([1, 2, 3]).buffer)), 'ok')
  await sender.channel.httpSend('cursor-pos', new Uint8Array([4, 0, 255]).buffer)
  await sender.channel.httpSend('cursor-pos', new Uint8Array([5]))
  await sql(`select realtime.send_binary('\\x012345'::bytea, 'event', $1, true)`, topic)
  await send(1, topic)
  assert.deepEqual((await current.messages.take(4)).map(bytes), [[1, 2, 3], [4, 0, 255], [5], [0x01, 0x23, 0x45]])
  assert.deepEqual(await numbers(old.messages, 1), [1])
})

test('clients of the two versions hear each other', async () => {
  const topic = randomUUID()
  const [old, current] = [await v1.join(topic), await v2.join(topic)]
  await old.channel.send(shout({ n: 1 }))
  await current.channel.send(shout({ n: 2 }))
  assert.deepEqual([await current.messages.next(), await old.messages.next()], [heard({ n: 1 }), heard({ n: 2 })])
})

test('send() with persist stores the message, where a policy allows it', async () => {
  const config = { private: true, broadcast: { ack: true } }
  for (const [topic, answer, replayed] of [[`stored:${randomUUID()}`, 'ok', [1, 3]], [randomUUID(), 'persistence_unauthorized', [3]]]) {
    const [{ messages }, { channel }] = [await v2.join(topic, config), await v2.join(topic, config, await memberOf(topic))]
    assert.equal(await channel.send(shout({ n: 1 }, { persist: true })), answer)
    assert.equal(await channel.send(shout({ n: 2 }, { persist: { ttl: 259_201 } })), 'invalid_persist_ttl')
    const late = await v2.join(topic, { private: true, broadcast: { replay: { since: 0 } } })
    await send(3, topic)
    assert.deepEqual(await numbers(messages, 2), [1, 3])
    assert.deepEqual(await numbers(late.messages, replayed.length), replayed)
  }
})

test('a sender cannot make its subscribers throw', async () => {
  const topic = randomUUID()
  const { channel } = await v1.join(topic, { broadcast: { ack: true } })
  const subscribers = [await v1.join(topic), await v2.join(topic)]
  assert.equal(await channel.send(shout({ n: 1 }, { event: 5 })), 'error')
  assert.equal(await channel.send(shout({ n: 2 }, { ids: [1] })), 'ok')
  for (const { messages } of subscribers) assert.deepEqual(await messages.next(), heard({ n: 2 }))
})
