package main

import (
	"context"
	"log/slog"
	"net"
	"os"

	"golang.org/x/sync/errgroup"

	"pgcast/bridge"
	"pgcast/internal/heap"
	"pgcast/server"
	"pgcast/webhooks"
)

// nodeSettings are the settings of serve and dev.
type nodeSettings struct {
	Bridge   bridge.Config   `embed:""`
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

// run serves until ctx ends. It calls listening once clients can connect.
func (n *nodeSettings) run(ctx context.Context, listening func(net.Addr) error) error {
	heap.SetFloor()
	log := n.logger()
	b, err := bridge.Open(ctx, n.Bridge, log)
	if err != nil {
		return err
	}
	defer b.Close()
	hooks, err := webhooks.New(n.Webhooks, b, log)
	if err != nil {
		return err
	}
	statusPool, err := b.AddPool(1) // It connects at the first scrape.
	if err != nil {
		return err
	}
	srv, err := server.Listen(ctx, n.Server, b, log)
	if err != nil {
		return err
	}
	if n.MetricsAddr != "" {
		b.Attach(func(ctx context.Context) error { return b.Metrics.Serve(ctx, n.MetricsAddr, statusPool, log) })
	}

	// The bridge outlasts the server, so that clients get messages until they are sent away.
	bridgeCtx, stopBridge := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.Run(bridgeCtx) })
	group.Go(func() error {
		defer stopBridge()
		return srv.Run(ctx)
	})
	group.Go(func() error { return hooks.Run(ctx) })
	group.Go(func() error {
		log.Info("listening", "addr", srv.Addr().String())
		return listening(srv.Addr())
	})
	err = group.Wait()
	log.Info("stopped")
	return err
}
