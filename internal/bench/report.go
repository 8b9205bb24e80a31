package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A target bounds the ratio of pgcast's figure to the baseline's.
type target struct {
	ratio   float64
	ceiling bool
}

func atLeast(ratio float64) target { return target{ratio: ratio} }
func atMost(ratio float64) target  { return target{ratio: ratio, ceiling: true} }

func (t target) met(ratio float64) bool {
	if t.ceiling {
		return ratio <= t.ratio
	}
	return ratio >= t.ratio
}

func (t target) String() string {
	if t.ceiling {
		return fmt.Sprintf("≤ %.3g", t.ratio)
	}
	return fmt.Sprintf("≥ %.3g", t.ratio)
}

// A series is the repeated runs of one contender. One failure fails it.
type series struct {
	contender
	outcomes []outcome
	err      error
}

type comparison struct {
	load              string
	rows              []row
	subject, baseline series
}

func (s series) measured() bool { return s.err == nil && len(s.outcomes) > 0 }

func (s series) median(pick func(outcome) float64) float64 {
	values := make([]float64, len(s.outcomes))
	for i, o := range s.outcomes {
		values[i] = pick(o)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (s series) figure(r row) float64 {
	return s.median(func(o outcome) float64 { return o.figures[r.name] })
}

func (s series) cell(r row) string {
	switch {
	case s.err != nil:
		return "failed"
	case !s.measured():
		return "not run"
	}
	return r.format(s.figure(r))
}

func (r row) format(value float64) string {
	if value >= 100 {
		return message.NewPrinter(language.English).Sprintf("%.0f %s", value, r.unit)
	}
	return fmt.Sprintf("%.3g %s", value, r.unit)
}

func (o outcome) summary(rows []row) string {
	var parts []string
	for _, r := range rows {
		parts = append(parts, r.format(o.figures[r.name]))
	}
	return strings.Join(parts, ", ")
}

func report(cfg Config, postgresVersion string, comparisons []comparison) string {
	text := fmt.Sprintf("%d cores shared by server, database and load; Postgres %s, fsync on; %d-byte payloads; median of %d; timed loads last %s after %s of warm-up.\n\n",
		runtime.NumCPU(), postgresVersion, payloadSize, cfg.Repeats, cfg.Duration, cfg.WarmUp)
	text += resultTable(comparisons)
	if cfg.Verbose {
		text += "\n" + usageTable(comparisons)
	}
	return text
}

func resultTable(comparisons []comparison) string {
	var table strings.Builder
	table.WriteString(tableHeader("Row", "Load", "pgcast", "Baseline", "Ratio", "Target", "Met"))
	for _, c := range comparisons {
		load := c.load
		for _, r := range c.rows {
			ratio, met := "–", "–"
			if c.subject.measured() && c.baseline.measured() {
				value := c.subject.figure(r) / c.baseline.figure(r)
				ratio, met = fmt.Sprintf("%.3g", value), "**no**"
				if r.target.met(value) {
					met = "yes"
				}
			}
			table.WriteString(tableLine(r.name, load, c.subject.cell(r), c.baseline.label+": "+c.baseline.cell(r), ratio, r.target.String(), met))
			load = "the same run"
		}
	}
	return table.String()
}

// usageTable shows what the limit was. "Backlog full" is the share of the time
// that senders waited for deliveries; near zero, writing was the limit.
func usageTable(comparisons []comparison) string {
	var table strings.Builder
	table.WriteString(tableHeader("Row", "Side", "Wall", "Server CPU", "Postgres CPU", "Load CPU", "Backlog full"))
	for _, c := range comparisons {
		for _, s := range []series{c.subject, c.baseline} {
			if !s.measured() {
				continue
			}
			seconds := func(pick func(outcome) float64) string { return fmt.Sprintf("%.2f s", s.median(pick)) }
			table.WriteString(tableLine(c.rows[0].name, s.label,
				seconds(func(o outcome) float64 { return o.usage.wall }),
				seconds(func(o outcome) float64 { return o.usage.server }),
				seconds(func(o outcome) float64 { return o.usage.postgres }),
				seconds(func(o outcome) float64 { return o.usage.load }),
				fmt.Sprintf("%.0f%%", 100*s.median(func(o outcome) float64 { return o.backlogFull }))))
		}
	}
	return table.String()
}

func tableHeader(titles ...string) string {
	return tableLine(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
