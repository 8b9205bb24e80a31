package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/feed"
	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/database"
	"pgcast/server/auth"
)

// errReported ends a command with a failure that it has already printed.
var errReported = errors.New("reported")

type reportFlag struct {
	JSON bool `name:"json" env:"-" help:"Print the findings as JSON."`
}

func (f reportFlag) print(report diagnose.Report) error {
	if f.JSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(report); err != nil {
			return err
		}
	} else {
		printFindings(report.Findings)
	}
	if !report.OK {
		return errReported
	}
	return nil
}

func printFindings(findings []diagnose.Finding) {
	width := 0
	for _, finding := range findings {
		width = max(width, len(finding.Code))
	}
	labels := map[diagnose.Level]string{diagnose.OK: "ok", diagnose.Warning: "WARN", diagnose.Failure: "FAIL"}
	oneLine := strings.NewReplacer("\n", " ", "\t", " ")
	for _, finding := range findings {
		fmt.Printf("%-4s  %-*s  %s\n", labels[finding.Level], width, finding.Code, printable(oneLine.Replace(finding.Summary)))
		if finding.Fix != "" {
			fmt.Printf("%*s  Fix: %s\n", width+6, "", printable(finding.Fix))
		}
	}
}

type explainCommand struct {
	Topic    string            `arg:"" help:"The topic's name."`
	Token    string            `env:"-" help:"The client's token or key; - reads it from standard input. By default the publishable key."`
	Public   bool              `env:"-" xor:"side" help:"The client joins the public topic of that name, as supabase-js does unless told otherwise."`
	Private  bool              `env:"-" xor:"side" help:"The client joins the private topic of that name. This is the default."`
	Write    bool              `env:"-" help:"Ask about sending, not receiving."`
	Presence bool              `env:"-" help:"Ask about presence, not broadcasts."`
	Header   map[string]string `env:"-" mapsep:"none" placeholder:"X-NAME=VALUE" help:"A header of the client's request, for policies that read it."`
	Report   reportFlag        `embed:""`

	Database    databaseFlag `embed:"" group:"As the server has them:"`
	Auth        auth.Config  `embed:"" group:"As the server has them:"`
	PrivateOnly bool         `group:"As the server has them:" help:"Refuse public topics."`
}

func (c *explainCommand) Run(ctx context.Context, dir devDir) error {
	dev := c.Database.dev(dir)
	config, err := c.Database.config(ctx, dev)
	if err != nil {
		return err
	}
	dev.fillMissingKeys(&c.Auth)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	authenticator, err := auth.New(c.Auth, log)
	if err != nil {
		return err
	}
	switch c.Token {
	case "-":
		if c.Token, err = readInput(ctx); err != nil {
			return err
		}
	case "":
		c.Token = c.Auth.PublishableKey
	}

	pool, err := database.NewPool(config, database.PoolOptions{Size: 1})
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := feed.CheckInstallation(ctx, pool); err != nil {
		return err
	}
	report, err := diagnose.Explain(ctx, pool, authenticator, diagnose.Question{
		Credential: c.Token, Topic: bridge.Topic{Name: c.Topic, Private: !c.Public},
		Write: c.Write, Presence: c.Presence, Headers: c.Header, PrivateOnly: c.PrivateOnly,
	})
	if err != nil {
		return err
	}
	return c.Report.print(report)
}

type doctorCommand struct {
	Report    reportFlag    `embed:""`
	RoundTrip bool          `env:"-" default:"true" negatable:"" help:"Send a test message through the server."`
	Wait      time.Duration `env:"-" default:"5s" help:"How long a test message or notification may take."`

	Database  databaseFlag `embed:"" group:"As the server has them:"`
	ListenURL string       `name:"listen-url" placeholder:"URL" group:"As the server has them:" help:"The direct connection for LISTEN."`
	Server    serverFlags  `embed:"" group:"As the server has them:"`
	SecretKey string       `group:"As the server has them:" help:"The secret key, to subscribe with. By default that of a running dev."`
	JWTSecret string       `name:"jwt-secret" group:"As the server has them:" help:"The shared secret, to subscribe with if there is no secret key."`
	JWTRoles  []string     `name:"jwt-roles" group:"As the server has them:" help:"More roles that tokens may name."`
}

func (c *doctorCommand) Run(ctx context.Context, dir devDir) error {
	if c.Wait <= 0 {
		return errors.New("--wait must be above 0")
	}
	dev := c.Database.dev(dir)
	// Having no database is a finding like any other.
	installation := diagnose.Installation{
		DatabaseURL: c.Database.url(dev), ListenURL: c.ListenURL, Credential: cmp.Or(c.SecretKey, c.Server.devKey(dev)),
		Roles: strings.Fields(strings.Join(c.JWTRoles, " ")), Wait: c.Wait,
	}
	if c.RoundTrip {
		installation.ServerURL = c.Server.url(dev)
	}
	if installation.Credential == "" && c.JWTSecret != "" {
		var err error
		claims := map[string]any{"role": auth.RoleService, "exp": time.Now().Add(5 * time.Minute).Unix()}
		if installation.Credential, err = auth.Sign(c.JWTSecret, claims); err != nil {
			return err
		}
	}
	return c.Report.print(diagnose.Doctor(ctx, installation))
}
