// The SQL here is what Supabase's guides tell people to paste, so it must work as it is.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { chmodSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test from 'node:test'
import { binary, defer, dev, serve, sql, subscribe, token, wireVersions } from './harness.mjs'

const schema = `
create table public.your_table (id int primary key, name text);

create or replace function public.your_table_changes() returns trigger security definer language plpgsql as $$ begin perform realtime.broadcast_changes('topic:' || coalesce(NEW.id, OLD.id) ::text, TG_OP, TG_OP, TG_TABLE_NAME, TG_TABLE_SCHEMA, NEW, OLD); return null; end; $$;

create trigger handle_your_table_changes after insert or update or delete on public.your_table for each row execute function your_table_changes ();

CREATE POLICY "authenticated can receive broadcasts" ON "realtime"."messages" FOR SELECT TO authenticated USING ( true );`

const node = await serve()
await sql(schema)

async function followsARow(client, exec) {
  await client.realtime.setAuth()
  const { messages } = await subscribe(client.channel('topic:1', { config: { private: true } }))
  await exec(`insert into your_table values (2, 'other'), (1, 'first')`)
  await exec(`update your_table set name = 'second'`)
  await exec(`delete from your_table`)

  const [first, second] = [{ id: 1, name: 'first' }, { id: 1, name: 'second' }]
  for (const [operation, record, old_record] of [['INSERT', first, null], ['UPDATE', second, first], ['DELETE', null, second]]) {
    const { event, payload, meta } = await messages.next()
    assert.equal(event, operation)
    assert.deepEqual(payload, { id: meta.id, operation, record, old_record, schema: 'public', table: 'your_table' })
  }
}

for (const vsn of wireVersions) {
  test(`a trigger's INSERT, UPDATE and DELETE reach a private channel on ${vsn}`, () =>
    followsARow(node.client({ vsn, token: token() }), sql))

  test(`the policy keeps out a client that is not signed in on ${vsn}`, () =>
    assert.rejects(subscribe(node.client({ vsn }).channel('topic:1', { config: { private: true } })), /Unauthorized/))
}

test('the same works against pgcast dev, with its own Postgres and keys', async () => {
  const dir = mkdtempSync(join(tmpdir(), 'pgcast-dev-'))
  chmodSync(dir, 0o711) // Under root, Postgres runs as another user.
  defer(() => rmSync(dir, { recursive: true }))
  const settings = { PGCAST_DEV_DIR: dir, DATABASE_URL: '', PGCAST_JWT_SECRET: '', PGCAST_PUBLISHABLE_KEY: '', PGCAST_SECRET_KEY: '' }
  const pgcast = (...args) => execFileSync(binary, args, { env: { ...process.env, ...settings }, encoding: 'utf8' }).trim()

  const running = await dev(settings)
  const key = await running.welcome('Publishable key')
  pgcast('exec', schema)
  for (const vsn of wireVersions) {
    await followsARow(running.client({ vsn, key, token: pgcast('token') }), (statement) => pgcast('exec', statement))
  }
})
