// A double holds any number of up to 15 digits with a modest exponent, so most text needs no second look.
// The match goes to the number's end, or a string such as "commit 12e45f" would pass for one.
const longNumber = /(^|[\s:,[])-?\d([\d.]{15}|[\d.]*e[+-]?\d\d)[\d.e+-]*\s*([,\]}]|$)/i
const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.e+-]*/gi

const significantDigits = (/** @type {string} */ number) => number.replace(/e.*|\D/gi, '').replace(/^0+/, '').replace(/0+$/, '')

/** @param {string} token */
function quoteIfRounded(token) {
  if (token[0] === '"') return token
  const value = Number(token)
  const exact = Math.abs(value) <= Number.MAX_SAFE_INTEGER && significantDigits(String(value)) === significantDigits(token)
  return exact ? token : `"${token}"`
}

/**
 * JSON.parse, except that a number is kept as a string if a double would round it or its neighbours.
 *
 * @param {string} text
 */
export const parseExactly = (text) => JSON.parse(longNumber.test(text) ? text.replace(stringOrNumber, quoteIfRounded) : text)
