/**
 * @typedef {object} ResumeOptions
 * @property {() => void} [onGap] Called when some missed messages can no longer be delivered: load your state afresh.
 * @property {string | null} [cursor] Where to start: a value that `onCursor` got for this topic. By default, now.
 * @property {(cursor: string) => void} [onCursor] Called with each new position, after the listeners of its message.
 */
export type ResumeOptions = {
    /**
     * Called when some missed messages can no longer be delivered: load your state afresh.
     */
    onGap?: () => void;
    /**
     * Where to start: a value that `onCursor` got for this topic. By default, now.
     */
    cursor?: string | null;
    /**
     * Called with each new position, after the listeners of its message.
     */
    onCursor?: (cursor: string) => void;
};
/**
 * Makes a supabase-js channel get every stored message once and in order, across
 * lost connections, server restarts and expired tokens. Call it before `subscribe()`.
 *
 * @template {{ topic: string, subscribe: Function }} Channel
 * @param {Channel} channel
 * @param {ResumeOptions} [options]
 * @returns {Channel} The same channel.
 */
export declare function resume<Channel extends {
    topic: string;
    subscribe: Function;
}>(channel: Channel, options?: ResumeOptions): Channel;
