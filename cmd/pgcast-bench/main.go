// Command pgcast-bench measures pgcast against Centrifugo, or checks it under faults, and prints Markdown.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"pgcast/cmd/pgcast-bench/bench"
)

type commands struct {
	Compare compareCommand `cmd:"" default:"withargs" help:"Measure pgcast against Centrifugo (the default). Needs 20,000 open files a process and an otherwise idle machine."`
	Chaos   chaosCommand   `cmd:"" help:"Run three nodes under faults, and check what clients and webhooks got against what was committed."`
}

type compareCommand struct {
	Pgcast      string        `type:"existingfile" placeholder:"PATH" help:"The pgcast binary."`
	Centrifugo  string        `type:"existingfile" placeholder:"PATH" help:"The Centrifugo v6 binary."`
	Bun         string        `type:"existingfile" placeholder:"PATH" help:"The Bun binary, which runs the floor: a relay that promises nothing."`
	PostgresBin string        `type:"existingdir" placeholder:"DIR" help:"Directory of initdb and postgres, if not the installed ones."`
	Rows        []string      `placeholder:"ROW" help:"Groups or rows to measure, by default all: ${rows}."`
	Servers     []string      `enum:"pgcast,centrifugo,bun" default:"pgcast,centrifugo,bun" help:"Servers to run."`
	Repeats     int           `default:"3" help:"Runs per figure, of which the median is reported."`
	Duration    time.Duration `default:"3s" help:"Measured time of each timed load."`
	WarmUp      time.Duration `default:"1s" help:"Load before the measured time."`
	Profile     string        `type:"path" placeholder:"DIR" help:"Save a CPU profile of each pgcast run here."`
	Chart       string        `type:"path" placeholder:"FILE" help:"Save an SVG chart of the main rows' ratios and targets here."`
	Verbose     bool          `short:"v" help:"Also print the CPU seconds of server, Postgres and load."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	command := kong.Parse(&commands{},
		kong.Description("Put pgcast under load on loopback. Needs Linux."),
		kong.Vars{"rows": bench.Choices()},
		kong.BindTo(ctx, (*context.Context)(nil)))
	command.FatalIfErrorf(command.Run())
}

func (f *compareCommand) Run(ctx context.Context) error {
	pgcast, pgcastErr := f.binary("pgcast", f.Pgcast)
	centrifugo, centrifugoErr := f.binary("centrifugo", f.Centrifugo)
	bun, bunErr := f.binary("bun", f.Bun)
	if err := errors.Join(pgcastErr, centrifugoErr, bunErr); err != nil {
		return err
	}
	return bench.Run(ctx, bench.Config{
		Pgcast:      pgcast,
		Centrifugo:  centrifugo,
		Bun:         bun,
		PostgresBin: f.PostgresBin,
		Rows:        f.Rows,
		Repeats:     f.Repeats,
		WarmUp:      f.WarmUp,
		Duration:    f.Duration,
		ProfileDir:  f.Profile,
		ChartPath:   f.Chart,
		Verbose:     f.Verbose,
	}, os.Stdout, os.Stderr)
}

// binary is the path of a server that is to run, and empty for one that is not.
func (f *compareCommand) binary(server, path string) (string, error) {
	switch {
	case !slices.Contains(f.Servers, server):
		return "", nil
	case path == "":
		return "", errors.New("give --" + server + " PATH, or leave " + server + " out of --servers")
	}
	return path, nil
}
