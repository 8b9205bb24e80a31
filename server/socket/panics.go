package socket

import (
	"context"
	"net"
	"net/http"

	"pgcast/internal/panics"
)

type connKey struct{}

// Guard does work on behalf of the connection. If the work panics, the connection is dropped, and its client reconnects.
func (o *Outbox) Guard(work func()) {
	if panics.Catch("connection", work) != nil {
		o.abort()
	}
}

// GuardRequests makes a panic in the server's handler end only its request. net/http would
// also recover, but would neither answer nor free a connection that the handler had taken over.
// The server's listener must come from [Listen].
func GuardRequests(server *http.Server) {
	handler := server.Handler
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, tcpConnUnder(conn))
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := panics.Catch("request", func() { handler.ServeHTTP(w, r) })
		if err == nil {
			return
		}
		conn, _ := r.Context().Value(connKey{}).(*tcpConn)
		if o := conn.outbox.Load(); o != nil {
			o.abandon()
			return
		}
		w.Header().Set("Connection", "close")
		http.Error(w, err.Error(), http.StatusInternalServerError)
	})
}

// abandon drops a connection whose handler has panicked. If it has no reading goroutine yet, it never will.
func (o *Outbox) abandon() {
	o.abort()
	o.mu.Lock()
	hasReader := o.answered
	o.mu.Unlock()
	if !hasReader {
		o.finish()
	}
}
