package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/labstack/echo/v4"

	"pgcast/client"
	"pgcast/server/admin"
	"pgcast/server/history"
	"pgcast/server/phoenix"
	"pgcast/server/rest"
	"pgcast/server/rows"
	"pgcast/server/socket"
	"pgcast/server/socketio"
	"pgcast/server/sse"
	"pgcast/server/web"
)

// welcome is for whoever opens the server's URL in a browser.
const welcome = `This is pgcast: realtime messages from Postgres.

Give this URL to a Supabase or Socket.IO client, or use:

  /admin/                       The dashboard
  /realtime/v1/websocket        Supabase Realtime's protocol
  /realtime/v1/sse/TOPIC        Server-sent events
  /realtime/v1/history/TOPIC    A private topic's stored messages
  /realtime/v1/rows/TOPIC       The rows of a live table
  /realtime/v1/api/broadcast    Sending, by POST
  /pgcast.js                    The JavaScript client
  /healthz, /readyz             Health
`

// routes adds no request log, because query strings hold tokens.
func (s *Server) routes(config Config, log *slog.Logger) (http.Handler, error) {
	origins, err := guardOrigins(config.AllowedOrigins, s.services.Metrics)
	if err != nil {
		return nil, err
	}
	dashboard, err := admin.NewHandler(s.services.AdminPool, s.services.Explain, s.sessions, s.sockets, config.Auth, log)
	if err != nil {
		return nil, err
	}
	e := echo.New()
	e.Use(web.CountMemory(s.services.Memory))
	// The admin API gets no CORS, so only its own page can call it, whatever origins are listed.
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		guarded := origins(next)
		return func(c echo.Context) error {
			if admin.Serves(c.Path()) {
				return next(c)
			}
			return guarded(c)
		}
	})
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		if _, expected := errors.AsType[*echo.HTTPError](err); !expected {
			log.Debug("a request failed", "route", c.Path(), "error", err)
		}
		e.DefaultHTTPErrorHandler(err, c)
	}

	supabase := phoenix.NewHandler(s.sessions, s.sockets, s.services.Cursors, config.Sessions.RejoinTimeout)
	events := sse.NewHandler(s.sessions, s.sockets, s.services.Cursors)
	past := history.NewHandler(s.sessions)
	liveRows := rows.NewHandler(s.sessions, s.services.Rows)
	broadcasts := rest.NewHandler(s.sessions)
	// Supabase's gateway has the prefix; its bare server, or a proxy that strips it, does not.
	for _, prefix := range []string{"/realtime/v1", ""} {
		e.GET(prefix+"/websocket", supabase.Connect)
		e.GET(prefix+"/socket/websocket", supabase.Connect)
		e.GET(prefix+"/sse/:topic", events.Stream)
		e.GET(prefix+"/rows/:topic", liveRows.Page)
		e.GET(prefix+"/history/:topic", past.Page)
		e.POST(prefix+"/api/broadcast", broadcasts.Batch)
		e.POST(prefix+"/api/broadcast/:topic/events/:event", broadcasts.Single)
	}
	e.POST("/rest/v1/rpc/broadcast", broadcasts.RPC)
	socketIO := socketio.NewHandler(s.sessions, s.sockets, config.Sockets.PingInterval)
	for _, path := range []string{"/socket.io/", "/socket.io"} {
		e.Match([]string{http.MethodGet, http.MethodPost}, path, socketIO.Connect)
	}
	e.GET("/pgcast.js", func(c echo.Context) error {
		return c.Blob(http.StatusOK, "text/javascript; charset=utf-8", client.Module)
	})
	e.GET("/", func(c echo.Context) error { return c.String(http.StatusOK, welcome) })
	e.GET("/healthz", func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") })
	e.GET("/readyz", s.ready)
	dashboard.Register(e)
	return e, nil
}

func (s *Server) ready(c echo.Context) error {
	if s.sockets.Stopping() {
		return c.String(http.StatusServiceUnavailable, socket.ErrStopping.Error()+"\n")
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), 2*time.Second)
	defer cancel()
	err := s.services.Ready(ctx)
	if err == nil {
		return c.String(http.StatusOK, "ok\n")
	}
	// Anyone may ask, so the reason names no host or role. The log has the rest.
	reason := "the database cannot be reached"
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); !connecting {
		if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
			reason = failure.Message
		}
	}
	return c.String(http.StatusServiceUnavailable, reason+"\n")
}
