package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A target bounds the ratio of pgcast's figure to the baseline's. The zero value is none.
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

// A section is the results of a group.
type section struct {
	group
	comparisons []comparison
}

// A detail is a column beside a row's own figure.
type detail struct{ title, unit string }

func (d detail) of(r row) row { return row{name: r.name + "/" + d.title, unit: d.unit} }

// ratio is false unless both sides have a figure.
func (c comparison) ratio(r row) (float64, bool) {
	if !c.subject.has(r) || !c.baseline.has(r) {
		return 0, false
	}
	return c.subject.figure(r) / c.baseline.figure(r), true
}

func (s series) has(r row) bool {
	if !s.measured() {
		return false
	}
	_, found := s.outcomes[0].figures[r.name]
	return found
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
	case !s.has(r):
		return "–"
	}
	return r.format(s.figure(r))
}

func (r row) format(value float64) string { return number(value) + " " + r.unit }

func number(value float64) string {
	if value >= 100 {
		return message.NewPrinter(language.English).Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func (o outcome) summary(rows []row) string {
	var parts []string
	for _, r := range rows {
		parts = append(parts, r.format(o.figures[r.name]))
	}
	return strings.Join(parts, ", ")
}

func report(cfg Config, postgresVersion string, sections []section) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d cores shared by server, database and load; Postgres %s, fsync on; %d-byte payloads unless stated; median of %d; timed loads last %s after %s of warm-up.\n",
		runtime.NumCPU(), postgresVersion, payloadSize, cfg.Repeats, cfg.Duration, cfg.WarmUp)
	for _, s := range sections {
		text.WriteString("\n## " + s.name + "\n\n" + resultTable(s.comparisons, s.details))
		if cfg.Verbose {
			text.WriteString("\n" + usageTable(s.comparisons))
		}
	}
	return text.String()
}

func resultTable(comparisons []comparison, details []detail) string {
	titles := []string{"Row", "Load", "pgcast", "Baseline", "Ratio", "Target", "Met"}
	for _, d := range details {
		titles = append(titles, d.title)
	}
	var table strings.Builder
	table.WriteString(tableHeader(titles...))
	for _, c := range comparisons {
		load := c.load
		for _, r := range c.rows {
			cells := append([]string{r.name, load, c.subject.cell(r), c.baseline.label + ": " + c.baseline.cell(r)}, c.verdict(r)...)
			for _, d := range details {
				cells = append(cells, c.subject.cell(d.of(r)))
			}
			table.WriteString(tableLine(cells...))
			load = "the same run"
		}
	}
	return table.String()
}

// verdict is the cells for the ratio, the target and whether it is met.
func (c comparison) verdict(r row) []string {
	ratio, goal, met := "–", "–", "–"
	value, known := c.ratio(r)
	if known {
		ratio = number(value)
	}
	if r.target != (target{}) {
		goal = r.target.String()
		if known && r.target.met(value) {
			met = "yes"
		} else if known {
			met = "**no**"
		}
	}
	return []string{ratio, goal, met}
}

// usageTable shows what the limit was. "Backlog full" is the share of the time
// that senders waited for deliveries; near zero, writing was the limit.
func usageTable(comparisons []comparison) string {
	var table strings.Builder
	table.WriteString(tableHeader("Row", "Side", "Wall", "Server CPU", "Postgres CPU", "Load CPU", "Backlog full"))
	for _, c := range comparisons {
		for _, s := range []series{c.subject, c.baseline} {
			if !s.measured() || s.run == nil {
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
