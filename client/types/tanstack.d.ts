import type { CollectionConfig, DeleteMutationFnParams, InsertMutationFnParams, UpdateMutationFnParams } from '@tanstack/db'
import type { Live } from './index.js'

/** What a handler returns: the id of the transaction in which the backend made the write. */
export interface Written {
  xid: string | number | bigint
}

export interface LiveCollectionConfig<Row extends object, Key extends string | number>
  extends Omit<CollectionConfig<Row, Key>, 'sync' | 'schema' | 'onInsert' | 'onUpdate' | 'onDelete'> {
  live: Live<Row>
  onInsert?: (params: InsertMutationFnParams<Row, Key>) => Promise<Written>
  onUpdate?: (params: UpdateMutationFnParams<Row, Key>) => Promise<Written>
  onDelete?: (params: DeleteMutationFnParams<Row, Key>) => Promise<Written>
}

/**
 * Options for TanStack DB's `createCollection`. An optimistic write stays on show until the
 * rows hold its transaction, and is rolled back if its handler throws.
 */
export function liveCollectionOptions<Row extends object, Key extends string | number = string | number>(
  config: LiveCollectionConfig<Row, Key>,
): CollectionConfig<Row, Key> & { schema?: never }
