import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import test from 'node:test'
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

test('pgcast.d.ts is current', () => {
  run('.', 'npm', 'run', 'declarations', '--', '--outDir', app)
  const [fresh, committed] = [app, source].map((dir) => readFileSync(join(dir, 'pgcast.d.ts'), 'utf8'))
  assert.equal(committed, fresh, 'run `npm run declarations` in testdata/clients')
})

test('the packed module installs, loads, and keeps the type of a channel', () => {
  const tarball = run(source, 'npm', 'pack', '--silent', '--pack-destination', app)
  writeFileSync(join(app, 'package.json'), '{"type": "module"}')
  run(app, 'npm', 'install', '--offline', '--no-audit', '--no-fund', `./${tarball}`)
  assert.deepEqual(readdirSync(join(app, 'node_modules/pgcast')).sort(), ['package.json', 'pgcast.d.ts', 'pgcast.js'])
  assert.equal(run(app, 'node', '-e', `import('pgcast').then((m) => console.log(Object.keys(m).join()))`), 'resume')

  symlinkSync(resolve('node_modules/@supabase'), join(app, 'node_modules/@supabase'))
  writeFileSync(join(app, 'app.ts'), `
    import { createClient, type RealtimeChannel } from '@supabase/supabase-js'
    import { resume, type ResumeOptions } from 'pgcast'
    const options: ResumeOptions = { cursor: localStorage.getItem('a'), onCursor: (at) => localStorage.setItem('a', at) }
    const channel: RealtimeChannel = resume(createClient('', '').channel('a'), options).subscribe()
    // @ts-expect-error
    resume(channel, { cursor: 1 })
    // @ts-expect-error
    resume('a')`)
  run(app, resolve('node_modules/.bin/tsc'), '--strict', '--noEmit', '--skipLibCheck', '--module', 'nodenext', 'app.ts')
})
