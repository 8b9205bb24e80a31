package main

import (
	"context"
	"log/slog"
	"net"
	"os"

	"pgcast/internal/budget"
	"pgcast/server"
	"pgcast/webhooks"
)

// nodeSettings are the settings of serve and dev.
type nodeSettings struct {
	DatabaseURL    string   `name:"database-url" env:"DATABASE_URL" placeholder:"URL" help:"The primary database, directly or through a pooler."`
	ListenURL      string   `name:"listen-url" placeholder:"URL" help:"A direct connection for LISTEN, if the database URL leads to a pooler. Without one the node polls."`
	NATSURL        string   `name:"nats-url" placeholder:"URL" help:"NATS servers, separated by commas, to carry broadcasts and presence between nodes. Without any, the database does."`
	Forward        []string `placeholder:"CHANNEL" help:"A NOTIFY channel to relay to the private topic of that name. May be repeated."`
	MaxConnections int      `default:"10" help:"Connections to the database, at most, for all of a node's work. At least 4."`

	SenderDatabasePercent   int `default:"15" help:"Percent of one connection's time that a user's requests may take on a node. All clients with no subject count as one user."`
	SenderBusBytesPerSecond int `default:"2000000" help:"Bytes a second that a user may keep sending between nodes through the database, on all nodes together."`

	Memory   budget.Config   `embed:""`
	Server   server.Config   `embed:""`
	Webhooks webhooks.Config `embed:""`

	MetricsAddr string     `placeholder:"HOST:PORT" help:"Address for /metrics and /debug/pprof. Off by default; keep it private."`
	LogLevel    slog.Level `default:"info" help:"One of debug, info, warn and error."`
	LogFormat   string     `default:"" enum:",json,text" help:"json or text. By default serve writes json and dev text."`
}

type serveCommand struct {
	Node nodeSettings `embed:""`
}

func (c *serveCommand) Run(ctx context.Context) error {
	return c.Node.run(ctx, func(net.Addr) error { return nil })
}

func (n *nodeSettings) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: n.LogLevel}
	if n.LogFormat == "text" {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}
