package chaos

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"
)

const examplesPerViolation = 5

// Report is the outcome of a run.
type Report struct {
	Config   Config
	Postgres string
	Took     time.Duration
	// Faults counts them by name.
	Faults map[string]int

	Committed, RolledBack                  int
	Clients, Deliveries, Resumes, Refusals int
	LiveCommits, LiveLoads                 int
	Webhooks, WebhookRepeats               int

	Violations map[Violation]int
	examples   []string

	// Churned and Samples are set only by a soak run.
	Churned int64
	Samples []Sample
}

func (r *Report) violate(v Violation, times int, format string, args ...any) {
	if times == 0 {
		return
	}
	if r.Violations == nil {
		r.Violations = map[Violation]int{}
	}
	if r.Violations[v] < examplesPerViolation {
		r.examples = append(r.examples, string(v)+": "+fmt.Sprintf(format, args...))
	}
	r.Violations[v] += times
}

// Growing names what rose during a soak.
func (r *Report) Growing() (names []string) {
	for i, g := range gauges {
		if r.Samples != nil && trendOf(r.Samples, i).grows(g) {
			names = append(names, g.name)
		}
	}
	return names
}

// Passed reports whether every promise held.
func (r *Report) Passed() bool { return len(r.Violations) == 0 && r.Growing() == nil }

// String is the report in Markdown.
func (r *Report) String() string {
	var text strings.Builder
	row := func(name string, value any) { fmt.Fprintf(&text, "| %s | %v |\n", name, value) }
	fmt.Fprintf(&text, "Seed %d, %d nodes, Postgres %s, %d cores, %s.\n\n| | Count |\n|---|--:|\n",
		r.Config.Seed, nodeCount, r.Postgres, runtime.NumCPU(), r.Took.Round(time.Second))
	row("Messages committed", r.Committed)
	row("Messages rolled back", r.RolledBack)
	row(fmt.Sprintf("Deliveries to %d clients", r.Clients), r.Deliveries)
	row("Resumes", r.Resumes)
	row("Joins refused for lack of the right", r.Refusals)
	row(fmt.Sprintf("States checked in %d live tables", liveClients), r.LiveCommits)
	row("Loads of live tables", r.LiveLoads)
	row("Webhook requests accepted", r.Webhooks)
	row("Of those, repeats", r.WebhookRepeats)
	for _, name := range slices.Sorted(maps.Keys(r.Faults)) {
		row("Fault: "+name, r.Faults[name])
	}
	for _, v := range violations {
		row("Violation: "+string(v), r.Violations[v])
	}
	if r.Samples != nil {
		row("Short connections", r.Churned)
		text.WriteString("\n| All nodes, median | Warm-up | Second quarter | Third | Last |\n|---|--:|--:|--:|--:|\n")
		for i, g := range gauges {
			t := trendOf(r.Samples, i)
			row(g.name, fmt.Sprintf("%.4g | %.4g | %.4g | %.4g", t[0], t[1], t[2], t[3]))
		}
	}
	for _, name := range r.Growing() {
		fmt.Fprintf(&text, "\ngrowing: %s", name)
	}
	for _, example := range r.examples {
		fmt.Fprintf(&text, "\n%s", example)
	}
	return strings.TrimSpace(text.String()) + "\n"
}
