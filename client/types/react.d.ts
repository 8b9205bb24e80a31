import type { Client, LiveOptions, LiveState } from './index.js'

/**
 * The rows of a table that belong to a topic, kept up to date. A server renders `options.initial`, and
 * opens no connection. `options.initial` is read again only when the client, topic or table changes.
 */
export function useLive<Row extends object = Record<string, any>>(
  client: Client,
  topic: string,
  table: string,
  options?: LiveOptions<Row>,
): LiveState<Row> & { waitFor(xid: string | number | bigint, options?: { timeout?: number }): Promise<void> }
