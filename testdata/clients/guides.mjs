// Follows the pages of docs/guides as a reader does: their files are saved, and their commands run by bash.
// Only the ports differ, and the installs, which link to what is already built or installed here.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join, resolve } from 'node:path'
import { createInterface } from 'node:readline'
import { binary, databaseUrl, defer, dev, Inbox } from './harness.mjs'

const root = mkdtempSync(join(tmpdir(), 'pgcast-guides-'))
defer(() => rmSync(root, { recursive: true }))
const [repository, bin] = [join(root, 'pgcast'), join(root, 'bin')]
for (const dir of [repository, bin]) mkdirSync(dir)
symlinkSync(resolve('../../client'), join(repository, 'client'))

/** The folder that the setup page makes, and all the guides share. */
export const folder = join(root, 'guides')
export const node = await dev({ PGCAST_DEV_DIR: join(root, 'dev'), PGCAST_WEBHOOK_RETRIES: Array(100).fill('300ms').join() })

// A reader's shell has no database or key in its environment.
const env = {
  PATH: bin + delimiter + process.env.PATH, HOME: root, TMPDIR: root, PGCAST_DEV_DIR: join(root, 'dev'),
  NO_COLOR: '1', npm_config_offline: 'true', npm_config_audit: 'false', npm_config_update_notifier: 'false',
}

const running = new Set()
process.on('exit', () => running.forEach((pid) => process.kill(-pid, 'SIGKILL')))

/** Starts a script, with `lines` for what it prints. */
function bash(script, cwd = folder) {
  // In a process group of its own, so that stopping it reaches the programs that it started.
  const child = spawn('bash', ['--norc', '-euo', 'pipefail', '-c', script], { cwd, env, detached: true })
  const lines = new Inbox()
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on('line', lines.push)
  const closed = once(child, 'close')
  running.add(child.pid)
  child.on('exit', () => running.delete(child.pid))
  async function stop(signal = 'SIGTERM') {
    if (running.has(child.pid)) process.kill(-child.pid, signal)
    await closed
  }
  /** Waits for the script to succeed, and returns what it printed. */
  async function output() {
    const [code] = await closed
    assert.equal(code, 0, `${script}\n${lines.all.join('\n')}`)
    return lines.all.join('\n')
  }
  return { lines, stdin: child.stdin, stop, output }
}

export const shell = (script) => bash(script).output()

const linkPackages = (_, names) => names.split(' ').map((name) => `test -d '${resolve('node_modules', name)}'; ln -sf '${resolve('node_modules', name)}' node_modules/`).join('\n')

export class Guide {
  #commands = []
  #files = []
  #unused

  /** `replacements` has pairs of a text on the page and what the test has in its place. */
  constructor(name, replacements = {}) {
    let page = readFileSync(`../../docs/guides/${name}.md`, 'utf8').replaceAll('127.0.0.1:4000', node.addr)
    for (const [text, replacement] of Object.entries(replacements)) {
      assert(page.includes(text), `${name}.md no longer has ${text}`)
      page = page.replaceAll(text, () => replacement)
    }
    for (const [, lead, language, code] of page.matchAll(/^(.*)\n\n```(\w*)\n([^]*?)^```/gm)) {
      const file = lead.match(/Save this as `(.+?)`/)?.[1]
      assert(file || language === 'sh', `this is neither a file nor a command:\n${code}`)
      if (file) this.#files.push({ file, code })
      else this.#commands.push(code)
    }
    assert.equal(this.#files.length + this.#commands.length, page.match(/^```/gm).length / 2, 'each block needs a paragraph before it')
    this.#unused = new Set(this.#commands)
  }

  saveFiles() {
    for (const { file, code } of this.#files) writeFileSync(join(folder, file), code)
    return this
  }

  /** Starts the one block of commands that has this text. */
  start(text, cwd) {
    const blocks = this.#commands.filter((code) => code.includes(text))
    assert.equal(blocks.length, 1, `blocks with ${text}`)
    this.#unused.delete(blocks[0])
    return bash(blocks[0].replace(/^npm install ([a-z].*)$/m, linkPackages), cwd)
  }

  run(text, cwd) {
    return this.start(text, cwd).output()
  }

  /** Starts the block that ends in Vite, and returns the links that it prints. */
  async serve(t) {
    const vite = this.start('npx vite')
    t.after(() => vite.stop())
    const [origin] = (await vite.lines.next((line) => line.includes('Local:'))).match(/http:\S+/)
    return vite.lines.all.filter((line) => line.startsWith('http')).map((link) => link.replace('http://localhost:5173/', origin))
  }

  assertAllRan() {
    assert.deepEqual([...this.#unused], [])
  }
}

const setup = new Guide('setup', {
  'go install ./cmd/pgcast': `ln -s '${binary}' '${bin}/pgcast'`,
  '<Database>': databaseUrl,
  '<Secret key>': await node.welcome('Secret key'),
})
await setup.run('npm pack', repository)
setup.saveFiles().assertAllRan()
symlinkSync(resolve('node_modules/.bin'), join(folder, 'node_modules/.bin'))
