package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"strings"

	"pgcast/internal/localpg"
	"pgcast/sql"
	"pgcast/webhooks"
)

type devCommand struct {
	Node nodeSettings `embed:""`
}

func (c *devCommand) Run(ctx context.Context, dir devDir) (err error) {
	if other := dir.running(); other.Addr != "" {
		return fmt.Errorf("dev is already running at %s; for a second one, set --dev-dir and --addr", other.Addr)
	}
	kept, err := dir.load(keysFile)
	if errors.Is(err, fs.ErrNotExist) {
		kept = devState{JWTSecret: rand.Text() + rand.Text(), PublishableKey: "sb_publishable_" + rand.Text(), SecretKey: "sb_secret_" + rand.Text()}
	} else if err != nil {
		return err
	}

	node, database := &c.Node, "yours"
	if node.DatabaseURL == "" {
		postgres, startErr := startPostgres(ctx, dir, kept.DatabasePort)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, postgres.Stop()) }()
		kept.DatabasePort, node.DatabaseURL = postgres.Port(), postgres.URL("postgres")
		database = node.DatabaseURL
	}
	if err := dir.save(keysFile, kept); err != nil {
		return err
	}
	if err := install(ctx, sql.Options{}, databaseFlag{node.DatabaseURL}, devState{}); err != nil {
		return err
	}

	keys := &node.Server.Auth
	kept.fillMissingKeys(keys)
	node.LogFormat = cmp.Or(node.LogFormat, "text")
	node.Webhooks.Allow += "," + webhooks.Loopback
	runningPath, err := dir.path(runningFile)
	if err != nil {
		return err
	}
	defer os.Remove(runningPath)
	return node.run(ctx, func(addr net.Addr) error {
		state := devState{
			JWTSecret: keys.JWTSecret, PublishableKey: keys.PublishableKey, SecretKey: keys.SecretKey,
			DatabaseURL: node.DatabaseURL, Addr: addr.String(), URL: serverURL(addr.String(), node.Server.TLSCert),
		}
		if err := dir.save(runningFile, state); err != nil {
			return err
		}
		printWelcome(state, database, dir)
		return nil
	})
}

// startPostgres keeps to the port of the last run where it can, so that the URL stays the same.
func startPostgres(ctx context.Context, dir devDir, port int) (*localpg.Server, error) {
	path, err := dir.path("postgres")
	if err != nil {
		return nil, err
	}
	options := localpg.Options{Dir: path, Port: port, OnDownload: func(version string) {
		fmt.Fprintf(os.Stderr, "No Postgres is installed; downloading %s, once.\n", version)
	}}
	postgres, err := localpg.Start(ctx, options)
	if errors.Is(err, localpg.ErrPortInUse) {
		options.Port = 0
		return localpg.Start(ctx, options)
	}
	return postgres, err
}

func printWelcome(state devState, database string, dir devDir) {
	program := os.Args[0]
	if strings.Contains(program, "go-build") {
		program = "go run ./cmd/pgcast"
	}
	if dir != "" {
		program += fmt.Sprintf(" --dev-dir %q", dir)
	}
	fmt.Printf(`
pgcast is ready. Ctrl-C stops it.

  URL              %s
  Database         %s
  Publishable key  %s
  Secret key       %s
  JWT secret       %s
  Dashboard        %[1]s/admin/#key=%[7]s

For a first message, run each of these in a terminal of its own:

  %[6]s tail hello
  %[6]s exec "select realtime.send(jsonb_build_object('text', 'Hi'), 'greeting', 'hello')"

`, state.URL, database, state.PublishableKey, state.SecretKey, state.JWTSecret, program, url.QueryEscape(state.SecretKey))
}
