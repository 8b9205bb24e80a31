package socket

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/budget"
	"pgcast/internal/metrics"
)

func TestTheCloseFrameOfAStoppingNodeWaitsForTheResponseToBegin(t *testing.T) {
	group, err := NewGroup(Config{MaxSockets: 1, PingInterval: time.Hour, StallTimeout: time.Hour}, ReadRate{},
		budget.New(1<<30, 1<<30, nil), metrics.New(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { _ = group.Run(ctx) })

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		stream, err := group.Stream(w, &CloseFrames{Stopping: []byte("stopping")})
		if err != nil {
			return
		}
		stop()
		for drained := false; !drained; runtime.Gosched() {
			stream.mu.Lock()
			drained = stream.drained
			stream.mu.Unlock()
		}
		stream.SendNow([]byte("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"))
		stream.Serve(nil, func() {})
	}))
	server.Listener = Listen(server.Listener.(*net.TCPListener))
	server.Start()
	defer server.Close()

	response, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "stopping", string(body))
}
