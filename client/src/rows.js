// A table's rows as an immutable array in key order, so that every client shows the same list.

/** @typedef {Record<string, any>} Row */
/** @typedef {{ row: Row, removed?: boolean }} Edit */

// A number may come as a string, from a database driver or because a double would round it.
const sortable = (/** @type {any} */ value) =>
  typeof value === 'number' ? value
  : typeof value !== 'string' ? JSON.stringify(value)
  : !/^-?\d+(\.\d+)?$/.test(value) ? value
  : value.includes('.') ? Number(value)
  : BigInt(value)

const ascending = (/** @type {any} */ a, /** @type {any} */ b) => (a < b ? -1 : a > b ? 1 : 0)

/** Orders numbers by value, ahead of everything else, which is ordered as text. '007' and '7' are different keys. */
function compareValues(/** @type {any} */ a, /** @type {any} */ b) {
  if (a === b) return 0
  const x = sortable(a)
  const y = sortable(b)
  const isText = typeof x === 'string'
  return ascending(isText, typeof y === 'string') || ascending(x, y) || (isText ? 0 : ascending(String(a), String(b)))
}

/** @type {(key: readonly string[]) => (a: Row, b: Row) => number} */
export const byKey = (key) => (a, b) => key.reduce((order, column) => order || compareValues(a[column], b[column]), 0)

/**
 * Returns the rows after some edits, of which the last for each key counts. Rows that end up unchanged
 * keep their identity, and so does the array if all do.
 *
 * @param {readonly Row[]} rows @param {Edit[]} edits Sorted in place. @param {readonly string[]} key
 * @returns {readonly Row[]}
 */
export function applyEdits(rows, edits, key) {
  const compare = byKey(key)
  edits.sort((a, b) => compare(a.row, b.row))

  /** @type {Row[]} */
  const result = []
  let copied = 0
  let changed = false
  edits.forEach(({ row, removed }, i) => {
    if (i + 1 < edits.length && !compare(row, edits[i + 1].row)) return
    let [low, high] = [copied, rows.length]
    while (low < high) {
      const middle = (low + high) >> 1
      if (compare(rows[middle], row) < 0) low = middle + 1
      else high = middle
    }
    while (copied < low) result.push(rows[copied++])
    const before = low < rows.length && !compare(rows[low], row) ? rows[copied++] : undefined
    const after = removed ? undefined : before && JSON.stringify(before) === JSON.stringify(row) ? before : row
    if (after) result.push(after)
    changed ||= after !== before
  })
  return changed ? result.concat(rows.slice(copied)) : rows
}
