// Package bench measures pgcast against Centrifugo and against baselines of
// its own. Servers run as child processes, in turn, on one Postgres with fsync
// on, and each run gets a fresh database and process. Every delivery is
// checked: a run that loses or repeats a message has failed.
//
// A new measurement is one rows_*.go file that returns a scenario, and a line
// in scenarios. The benchmark runs on Linux only.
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
	PostgresBin string
	Rows        []string // empty means all
	Repeats     int
	WarmUp      time.Duration
	Duration    time.Duration
	ProfileDir  string // where to save CPU profiles of pgcast, if anywhere
	Verbose     bool   // add a table of who used the CPU
}

// A scenario is one load, run for pgcast and for what it is compared with.
type scenario struct {
	load     string
	subject  contender
	baseline contender
	rows     []row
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

func scenarios() []scenario {
	return append([]scenario{
		commits(), slowDisk(), bulk(), rooms(), hotTopic(), steady(), idle(), joins(),
		writerCost(), privateJoins(), clientBroadcasts(), restBroadcasts(), resume(),
		storedBroadcasts(), socketIOFanOut(), channelJoins(), channelSends(),
		watchedUpdate(), sharedChanges(), ownChanges(),
	}, append(webhookScenarios(), nodeScenarios()...)...)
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

// RowNames lists what Config.Rows may hold.
func RowNames() []string {
	var names []string
	for _, s := range scenarios() {
		for _, r := range s.rows {
			names = append(names, r.name)
		}
	}
	return names
}

func selectScenarios(names []string) ([]scenario, error) {
	known := RowNames()
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no row is named %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(scenarios(), func(s scenario) bool {
		return len(names) > 0 && !slices.ContainsFunc(s.rows, func(r row) bool { return slices.Contains(names, r.name) })
	}), nil
}

// Run writes each run's figures to progress and the Markdown tables to out.
// A failed run is an error, returned once the other rows are measured; a
// missed target is not.
func Run(ctx context.Context, cfg Config, out, progress io.Writer) (err error) {
	selected, err := selectScenarios(cfg.Rows)
	if err != nil {
		return err
	}
	if cfg.Repeats < 1 || cfg.Duration <= 0 || cfg.WarmUp < 0 {
		return errors.New("repeats and duration must be positive, and the warm-up not negative")
	}
	db, err := startCluster(ctx, cfg.PostgresBin)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.stop()) }()

	var comparisons []comparison
	for _, s := range selected {
		c := compare(ctx, cfg, db, s, progress)
		if ctx.Err() != nil {
			err = errors.Join(err, ctx.Err())
			break
		}
		comparisons = append(comparisons, c)
		err = errors.Join(err, c.subject.err, c.baseline.err)
	}
	_, writeErr := io.WriteString(out, report(cfg, db.version, comparisons))
	return errors.Join(err, writeErr)
}

// compare alternates the two sides, so that drift in the machine hits both.
func compare(ctx context.Context, cfg Config, db *cluster, s scenario, progress io.Writer) comparison {
	c := comparison{load: s.load, rows: s.rows, subject: series{contender: s.subject}, baseline: series{contender: s.baseline}}
	for repeat := 1; repeat <= cfg.Repeats; repeat++ {
		for _, side := range []*series{&c.subject, &c.baseline} {
			if side.program.path(cfg) == "" || side.err != nil || ctx.Err() != nil {
				continue
			}
			name := fmt.Sprintf("%s %s %d", s.rows[0].name, side.label, repeat)
			o, err := runTrial(ctx, cfg, db, name, side.contender)
			if err != nil {
				side.err = fmt.Errorf("%s: %w", name, err)
				_, _ = fmt.Fprintln(progress, side.err)
				continue
			}
			side.outcomes = append(side.outcomes, o)
			_, _ = fmt.Fprintf(progress, "%s: %s\n", name, o.summary(s.rows))
		}
	}
	return c
}
