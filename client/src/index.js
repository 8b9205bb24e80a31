/** @import * as Api from '../types/index.js' */
import { Channel } from './channel.js'
import { Credentials } from './credentials.js'
import { LiveTables } from './live.js'
import { getPage } from './load.js'
import { Socket } from './socket.js'

export { PgcastError } from './errors.js'
export { resume } from './resume.js'

/** @type {typeof Api.connect} */
export function connect(url, options = {}) {
  if (!/^https?:\/\//.test(String(url))) throw new TypeError(`pgcast needs an http or https URL, not ${url}`)
  if (!options.key && !options.token) throw new TypeError('pgcast needs a key or a token')
  const credentials = new Credentials(options, () => {
    socket.useNewToken()
    tables.retryRefused()
  })
  const socket = new Socket(`${String(url).replace(/(\/realtime\/v1)?\/*$/, '')}/realtime/v1`, credentials, options.WebSocket)
  const tables = new LiveTables(socket)
  return {
    live: (topic, table, options) => tables.handle(topic, table, options),
    channel: (topic, options) => new Channel(socket, topic, options),
    async history(topic, options) {
      await credentials.renew() // Nothing else keeps the token fresh while there is no socket.
      return getPage(socket, 'history', topic, { ...options, private: true })
    },
    async refresh() {
      await credentials.refresh()
      tables.retryRefused()
    },
    close: () => socket.close(),
  }
}
