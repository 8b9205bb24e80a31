package socket

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"

	"pgcast/internal/budget"
	"pgcast/internal/metrics"
	"pgcast/internal/panics"
)

// faultyEcho repeats each message, but has a bug for an empty one, and another when it is closed.
type faultyEcho struct{ *Outbox }

func (e faultyEcho) Receive(data []byte, _ bool) { e.SendNow(append(NewFrame(1), data[0]).Text()) }
func (e faultyEcho) Closed()                     { panic("in Closed") }

// serveGroup runs a group behind a handler. At the end of the test it waits for the group to stop, which a leaked connection would prevent.
func serveGroup(t *testing.T, stallTimeout time.Duration, handle func(*Group, http.ResponseWriter, *http.Request)) (*Group, string) {
	group, err := NewGroup(Config{MaxSockets: 10, PingInterval: time.Hour, StallTimeout: stallTimeout}, ReadRate{1 << 20, 1000},
		budget.New(1<<30, 1<<30, nil), metrics.New(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = group.Run(ctx) })
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(group, w, r) }))
	server.Listener = Listen(server.Listener.(*net.TCPListener))
	GuardRequests(server.Config)
	server.Start()
	t.Cleanup(func() {
		stop()
		running.Wait()
		server.Close()
	})
	return group, server.URL
}

func counted(where string) float64 {
	var metric dto.Metric
	_ = panics.Count.WithLabelValues(where).Write(&metric)
	return metric.GetCounter().GetValue()
}

func dial(t *testing.T, url string) *websocket.Conn {
	conn, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(url, "http"), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestAPanicEndsOnlyItsOwnConnectionOrRequest(t *testing.T) {
	before := counted("connection") + counted("request")
	group, url := serveGroup(t, time.Hour, func(group *Group, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/request" {
			panic("in the handler")
		}
		ws, err := group.Upgrade(w, r)
		if r.URL.Path == "/upgraded" || err != nil {
			panic("after the upgrade")
		}
		ws.Serve(faultyEcho{ws.Outbox})
	})
	bystander, victim := dial(t, url), dial(t, url)

	response, err := http.Get(url + "/request")
	require.NoError(t, err)
	require.Equal(t, http.StatusInternalServerError, response.StatusCode)
	require.NoError(t, victim.WriteMessage(websocket.TextMessage, nil))
	for _, conn := range []*websocket.Conn{victim, dial(t, url+"/upgraded")} {
		_, _, err = conn.ReadMessage()
		require.Error(t, err)
	}
	require.Eventually(t, func() bool { return openCount(group) == 1 }, time.Minute, time.Millisecond)
	require.Equal(t, before+4, counted("connection")+counted("request"))

	require.NoError(t, bystander.WriteMessage(websocket.TextMessage, []byte("a")))
	_, echoed, err := bystander.ReadMessage()
	require.NoError(t, err)
	require.Equal(t, "a", string(echoed))
}

// The peer reads often enough not to count as stalled, but needs much longer than two stall timeouts for all that is queued.
func TestAPeerCannotOutlastItsCloseByReadingSlowly(t *testing.T) {
	group, url := serveGroup(t, 400*time.Millisecond, func(group *Group, w http.ResponseWriter, r *http.Request) {
		if stream, err := group.Stream(w, &CloseFrames{}); err == nil {
			stream.Serve(nil, func() {})
			stream.Send(append([]byte("HTTP/1.1 200 OK\r\n\r\n"), make([]byte, 15<<20)...))
			stream.Close(nil)
		}
	})
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	taken := 0
	for chunk := make([]byte, 32<<10); openCount(group) > 0; time.Sleep(10 * time.Millisecond) {
		n, _ := response.Body.Read(chunk)
		taken += n
	}
	require.Less(t, taken, 8<<20)
}

func openCount(g *Group) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.open)
}
