// Command pgcast-bench measures pgcast against Centrifugo and prints a Markdown table.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"pgcast/internal/bench"
)

type flags struct {
	Pgcast      string        `type:"existingfile" placeholder:"PATH" help:"The pgcast binary."`
	Centrifugo  string        `type:"existingfile" placeholder:"PATH" help:"The Centrifugo v6 binary."`
	PostgresBin string        `type:"existingdir" placeholder:"DIR" help:"Directory of initdb and postgres, if not the installed ones."`
	Rows        []string      `placeholder:"ROW" help:"Rows to measure, by default all: ${rows}."`
	Servers     []string      `enum:"pgcast,centrifugo" default:"pgcast,centrifugo" help:"Servers to run."`
	Repeats     int           `default:"3" help:"Runs per figure, of which the median is reported."`
	Duration    time.Duration `default:"3s" help:"Measured time of each timed load."`
	WarmUp      time.Duration `default:"1s" help:"Load before the measured time."`
	Profile     string        `type:"path" placeholder:"DIR" help:"Save a CPU profile of each pgcast run here."`
	Verbose     bool          `short:"v" help:"Also print the CPU seconds of server, Postgres and load."`
}

func main() {
	command := kong.Parse(&flags{},
		kong.Description("Measure pgcast against Centrifugo on loopback. Needs Linux, 11,000 open files a process and an otherwise idle machine."),
		kong.Vars{"rows": strings.Join(bench.RowNames(), ", ")})
	command.FatalIfErrorf(command.Run())
}

func (f *flags) Run() error {
	pgcast, pgcastErr := f.binary("pgcast", f.Pgcast)
	centrifugo, centrifugoErr := f.binary("centrifugo", f.Centrifugo)
	if err := errors.Join(pgcastErr, centrifugoErr); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return bench.Run(ctx, bench.Config{
		Pgcast:      pgcast,
		Centrifugo:  centrifugo,
		PostgresBin: f.PostgresBin,
		Rows:        f.Rows,
		Repeats:     f.Repeats,
		WarmUp:      f.WarmUp,
		Duration:    f.Duration,
		ProfileDir:  f.Profile,
		Verbose:     f.Verbose,
	}, os.Stdout, os.Stderr)
}

// binary is the path of a server that is to run, and empty for one that is not.
func (f *flags) binary(server, path string) (string, error) {
	switch {
	case !slices.Contains(f.Servers, server):
		return "", nil
	case path == "":
		return "", errors.New("give --" + server + " PATH, or leave " + server + " out of --servers")
	}
	return path, nil
}
