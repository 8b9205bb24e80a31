package bench

import (
	"errors"
	"fmt"
	"html"
	"math"
	"os"
	"strings"
)

// The chart has no background, and its colours can be read on white and on black.
const (
	chartInk, chartMet, chartMissed = "#747d89", "#3b82d9", "#d9730d"

	chartWidth, chartLine, chartTop = 750, 22, 52
	plotLeft, plotRight             = 150, 540
)

// A bar is a row's ratio, inverted where less is better: a quarter of the time is drawn as 4.
type bar struct {
	name             string
	measured, target float64
	met              bool
}

func writeChart(path string, comparisons []comparison) error {
	var bars []bar
	for _, c := range comparisons {
		for _, r := range c.rows {
			if ratio, known := c.ratio(r); known && ratio > 0 && !math.IsInf(ratio, 0) {
				b := bar{r.name, ratio, r.target.ratio, r.target.met(ratio)}
				if r.target.ceiling {
					b.measured, b.target = 1/b.measured, 1/b.target
				}
				bars = append(bars, b)
			}
		}
	}
	if len(bars) == 0 {
		return errors.New("no chart was written: no row has figures for both sides")
	}
	return os.WriteFile(path, []byte(chart(bars)), 0o644)
}

// chart draws the bars on a logarithmic scale, each with a tick at its target.
func chart(bars []bar) string {
	var lowest, highest float64 // powers of two
	for _, b := range bars {
		lowest = min(lowest, math.Ceil(math.Log2(min(b.measured, b.target)))-1)
		highest = max(highest, math.Ceil(math.Log2(max(b.measured, b.target))))
	}
	x := func(ratio float64) float64 {
		return plotLeft + (plotRight-plotLeft)*(math.Log2(ratio)-lowest)/(highest-lowest)
	}
	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	bottom := chartTop + chartLine*len(bars)

	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="%s">`,
		chartWidth, bottom+8, chartInk)
	draw(`<text x="%d" y="16" font-weight="bold">Times as good as the row's baseline; the tick is the target</text>`, plotLeft)
	for power := lowest; power <= highest; power++ {
		at := x(math.Exp2(power))
		draw(`<path d="M%.0f %dV%d" stroke="%s" opacity=".3"/>`, at, chartTop-4, bottom, chartInk)
		draw(`<text x="%.0f" y="%d" text-anchor="middle">%s×</text>`, at, chartTop-10, number(math.Exp2(power)))
	}
	for i, b := range bars {
		y, colour, verdict := chartTop+chartLine*i, chartMet, ""
		if !b.met {
			colour, verdict = chartMissed, ", missed"
		}
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-8, y+15, html.EscapeString(b.name))
		draw(`<rect x="%d" y="%d" width="%.0f" height="10" fill="%s"/>`, plotLeft, y+6, x(b.measured)-plotLeft, colour)
		draw(`<path d="M%.0f %dv18" stroke="%s" stroke-width="3"/>`, x(b.target), y+2, chartInk)
		draw(`<text x="%d" y="%d"><tspan fill="%s" font-weight="bold">%s×</tspan> (target %s×%s)</text>`,
			plotRight+12, y+15, colour, number(b.measured), number(b.target), verdict)
	}
	draw(`</svg>`)
	return svg.String()
}
