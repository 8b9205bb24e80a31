// Package server is pgcast's HTTP server. Each protocol is a sub-package: a thin
// codec over the session layer and the socket writer.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"pgcast/bridge"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/server/socket"
)

const (
	// A client has this long to send its request line and headers, and so to authenticate.
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	stopTimeout    = 10 * time.Second
)

// Config is everything about serving clients.
type Config struct {
	Addr           string   `default:"127.0.0.1:4000" help:"Address to listen on."`
	TLSCert        string   `name:"tls-cert" placeholder:"FILE" help:"PEM certificate chain, to serve HTTPS. It is read again when it changes."`
	TLSKey         string   `name:"tls-key" placeholder:"FILE" help:"PEM private key of the certificate."`
	AllowedOrigins []string `placeholder:"ORIGIN" help:"Origins whose pages may connect, such as https://*.example.com. By default any may."`

	Auth     auth.Config    `embed:""`
	Sessions session.Config `embed:""`
	Sockets  socket.Config  `embed:""`
}

// Server serves clients from one bridge.
type Server struct {
	bridge   *bridge.Bridge
	auth     *auth.Authenticator
	sessions *session.Manager
	sockets  *socket.Group
	http     *http.Server
	listener net.Listener
}

// Listen checks the settings and binds the address. The caller must call Run.
func Listen(ctx context.Context, config Config, b *bridge.Bridge, log *slog.Logger) (*Server, error) {
	s := &Server{bridge: b}
	var err error
	if s.auth, err = auth.New(config.Auth, log); err != nil {
		return nil, err
	}
	if s.sessions, err = session.NewManager(config.Sessions, b, s.auth, log); err != nil {
		return nil, err
	}
	if s.sockets, err = socket.NewGroup(config.Sockets, b.Metrics, log); err != nil {
		return nil, err
	}
	b.Metrics.CountSockets(s.sockets.Count)
	b.SetStats(func() any { return b.Metrics.Stats() })
	routes, err := s.routes(config, log)
	if err != nil {
		return nil, err
	}
	secure, err := tlsConfig(config.TLSCert, config.TLSKey, log)
	if err != nil {
		return nil, err
	}
	s.http = &http.Server{
		Handler: routes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug), MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
	}

	// Pings find dead peers, so TCP's keep-alive would only cost system calls.
	tcp, err := (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", config.Addr)
	if err != nil {
		return nil, fmt.Errorf("PGCAST_ADDR must be a free host:port: %w", err)
	}
	s.listener = socket.Listen(tcp.(*net.TCPListener))
	if secure != nil {
		s.listener = tls.NewListener(s.listener, secure)
	}
	return s, nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Run serves until ctx ends. Then it turns unready, sends its clients to other
// nodes, and finishes its requests. The bridge must run until it has returned.
func (s *Server) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.auth.Run(ctx) })
	group.Go(func() error {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve HTTP: %w", err)
		}
		return nil
	})
	group.Go(func() error {
		defer s.sessions.Close()
		err := s.sockets.Run(ctx)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		if s.http.Shutdown(ctx) != nil {
			return errors.Join(err, s.http.Close())
		}
		return err
	})
	return group.Wait()
}
