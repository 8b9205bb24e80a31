import assert from 'node:assert/strict'
import test from 'node:test'
import { createClient } from '@insforge/sdk'
import { defer, Inbox, publishableKey, serve, sql, subscribe, token } from './harness.mjs'

const node = await serve()
await sql(`
insert into realtime.channels (pattern, access) values ('order:%', 'subscribe'), ('chat:%', 'publish');

create table orders (id int primary key, status text, owner text);
grant select on orders to authenticated;
create function notify_order() returns trigger language plpgsql security definer as $$
begin
  perform realtime.publish('order:' || new.id, 'status_changed', jsonb_build_object('id', new.id, 'status', new.status));
  return new;
end $$;
create trigger notify_order after update on orders for each row execute function notify_order();
insert into orders values (1, 'new', 'ann');

alter table realtime.channels enable row level security;
create policy own_orders on realtime.channels for select to authenticated using (
  pattern <> 'order:%' or exists (select from orders where 'order:' || id = realtime.channel_name() and owner = realtime.subject()));`)

function insforge(sub, ...events) {
  const client = createClient({ baseUrl: node.url, anonKey: publishableKey })
  if (sub) client.setAccessToken(token({ sub }))
  const inbox = new Inbox()
  for (const event of events) client.realtime.on(event, inbox.push)
  defer(() => client.realtime.disconnect())
  return { realtime: client.realtime, inbox }
}

test("a trigger's message reaches the order's owner, and nobody else may subscribe", async () => {
  const ann = insforge('ann', 'status_changed', 'error')
  assert.equal((await ann.realtime.subscribe('order:1')).ok, true)
  for (const stranger of ['bob', undefined]) {
    assert.equal((await insforge(stranger).realtime.subscribe('order:1')).error.code, 'REALTIME_UNAUTHORIZED')
  }
  await sql(`update orders set status = 'paid'`)
  assert.equal((await ann.inbox.next()).status, 'paid')
  await ann.realtime.publish('order:1', 'status_changed', { status: 'refunded' })
  assert.equal((await ann.inbox.next()).code, 'REALTIME_UNAUTHORIZED')
})

test('a message reaches Socket.IO, Phoenix and SSE alike, whichever way it was sent', async (t) => {
  const ann = insforge('ann', 'said')
  await ann.realtime.subscribe('chat:all')
  const config = { private: true, broadcast: { self: true, ack: true } }
  const supabase = node.client({ token: token({ sub: 'bob' }) })
  await supabase.realtime.setAuth()
  const bob = await subscribe(supabase.channel('chat:all', { config }))
  const response = await fetch(`${node.url}/realtime/v1/sse/chat:all?private=true&access_token=${token()}`)
  const stream = response.body.pipeThrough(new TextDecoderStream()).getReader()
  t.after(() => stream.cancel())

  for (const [way, senderId, send] of [
    ['socket.io', 'ann', (payload) => ann.realtime.publish('chat:all', 'said', payload)],
    ['phoenix', 'bob', (payload) => bob.channel.send({ type: 'broadcast', event: 'said', payload })],
    ['rest', 'bob', (payload) => bob.channel.httpSend('said', payload)],
    ['sql', undefined, (payload) => sql(`select realtime.publish('chat:all', 'said', $1)`, payload)],
  ]) {
    await send({ way })
    const [first, second] = [await ann.inbox.next(), await bob.messages.next()]
    assert.deepEqual([first.way, first.meta.senderId, first.meta.messageId], [way, senderId, second.meta.id])
    assert.equal(second.payload.way, way)
    for (let text = ''; !text.includes(`"way": "${way}"`); ) {
      const { value, done } = await stream.read()
      assert(!done)
      text += value
    }
  }
})

test("the SDK keeps a channel's members, and subscribes again after a restart", async () => {
  const ann = insforge('ann', 'presence:join', 'presence:leave', 'notification', 'connect', 'back')
  const bob = insforge('bob')
  const members = () => ann.realtime.getPresenceState('chat:sdk').map((member) => member.presenceId)
  await ann.realtime.subscribe('chat:sdk')
  await bob.realtime.subscribe('chat:sdk')
  await ann.inbox.take(2)
  assert.deepEqual(members(), ['ann', 'bob'])
  bob.realtime.unsubscribe('chat:sdk')
  await ann.inbox.next()
  assert.deepEqual(members(), ['ann'])

  await node.restart()
  assert.equal((await ann.inbox.next()).level, 'warning')
  await ann.inbox.next()
  await ann.realtime.publish('chat:sdk', 'back', {})
  assert.equal((await ann.inbox.next()).meta.senderId, 'ann')
})
