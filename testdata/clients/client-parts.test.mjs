// Property tests of the client's parser and of its list of rows.
import assert from 'node:assert/strict'
import test from 'node:test'
import { parseExactly } from '../../client/src/json.js'
import { applyEdits } from '../../client/src/rows.js'
import { seeded } from './live-harness.mjs'

test('a number stays one unless a double would round it', () => {
  for (const text of ['0', '-0.0', '1.10', '9007199254740991', '-9007199254740991', '0.30000000000000004', '1e-300', '12.500000000000000000']) {
    assert.deepEqual(parseExactly(`[${text}]`), [Number(text)])
  }
  for (const text of ['9007199254740992', '-1234567890123456800', '0.1234567890123456789', '99999999999999.99', '1e400', '1E-400', '1e+21']) {
    assert.deepEqual([parseExactly(text), parseExactly(`{"a":${text}}`).a], [text, text])
  }
})

test('every digit of a number survives, and strings are left alone', () => {
  const random = seeded(1)
  const digits = (most) => Array.from({ length: random(most) }, () => random(10)).join('')
  for (let round = 0; round < 2000; round++) {
    const text = `${['', '-'][random(2)]}${1 + random(9)}${digits(22)}${random(2) ? `.${digits(12)}${1 + random(9)}` : ''}`
    const noise = Array.from({ length: random(6) }, () => ['"', '\\', ': 12345678901234567890', 'e'][random(4)]).join('')
    const parsed = parseExactly(`{"s": ${JSON.stringify(noise)}, "n": ${text}, "t": true}`)
    assert.deepEqual([parsed.s, String(parsed.n), parsed.t], [noise, text, true])
  }
  const quotes = '"'.repeat(1_400_000)
  assert.deepEqual(parseExactly(`[${JSON.stringify(quotes)}, 12345678901234567890]`), [quotes, '12345678901234567890'])
})

test('edits give what a map gives, in key order, and unchanged rows keep their identity', () => {
  const random = seeded(2)
  const inOrder = [-3, '0.1234567890123456789012', '0.1234567890123456789013', 2, '007', '7', 10, '9007199254740993', '10000000000000000000', '', '__proto__', 'a']
  const keys = inOrder.flatMap((a) => inOrder.map((b) => ({ a, b })))
  const model = []
  let rows = []
  for (let round = 0; round < 500; round++) {
    const before = [...model]
    const edits = Array.from({ length: random(12) }, () => {
      const place = random(keys.length)
      const edit = { row: { ...keys[place], n: random(3) }, removed: random(3) === 0 }
      model[place] = edit.removed ? undefined : edit.row
      return edit
    })
    const unchanged = keys.map((_, place) => before[place]?.n === model[place]?.n)
    const next = applyEdits(rows, edits, ['a', 'b'])
    assert.deepEqual(next, model.filter(Boolean))
    assert.equal(next.filter((row) => rows.includes(row)).length, model.filter((row, place) => row && unchanged[place]).length)
    assert.equal(next === rows, unchanged.every(Boolean))
    rows = next
  }
})

test('a key is the same as a number and as a database driver gives it', () => {
  for (const id of [7, 1.5]) {
    assert.deepEqual(applyEdits([{ id: String(id), n: 1 }], [{ row: { id, n: 2 } }], ['id']), [{ id, n: 2 }])
  }
})
