import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import test from 'node:test'
import { gzipSync } from 'node:zlib'
import { defer } from './harness.mjs'

const source = resolve('../../client')
const app = mkdtempSync(join(tmpdir(), 'pgcast-app-'))
defer(() => rmSync(app, { recursive: true }))

function run(cwd, program, ...args) {
  try {
    return execFileSync(program, args, { cwd, encoding: 'utf8' }).trim()
  } catch (error) {
    assert.fail(error.message + error.stdout)
  }
}

test('the bundle is current, and under 8 KB gzipped', () => {
  run('.', 'npm', 'run', 'bundle', '--', `--outfile=${join(app, 'pgcast.min.js')}`)
  const [fresh, committed] = [app, source].map((dir) => readFileSync(join(dir, 'pgcast.min.js')))
  assert(committed.equals(fresh), 'run `npm run bundle` in testdata/clients')
  assert(gzipSync(committed).length < 8192, `it is ${gzipSync(committed).length} bytes`)
})

test('the packed module installs alone, loads, and is typed', () => {
  const tarball = run(source, 'npm', 'pack', '--silent', '--pack-destination', app)
  writeFileSync(join(app, 'package.json'), '{"type": "module"}')
  run(app, 'npm', 'install', '--offline', '--no-audit', '--no-fund', `./${tarball}`)
  assert.deepEqual(readdirSync(join(app, 'node_modules')).filter((name) => name[0] !== '.'), ['pgcast'])

  for (const name of ['@supabase', '@tanstack', 'react']) symlinkSync(resolve('node_modules', name), join(app, 'node_modules', name))
  const exported = `for (const path of ['', '/react', '/tanstack']) console.log(Object.keys(await import('pgcast' + path)).join())`
  assert.equal(run(app, 'node', '--input-type=module', '-e', exported), 'PgcastError,connect,resume\nuseLive\nliveCollectionOptions')

  writeFileSync(join(app, 'app.ts'), `
    import { createClient, type RealtimeChannel } from '@supabase/supabase-js'
    import { createCollection } from '@tanstack/db'
    import { connect, resume, type ResumeOptions } from 'pgcast'
    import { useLive } from 'pgcast/react'
    import { liveCollectionOptions } from 'pgcast/tanstack'
    const options: ResumeOptions = { cursor: localStorage.getItem('a'), onCursor: (at) => localStorage.setItem('a', at) }
    const channel: RealtimeChannel = resume(createClient('', '').channel('a'), options).subscribe()
    // @ts-expect-error
    resume(channel, { cursor: 1 })
    // @ts-expect-error
    resume('a')

    type Issue = { id: number; title: string }
    const pgcast = connect('', { key: '', token: async () => null, WebSocket })
    const title: string = useLive<Issue>(pgcast, 'a', 'issues').rows[0].title
    const issues = createCollection(liveCollectionOptions({
      live: pgcast.live<Issue>('a', 'issues'), getKey: (issue) => issue.id, onInsert: async ({ transaction }) => ({ xid: transaction.mutations[0].modified.id }),
    }))
    issues.insert({ id: 1, title })
    // @ts-expect-error
    issues.insert({ id: 1, title: 2 })
    // @ts-expect-error
    pgcast.live<Issue>('a', 'issues').subscribe(({ rows }) => rows[0].body)
    for await (const { event } of pgcast.channel('a')) event.trim()`)
  run(app, resolve('node_modules/.bin/tsc'), '--strict', '--noEmit', '--skipLibCheck', '--module', 'nodenext', 'app.ts')
})
