// Numbers, times and SQL as people read them.

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })

/** @param {number} value */
export const count = (value) => compact.format(Math.round(value * 100) / 100)

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${value.toLocaleString('en')} ${noun}${value === 1 ? '' : 's'}`

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10))
  return `${Number((value / 1024 ** power).toFixed(1))} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`
}

/** @type {[number, string][]} */
const units = [[86400, 'd'], [3600, 'h'], [60, 'min'], [1, 's']]

/** @param {number} seconds */
export function duration(seconds) {
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [0.001, 'ms']
  const amount = seconds / size
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`
}

/** Spells out an interval that Postgres printed, such as "1 mon 72:00:00". @param {string} interval */
export const spoken = (interval) => interval.replace(/\bmon/, 'month').replace(/(\d+):(\d\d):([\d.]+)$/, (_, ...amounts) =>
  ['hour', 'minute', 'second'].flatMap((unit, i) => (+amounts[i] ? `${+amounts[i]} ${unit}${+amounts[i] === 1 ? '' : 's'}` : [])).join(' ') || '0')

/** The local time, with the day unless that is today. @param {string | number} when */
export function moment(when) {
  const date = new Date(when)
  const day = date.toDateString() === new Date().toDateString() ? '' : `${date.toLocaleDateString('sv')} `
  return day + date.toLocaleTimeString('en-GB')
}

/** @param {string} text */
export const sqlText = (text) => `'${text.replaceAll("'", "''")}'`

/** Indents JSON without parsing it, so that numbers stay as they were sent. @param {string} json */
export function indented(json) {
  let depth = 0
  const newLine = () => `\n${'  '.repeat(Math.min(Math.max(depth, 0), 20))}`
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === '{' || token === '[') return ++depth, token + newLine()
    if (token === '}' || token === ']') return --depth, newLine() + token
    return token === ',' ? token + newLine() : token === ':' ? ': ' : token.trim()
  })
}
