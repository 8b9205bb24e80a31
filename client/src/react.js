/** @import * as Api from '../types/react.js' */
import { useMemo, useSyncExternalStore } from 'react'

/** @type {typeof Api.useLive} */
export function useLive(client, topic, table, options) {
  // A handle does nothing until React subscribes, so a render that is thrown away leaves nothing behind.
  const live = useMemo(() => client.live(topic, table, options), [client, topic, table, options?.private])
  const state = useSyncExternalStore(live.subscribe, () => live.state, () => live.initialState)
  return useMemo(() => ({ ...state, waitFor: live.waitFor }), [state, live])
}
