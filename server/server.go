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

	"pgcast/bridge/cursor"
	"pgcast/bridge/live"
	"pgcast/internal/budget"
	"pgcast/internal/database"
	"pgcast/server/admin"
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
	Addr           string   `default:"127.0.0.1:4000" help:"Address to listen on. In the variable, an IP address alone takes PORT, or else 4000. If only PORT is set, serve listens there on every interface."`
	TLSCert        string   `name:"tls-cert" placeholder:"FILE" help:"PEM certificate chain, to serve HTTPS. It is read again when it changes."`
	TLSKey         string   `name:"tls-key" placeholder:"FILE" help:"PEM private key of the certificate."`
	AllowedOrigins []string `placeholder:"ORIGIN" help:"Origins whose pages may connect, such as https://*.example.com. By default any may."`

	Auth     auth.Config    `embed:""`
	Sessions session.Config `embed:""`
	Sockets  socket.Config  `embed:""`
}

// Services are the parts of a node that the server uses.
type Services struct {
	session.Services
	Memory *budget.Node
	// Cursors encodes the cursors that clients hold.
	Cursors *cursor.Codec
	// Ready waits for the node to have started, and returns why it cannot read from the database, or nil.
	Ready func(context.Context) error
	// Rows reads live tables.
	Rows *live.Loader
	// AdminPool is for the admin API.
	AdminPool *database.Pool
	// Explain tells the dashboard's inspector why a client is refused.
	Explain admin.Explainer
}

// Server serves the clients of one node.
type Server struct {
	services Services
	sessions *session.Manager
	sockets  *socket.Group
	http     *http.Server
	listener net.Listener
}

// Listen checks the settings and binds the address. The caller must call Run.
func Listen(ctx context.Context, config Config, services Services) (*Server, error) {
	s, log := &Server{services: services}, services.Log
	var err error
	if s.sessions, err = session.NewManager(config.Sessions, services.Services); err != nil {
		return nil, err
	}
	if s.sockets, err = socket.NewGroup(config.Sockets, config.Sessions.ReadRate(), services.Memory, services.Metrics, log); err != nil {
		return nil, err
	}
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
	socket.GuardRequests(s.http)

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

// Run serves until ctx ends. Then it reports that it is not ready, sends its clients to other
// nodes, and finishes its requests. The rest of the node must run until it has returned.
func (s *Server) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.services.Auth.Run(ctx) })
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
