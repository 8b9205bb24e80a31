// Command pgcast is realtime for any Postgres.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"pgcast/migrations"
)

type commands struct {
	Dev     devCommand     `cmd:"" help:"Run everything for development, with a Postgres of its own unless you give one."`
	Serve   serveCommand   `cmd:"" help:"Run a node."`
	Migrate migrateCommand `cmd:"" help:"Install or upgrade the realtime schema."`
	SQL     sqlCommand     `cmd:"" name:"sql" help:"Print the install or upgrade as one script."`
	Exec    execCommand    `cmd:"" help:"Run SQL."`
	Token   tokenCommand   `cmd:"" help:"Print a JWT."`
	Tail    tailCommand    `cmd:"" help:"Print a topic's messages as they arrive."`
	Explain explainCommand `cmd:"" help:"Say why a token may or may not use a topic."`
	Doctor  doctorCommand  `cmd:"" help:"Check an installation, and say how to fix what is wrong."`
	Health  healthCommand  `cmd:"" help:"Exit with 0 if the server is ready."`

	DevDir  devDir           `placeholder:"DIR" help:"Where dev keeps its data and keys, and where other commands look for it."`
	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

// version is set by a release build. Other builds go by their commit.
var version string

// buildVersion is what --version prints, and what a node records in realtime.nodes.
func buildVersion() string {
	info, _ := debug.ReadBuildInfo()
	built := info.Main.Version
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			built = fmt.Sprintf("%.7s", setting.Value)
		}
	}
	return cmp.Or(version, built)
}

func versionLine() string {
	return fmt.Sprintf("pgcast %s (schema version %d, %s, %s/%s)",
		buildVersion(), migrations.Latest(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func newParser(cli *commands) *kong.Kong {
	return kong.Must(cli, kong.Name("pgcast"), kong.Description("Realtime for any Postgres. Start with: pgcast dev"),
		kong.Vars{"version": versionLine()}, kong.DefaultEnvars("PGCAST"), kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
}

func main() {
	var cli commands
	parser := newParser(&cli)
	tidyEnvironment(parser.Model)
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	applyPort(parser, args)
	for i, arg := range args {
		if strings.HasPrefix(arg, "--") && strings.Contains(strings.TrimSpace(arg), "\n") {
			args[i] = " " + arg // SQL that starts with a comment, not a flag.
		}
	}
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "pgcast: %v\nRun pgcast --help for the commands and settings.\n", withoutCredentials(err.Error()))
		os.Exit(2)
	}
	unwrapURLs(command)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	command.BindTo(ctx, (*context.Context)(nil))
	if err := command.Run(cli.DevDir); err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "pgcast:", describe(err))
		}
		os.Exit(1)
	}
}
