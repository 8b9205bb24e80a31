package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	_ "net/http/pprof" // It registers with the default mux, which only Serve uses.
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"pgcast/internal/database"
)

const maxScrapes = 8

// Serve answers /metrics and /debug/pprof until ctx ends. It reads realtime.status through pool.
func (n *Node) Serve(ctx context.Context, addr string, pool *database.Pool, log *slog.Logger) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return fmt.Errorf("PGCAST_METRICS_ADDR must be a free host:port: %w", err)
	}
	n.registry.MustRegister(newStatusCollector(pool, log))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(n.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.Handle("/debug/pprof/", http.DefaultServeMux)

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	log.Info("serving metrics", "addr", listener.Addr().String())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}
