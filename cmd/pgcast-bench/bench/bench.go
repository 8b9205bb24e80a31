// Package bench measures pgcast against Centrifugo, a bare relay and baselines of
// its own. Servers run as child processes, in turn, on one Postgres with fsync
// on, and each run gets a fresh database and process. Every delivery is
// checked: a run that loses or repeats a message has failed.
//
// A new measurement is one rows_*.go file that returns a scenario, and a line
// in groups. The benchmark runs on Linux only.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Config says what to measure and with which programs.
type Config struct {
	Pgcast      string // path of the binary; empty leaves its runs out
	Centrifugo  string // likewise
	Bun         string // likewise, for the floor
	PostgresBin string
	Rows        []string // names of rows and groups; empty means all
	Repeats     int
	WarmUp      time.Duration
	Duration    time.Duration
	ProfileDir  string // where to save CPU profiles of pgcast, if anywhere
	ChartPath   string // where to save an SVG chart of the main rows, if anywhere
	Verbose     bool   // add a table of who used the CPU
}

// A scenario is one load, run for pgcast and for what it is compared with.
type scenario struct {
	load     string
	subject  contender
	baseline contender
	rows     []row
	// published figures stand in for a baseline that cannot be run.
	published figures
	// sameBaseline is set throughout a group whose baseline is run only once.
	sameBaseline bool
}

// A contender is one side of a comparison.
type contender struct {
	label   string
	program program
	run     func(context.Context, *trial) (figures, error)
}

// figures are the results of one run, by row name.
type figures map[string]float64

// A row is one figure of a scenario, with its target for subject / baseline.
type row struct {
	name   string
	unit   string
	target target
}

// A group is scenarios that are picked, and reported, together.
type group struct {
	name      string
	scenarios []scenario
	// details are further columns: figures of the subject that have no target.
	details []detail
}

// mainGroup holds the rows of the chart.
const mainGroup = "main"

func groups() []group {
	return []group{
		{name: mainGroup, scenarios: slices.Concat(equalLoadScenarios(), []scenario{
			commits(), slowDisk(), bulk(), rooms(), hotTopic(), joins(),
			writerCost(), privateJoins(), clientBroadcasts(), restBroadcasts(), resume(),
			watchedUpdate(), sharedChanges(),
		}, webhookScenarios())},
		{name: "features", scenarios: append([]scenario{storedBroadcasts(), socketIOFanOut(), channelJoins(), channelSends(), ownChanges()}, watchedRowByRow()...)},
		{name: "live", scenarios: liveScenarios()},
		{name: "idle", scenarios: []scenario{idleNode()}},
		{name: "neighbours", scenarios: neighbourScenarios()},
		{name: "fairness", scenarios: fairnessScenarios()},
		{name: "nodes", scenarios: nodeScenarios()},
		{"wide", wideScenarios(), costDetails},
		{"growth", growthScenarios(), costDetails},
		{"supabase", supabaseScenarios(), costDetails},
	}
}

// againstCentrifugo runs the same load on both servers.
func againstCentrifugo(load string, run func(context.Context, *trial) (figures, error), rows ...row) scenario {
	return scenario{
		load:     load,
		subject:  contender{"pgcast", pgcastProgram, run},
		baseline: contender{"Centrifugo", centrifugoProgram, run},
		rows:     rows,
	}
}

// Choices lists what Config.Rows may hold: each group, with its rows.
func Choices() string {
	var lists []string
	for _, g := range groups() {
		lists = append(lists, fmt.Sprintf("%s (%s)", g.name, strings.Join(rowNames(g.scenarios...), ", ")))
	}
	return strings.Join(lists, "; ")
}

func rowNames(scenarios ...scenario) (names []string) {
	for _, s := range scenarios {
		for _, r := range s.rows {
			names = append(names, r.name)
		}
	}
	return names
}

// selectGroups returns the groups, cut down to the scenarios that names pick.
func selectGroups(names []string) ([]group, error) {
	picks := func(name string) bool { return len(names) == 0 || slices.Contains(names, name) }
	var known []string
	var selected []group
	for _, g := range groups() {
		known = append(append(known, g.name), rowNames(g.scenarios...)...)
		g.scenarios = slices.DeleteFunc(g.scenarios, func(s scenario) bool {
			return !picks(g.name) && !slices.ContainsFunc(rowNames(s), picks)
		})
		if len(g.scenarios) > 0 {
			selected = append(selected, g)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no row or group is named %q: choose from %s", name, Choices())
		}
	}
	return selected, nil
}

// Run writes each run's figures to progress and the Markdown tables to out.
// A failed run is an error, returned once the other rows are measured; a
// missed target is not.
func Run(ctx context.Context, cfg Config, out, progress io.Writer) (err error) {
	selected, err := selectGroups(cfg.Rows)
	if err != nil {
		return err
	}
	if cfg.Repeats < 1 || cfg.Duration <= 0 || cfg.WarmUp < 0 {
		return errors.New("repeats and duration must be positive, and the warm-up not negative")
	}
	if cfg.ChartPath != "" && selected[0].name != mainGroup {
		return fmt.Errorf("the chart shows rows of the group %s, and none is picked", mainGroup)
	}
	db, err := startCluster(ctx, cfg.PostgresBin)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.stop()) }()

	var sections []section
	for _, g := range selected {
		s := measureGroup(ctx, cfg, db, g, progress)
		sections = append(sections, s)
		for _, c := range s.comparisons {
			err = errors.Join(err, c.subject.err, c.baseline.err)
		}
	}
	_, writeErr := io.WriteString(out, report(cfg, db.version, sections))
	if cfg.ChartPath != "" {
		err = errors.Join(err, writeChart(cfg.ChartPath, sections[0].comparisons))
	}
	return errors.Join(err, ctx.Err(), writeErr)
}

// measureGroup leaves out what an interruption cut short.
func measureGroup(ctx context.Context, cfg Config, db *cluster, g group, progress io.Writer) section {
	result := section{group: g}
	var previous series
	for _, s := range g.scenarios {
		c := comparison{load: s.load, rows: s.rows, subject: series{contender: s.subject}, baseline: series{contender: s.baseline}}
		switch {
		case s.published != nil:
			c.baseline.outcomes = []outcome{{figures: s.published}}
			c.run(ctx, cfg, db, progress, &c.subject)
		case s.sameBaseline && previous.measured():
			c.baseline = previous
			c.run(ctx, cfg, db, progress, &c.subject)
		default:
			c.run(ctx, cfg, db, progress, &c.subject, &c.baseline)
		}
		if ctx.Err() != nil {
			break
		}
		previous, result.comparisons = c.baseline, append(result.comparisons, c)
	}
	return result
}

// run alternates the sides, so that drift in the machine hits both.
func (c *comparison) run(ctx context.Context, cfg Config, db *cluster, progress io.Writer, sides ...*series) {
	for repeat := 1; repeat <= cfg.Repeats; repeat++ {
		for _, side := range sides {
			if side.program.path(cfg) == "" || side.err != nil || ctx.Err() != nil {
				continue
			}
			name := fmt.Sprintf("%s %s %d", c.rows[0].name, side.label, repeat)
			o, err := runTrial(ctx, cfg, db, name, side.contender)
			if err != nil {
				side.err = fmt.Errorf("%s: %w", name, err)
				_, _ = fmt.Fprintln(progress, side.err)
				continue
			}
			side.outcomes = append(side.outcomes, o)
			_, _ = fmt.Fprintf(progress, "%s: %s\n", name, o.summary(c.rows))
		}
	}
}
