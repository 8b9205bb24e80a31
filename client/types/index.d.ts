/**
 * Makes a client. It opens one socket when something first subscribes, and closes it when nothing does.
 * It reconnects after a random delay that grows to at most 10 seconds, and each subscription resumes where it was.
 * A silent connection is replaced within 25 seconds, or 10 after a page becomes visible or comes online.
 */
export function connect(url: string | URL, options?: ConnectOptions): Client

export interface ConnectOptions {
  /** The node's publishable key. It may be left out when there is always a token. */
  key?: string
  /**
   * The user's JWT, or a function that gives the present one, or null when signed out. The function is
   * called on connecting, in the 45 seconds before the token expires, and when the node says that it has.
   */
  token?: string | (() => string | null | undefined | PromiseLike<string | null | undefined>)
  /** A WebSocket class, for Node 20, which has none. */
  WebSocket?: new (url: string) => unknown
}

export interface Client {
  /**
   * The rows of a table, named as `name` or `schema.name`, that belong to a topic. Nothing is loaded until
   * something subscribes, and subscribers to the same rows share one load. Two tables are not in step with each other.
   */
  live<Row extends object = Record<string, any>>(topic: string, table: string, options?: LiveOptions<Row>): Live<Row>
  /** A topic's messages and presence. It joins when it is first used. */
  channel(topic: string, options?: ChannelOptions): Channel
  /** A page of a private topic's stored messages. Pages go from the newest to the oldest. */
  history(topic: string, options?: HistoryOptions): Promise<HistoryPage>
  /** Asks for the token again, as after a sign-in or sign-out, and retries the live tables that were refused. */
  refresh(): Promise<void>
  /** Ends every subscription. */
  close(): void
}

export class PgcastError extends Error {
  constructor(code: string, message: string, temporary?: boolean)
  /** The server's code, such as `Unauthorized`, or `Disconnected`, `Closed`, `Gap` or `Timeout`. */
  code: string
  /** Whether trying again may succeed. Subscriptions do so by themselves. */
  temporary: boolean
}

export interface LiveOptions<Row> {
  /** True by default. */
  private?: boolean
  /**
   * Rows and the `realtime.cursor` of the statement that read them. The rows must have the watch's
   * columns and meet its condition. `key` names the primary key's columns, and is `['id']` by default.
   * Give the values as `to_jsonb` does in UTC, since a row that changes takes that form.
   */
  initial?: { rows: readonly Row[]; cursor: string; key?: readonly string[] }
}

export interface LiveState<Row> {
  /**
   * In the order of the primary key: what looks like a number by value, then the rest as `<` orders strings,
   * whatever the column's collation or enum. A row that has not changed is the same object as before: do not modify it.
   */
  rows: readonly Row[]
  /** While `loading` or `reconnecting`, the rows may be behind. With `error` there are none. */
  status: 'loading' | 'live' | 'reconnecting' | 'error'
  /**
   * Why the table is not live, if something has failed. With the status `error`, its code is `Unauthorized`,
   * `NotLive` if no live watch fits, or `WrongURL`, and a new token or `refresh()` tries again.
   */
  error: PgcastError | null
}

export interface Live<Row> {
  readonly state: LiveState<Row>
  /** The state before anything is loaded, which is what a server renders. */
  readonly initialState: LiveState<Row>
  /** Calls the listener now and after each change. Returns a function that unsubscribes. */
  subscribe(listener: (state: LiveState<Row>) => void): () => void
  /**
   * Resolves once the rows show all that a transaction did, even if that is nothing or it rolled back.
   * Rejects if the status becomes `error`, and after the timeout, which is 30,000 ms by default.
   */
  waitFor(xid: string | number | bigint, options?: { timeout?: number }): Promise<void>
}

export interface CursorOptions {
  /** Where to start: a value from `onCursor` or `realtime.cursor` for this topic. By default, now. */
  cursor?: string | null
  /** Called with each new position, once every message up to it has been handled. */
  onCursor?: (cursor: string) => unknown
  /** Called when some missed messages can no longer be delivered: load your state afresh. */
  onGap?: () => unknown
}

export interface ChannelOptions extends CursorOptions {
  /** True by default. */
  private?: boolean
  /** Whether listeners get the channel's own messages. */
  self?: boolean
  /** This client's key among the members. By default it is random. */
  presenceKey?: string
  /** Without a cursor, start with a private topic's newest messages from `since`, in epoch milliseconds. */
  replay?: { since: number; limit?: number }
  onStatus?: (status: 'live' | 'reconnecting' | 'closed', error: PgcastError | null) => void
}

export interface Message<Payload = any> {
  event: string
  /** JSON, or a Uint8Array. */
  payload: Payload
  meta: {
    id?: string
    /** The position after a stored message, and the transaction that stored it. */
    cursor?: string
    xid?: string
    /** The subject of the client that sent it. A message from SQL or the secret key has none. */
    sender?: string
    replayed?: boolean
    /** On the oldest message of a replay that was cut. `before` asks `history` for the rest. */
    truncated?: boolean
    before?: string
    /** In a page of history, when it was stored, in epoch milliseconds. */
    inserted_at?: number
  }
}

export interface HistoryOptions {
  /** The `next` of the page before, or a replay's `meta.before`. */
  before?: string | null
  /** In epoch milliseconds. */
  since?: number
  /** 100 by default, and at most 1,000. */
  limit?: number
}

export interface HistoryPage {
  /** The oldest first. Bytes come as `{ _binary: base64 }`. */
  messages: Message[]
  /** A channel that starts from the first page's cursor gets exactly the later messages. */
  cursor: string
  /** Null on the last page. */
  next: string | null
}

/** The states that are tracked under each presence key. */
export type Members<State = Record<string, any>> = Record<string, (State & { phx_ref: string })[]>

/**
 * A `for await` loop moves the cursor past a message only when it asks for the next. It throws when the right
 * is gone, and on a gap unless there is an `onGap`. When 4 MB are waiting, it leaves the topic until it has
 * caught up, and misses the unstored broadcasts of that time.
 */
export interface Channel extends AsyncIterable<Message> {
  /** Listens to an event, or with `*` to all. Returns a function that stops listening. */
  on<Payload = any>(event: string, listener: (message: Message<Payload>) => unknown): () => void
  /** Calls the listener with all members whenever they change. Returns a function that stops listening. */
  onPresence<State = Record<string, any>>(listener: (members: Members<State>) => void): () => void
  /** Resolves once the channel has joined, and rejects if it is closed. */
  ready(): Promise<void>
  /**
   * Sends JSON or bytes, and resolves once the node has accepted the message. `persist` stores it.
   * It waits up to 10 seconds for a connection, and never sends twice.
   */
  send(event: string, payload: unknown, options?: { persist?: boolean | { ttl: number } }): Promise<void>
  /** Sets this client's presence, and sets it again after each reconnection. */
  track(state: object): Promise<void>
  untrack(): Promise<void>
  close(): void
}

export type ResumeOptions = CursorOptions

/**
 * Makes a supabase-js channel get every stored message once and in order, across lost connections,
 * server restarts and expired tokens. Call it before `subscribe()`. It returns the same channel.
 *
 * After a lost connection or an expired token, the status is `CHANNEL_ERROR` and then `SUBSCRIBED`.
 * If the user has lost the right to read, it is `CLOSED` for good. An exception in a callback or an async
 * listener is logged, and the channel goes on. `replay` applies only while there is no cursor yet.
 */
export function resume<Channel extends { topic: string; subscribe: Function }>(channel: Channel, options?: ResumeOptions): Channel
