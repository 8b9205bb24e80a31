package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
)

// joinScriptedServer joins one socket to a server whose side of it the test drives.
func joinScriptedServer(t *testing.T) (context.Context, *fleet, *websocket.Conn) {
	t.Helper()
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		_, _, _ = conn.ReadMessage()
		_ = conn.WriteMessage(websocket.TextMessage, []byte(`{"id":1,"connect":{}}`+"\n"+`{"id":2,"subscribe":{}}`))
		accepted <- conn
	}))
	t.Cleanup(server.Close)

	ctx, fail := context.WithCancelCause(t.Context())
	l := newLedger(topicNames(1))
	p := &centrifugoServer{addr: netip.MustParseAddrPort(server.Listener.Addr().String())}
	f, err := (&trial{fail: fail}).join(ctx, p, l, l.members(1), paceTimed)
	require.NoError(t, err)
	t.Cleanup(f.stop)
	conn := <-accepted
	t.Cleanup(func() { _ = conn.Close() })
	return ctx, f, conn
}

func TestFleetChecksEveryDelivery(t *testing.T) {
	for name, test := range map[string]struct {
		delivered []int
		failure   string
	}{
		"each once":                     {delivered: []int{0, 2, 1}},
		"a duplicate":                   {[]int{0, 1, 2, 2}, "received 4 messages of 3 sent"},
		"a duplicate that hides a loss": {[]int{0, 0, 2}, "not the ones sent"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, f, conn := joinScriptedServer(t)
			messages := f.ledger.next(3)
			var lines [][]byte
			for _, i := range test.delivered {
				lines = append(lines, messages[i].payload)
			}
			require.NoError(t, conn.WriteMessage(websocket.TextMessage, bytes.Join(lines, []byte("\n"))))
			if err := f.finish(ctx); test.failure == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.failure)
			}
		})
	}
}

func TestFleetFailsWhenDisconnectedWithMessagesOutstanding(t *testing.T) {
	ctx, f, conn := joinScriptedServer(t)
	require.NoError(t, conn.WriteMessage(websocket.TextMessage, f.ledger.next(2)[0].payload))
	require.NoError(t, conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(3008, "slow")))
	err := f.finish(ctx)
	require.ErrorContains(t, err, "slow")
	require.ErrorContains(t, err, "received 1 messages of 2 sent")
}

func TestFleetReadsAFrameThatSpansReads(t *testing.T) {
	ctx, f, conn := joinScriptedServer(t)
	var lines [][]byte
	for _, l := range f.ledger.next(10_000) {
		lines = append(lines, l.payload)
	}
	require.NoError(t, conn.WriteMessage(websocket.TextMessage, bytes.Join(lines, []byte("\n"))))
	require.NoError(t, f.finish(ctx))
	require.Len(t, f.reader.timings, 10_000)
	require.Positive(t, f.reader.timings[0].sentAt)
	require.Positive(t, f.reader.timings[0].latency)
}

func TestFleetReadsAnEventStreamOverTLS(t *testing.T) {
	l := newLedger(topicNames(1))
	l.payload = realisticPayload(100_000)
	messages := l.next(30)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Transfer-Encoding", "identity")
		_, _ = fmt.Fprint(w, "retry: 1000\nid: 0\n\n:\n\n")
		for _, outgoing := range messages {
			_, _ = fmt.Fprintf(w, "event: e\ndata: %s\n\n", outgoing.payload)
		}
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	trusting := server.Client().Transport.(*http.Transport).TLSClientConfig
	trusting.ServerName = "127.0.0.1"

	ctx, fail := context.WithCancelCause(t.Context())
	p := eventStream{&pgcastServer{addr: netip.MustParseAddrPort(server.Listener.Addr().String())}}
	f, err := (&trial{fail: fail, tls: trusting}).join(ctx, p, l, l.members(3), pacePrompt)
	require.NoError(t, err)
	require.NoError(t, f.finish(ctx))
	require.EqualValues(t, 90, f.delivered.Load())
}

func TestFleetAnswersBothKindsOfPing(t *testing.T) {
	_, _, conn := joinScriptedServer(t)
	var pong string
	conn.SetPongHandler(func(data string) error { pong = data; return nil })
	require.NoError(t, conn.WriteMessage(websocket.PingMessage, []byte("hello")))
	require.NoError(t, conn.WriteMessage(websocket.TextMessage, []byte("{}")))
	_, answer, err := conn.ReadMessage()
	require.NoError(t, err)
	require.Equal(t, "{}", string(answer))
	require.Equal(t, "hello", pong)
}
