// nginx in front of a node, with the settings that the manual gives.
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir, userInfo } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { defer, Inbox } from './harness.mjs'

/** Makes a folder that is removed after the file's last test. */
export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'pgcast-'))
  defer(() => rmSync(folder, { recursive: true, force: true, maxRetries: 10 }))
  return folder
}

/** Returns the one block of code in a page of the manual that contains a text. */
export function fromManual(page, text) {
  const blocks = readFileSync(`../../docs/${page}`, 'utf8').split(/^```.*\n/m).filter((block, i) => i % 2 && block.includes(text))
  assert.equal(blocks.length, 1)
  return blocks[0]
}

/** Makes a self-signed certificate for 127.0.0.1. */
export function certificate() {
  const folder = temporaryFolder()
  const [certFile, keyFile] = [join(folder, 'cert.pem'), join(folder, 'key.pem')]
  const options = '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1'
  execFileSync('openssl', ['req', ...options.split(' '), '-out', certFile, '-keyout', keyFile], { stdio: 'pipe' })
  return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) }
}

async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'))
  await Promise.all(servers.map((server) => once(server, 'listening')))
  const ports = servers.map((server) => server.address().port)
  await Promise.all(servers.map((server) => once(server.close(), 'close')))
  return ports
}

/** Starts nginx at `url` and `secureUrl`. At `plainUrl` it answers 502 while the node is down, as most proxies do. */
export async function proxy(node) {
  const [folder, tls, [port, securePort, plainPort]] = [temporaryFolder(), certificate(), await freePorts(3)]
  const locations = fromManual('operations.md', 'proxy_pass').replace('127.0.0.1:4000', node.addr)
  const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path ${folder}/${use};`)
  writeFileSync(join(folder, 'nginx.conf'), `
    daemon off; user ${userInfo().username}; pid ${folder}/pid; error_log stderr notice;
    events {}
    http {
      access_log off; ${paths.join(' ')}
      server {
        listen 127.0.0.1:${port}; listen 127.0.0.1:${securePort} ssl http2;
        ssl_certificate ${tls.certFile}; ssl_certificate_key ${tls.keyFile};
        ${locations}
      }
      server { listen 127.0.0.1:${plainPort}; ${locations.replace(/error_page.*/, '')} }
    }`)
  const [nginx, log] = [spawn('nginx', ['-e', 'stderr', '-c', join(folder, 'nginx.conf')]), new Inbox()]
  createInterface({ input: nginx.stderr }).on('line', log.push)
  process.on('exit', () => nginx.kill())
  defer(() => nginx.kill() && once(nginx, 'close'))
  await log.next((line) => line.includes('start worker process'))
  return { ...tls, url: `http://127.0.0.1:${port}`, secureUrl: `https://127.0.0.1:${securePort}`, plainUrl: `http://127.0.0.1:${plainPort}` }
}
