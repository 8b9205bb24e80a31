// A live line chart.
import { fill, h, svg } from './dom.js'
import { moment } from './format.js'

/** @import { Sample } from './status.js' */
/** @typedef {{name: string, value: (sample: Sample) => number | null}} Series */

const [width, height] = [600, 100]
/** A longer silence between samples, in milliseconds, breaks the line. */
const longestStep = 3500

/** The next round number up. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value))
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10)
}

/** Splits samples into runs of [x, y] that have no gap. @param {Sample[]} samples @param {Series} series @param {(at: number) => number} x @param {number} top */
function runsOf(samples, series, x, top) {
  /** @type {number[][][]} */
  const runs = []
  let previous = -Infinity
  for (const sample of samples) {
    const value = series.value(sample)
    if (value === null) continue
    if (sample.at - previous > longestStep) runs.push([])
    runs.at(-1)?.push([x(sample.at), height * (1 - value / top)])
    previous = sample.at
  }
  return runs
}

/**
 * The first series is the headline. Pointing at the chart shows that moment's values.
 * A chart that is not live shows no present value.
 * @param {string} title @param {Series[]} series @param {(value: number) => string} format @param {number} leastTop
 */
export function chart(title, series, format, leastTop) {
  const [figures, scale, axis] = [h('div', { class: 'figures' }), h('span', { class: 'scale' }), h('div', { class: 'axis' })]
  const plot = svg('svg', { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' })
  /** @type {Sample[]} */
  let samples = []
  /** @type {number | null} */
  let pointer = null
  let live = true

  function draw() {
    const newest = samples.at(-1)
    if (!newest) return
    const span = Math.max(20_000, newest.at - samples[0].at)
    const x = (/** @type {number} */ at) => width * (1 - (newest.at - at) / span)
    const top = ceiling(1.1 * Math.max(leastTop, ...series.flatMap(({ value }) => samples.map((sample) => value(sample) ?? 0))))
    const shown = samples.find((sample) => pointer !== null && x(sample.at) >= pointer) ?? newest

    fill(figures, ...series.map(({ name, value }, i) => {
      const number = live || shown !== newest ? value(shown) : null
      return h('span', { class: `series-${i}` }, h('b', {}, number === null ? '–' : format(number)), name)
    }))
    fill(scale, format(top))
    fill(axis, h('span', {}, moment(newest.at - span)), h('span', {}, live && shown === newest ? 'now' : moment(shown.at)))
    fill(plot,
      svg('path', { class: 'grid', d: [0, height / 2, height].map((y) => `M0 ${y}H${width}`).join('') }),
      ...series.flatMap((one, i) => runsOf(samples, one, x, top).flatMap((run) => [
        i === 0 && svg('path', { class: 'area', d: `M${run[0][0]} ${height}L${run.join(' ')}V${height}Z` }),
        svg('path', { class: `line series-${i}`, d: `M${run[0]}L${run.join(' ')}` }),
      ])),
      shown !== newest && svg('path', { class: 'pointer', d: `M${x(shown.at)} 0V${height}` }))
  }

  plot.onpointermove = (event) => ((pointer = (width * event.offsetX) / plot.clientWidth), draw())
  plot.onpointerleave = () => ((pointer = null), draw())
  return {
    element: h('section', { class: 'card chart', 'aria-label': title }, h('h2', {}, title), figures, scale, plot, axis),
    /** @param {Sample[]} latest @param {boolean} isLive */
    show(latest, isLive) {
      samples = latest
      live = isLive
      draw()
    },
  }
}
