package server_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

var withAck = object{"broadcast": object{"ack": true}}

func TestSizeLimits(t *testing.T) {
	_, node := start(t)
	acking, silent, bystander := node.Dial(v2), node.Dial(v2), node.Dial(v2)
	acking.Join("a", "", withAck)
	silent.Join("a", "", nil)
	bystander.Join("a", "", nil)

	large, long := make([]byte, 3_000_001), strings.Repeat("x", 1001)
	require.Equal(t, "payload_size_exceeded", acking.Reply(acking.BroadcastFrame("a", "e", "", large, false)).Get("response.error"))
	silent.BroadcastFrame("a", "e", "", large, false)
	require.Contains(t, silent.Expect("pgcast:error").Get("reason"), "3000000 bytes")
	requireRefused(t, acking.Reply(acking.Broadcast("a", long, nil)), "event is over 1000 bytes")
	requireRefused(t, acking.TryJoin(long, "", nil), "topic is over 1000 bytes")
	requireRefused(t, acking.TryJoin("\x00", apptest.SecretKey, private), "NUL")
	requireRefused(t, acking.TryJoin("b", "", withPresence(long, false)), "presence key is over")

	silent.SendText(strings.Repeat(" ", 5_000_001))
	closed := silent.CloseCode()
	require.Equal(t, websocket.CloseMessageTooBig, closed.Code)
	require.Contains(t, closed.Text, "5000000 bytes")
	bystander.Sync()
}

func TestOnlyTheClientsOwnBytesCountTowardThePayloadLimit(t *testing.T) {
	_, node := start(t)
	s := node.Dial(v2)
	s.Join("a", apptest.SecretKey, object{"private": true, "broadcast": object{"ack": true}})
	full := strings.Repeat("x", 3_000_000-len(`""`))
	require.Equal(t, "ok", s.Reply(s.Broadcast("a", "e", full)).Get("status"))
	requireRefused(t, s.Reply(s.Broadcast("a", "e", full+"x")), "payload_size_exceeded")

	for _, persist := range []bool{false, true} {
		path := "/api/broadcast/a/events/e?private=true&persist=" + strconv.FormatBool(persist)
		requireResponse(t, postJSON(node, path, `"`+full+`x"`, "Apikey", apptest.SecretKey), http.StatusUnprocessableEntity, "Payload size")
		requireResponse(t, postJSON(node, path, `"`+full+`"`, "Apikey", apptest.SecretKey), http.StatusAccepted, "")
		frame := s.ExpectBroadcast("e")
		require.Equal(t, []any{len(full), persist}, []any{len(frame.Get("payload._json")), frame.Get("meta.id") != ""})
	}
}

func TestATopicsPresenceIsBounded(t *testing.T) {
	_, node := start(t)
	state := object{"pad": strings.Repeat("x", 65_000)}
	for members := 0; ; members++ {
		s := node.Dial(v2)
		s.Join("a", apptest.SecretKey, nil)
		track(s, state)
		if frame := s.Next(); frame.Event == "phx_reply" {
			requireRefused(t, frame, "presence would be over")
			require.Equal(t, 64, members)
			return
		}
	}
}

func TestCountAndRateLimits(t *testing.T) {
	_, node := start(t, "PGCAST_MAX_SOCKETS=3", "PGCAST_MAX_TOPICS=2", "PGCAST_JOINS_PER_SECOND=1", "PGCAST_MESSAGES_PER_SECOND=1")
	greedy, acking, silent := node.Dial(v2), node.Dial(v2), node.Dial(v2)
	requireResponse(t, node.Request(http.MethodGet, "/websocket?apikey="+apptest.PublishableKey, ""), http.StatusTooManyRequests, "Too many connected users")

	greedy.Join("1", "", nil)
	greedy.Join("2", "", nil)
	requireRefused(t, greedy.TryJoin("3", "", nil), "ChannelRateLimitReached: Too many channels; the limit is 2")
	for n := 4; !strings.Contains(greedy.TryJoin(strconv.Itoa(n), "", nil).Get("response.reason"), "Too many joins per second"); n++ {
		require.Less(t, n, 100)
	}

	acking.Join("a", "", withAck)
	for n := 0; acking.Reply(acking.Broadcast("a", "e", nil)).Get("response.error") != "rate_limited"; n++ {
		require.Less(t, n, 100)
	}
	silent.Join("b", "", nil)
	for range 20 {
		silent.Broadcast("b", "e", nil)
	}
	expectRejoin(t, silent, "rate_limited")
}

func TestARepeatedRefusalDelaysOnlyItsOwnReply(t *testing.T) {
	_, node := start(t)
	s := node.Dial(v2)
	// In one write, so that the node has all three within the delay.
	var frames []byte
	for _, text := range []string{`["1","1","realtime:","phx_join",{}]`, `["2","2","realtime:","phx_join",{}]`, `[null,"3","phoenix","heartbeat",{}]`} {
		frames = append(append(frames, 0x81, 0x80|byte(len(text)), 0, 0, 0, 0), text...)
	}
	_, err := s.Conn.NetConn().Write(frames)
	require.NoError(t, err)
	requireRefused(t, s.Reply("1"), "TopicNameRequired")
	s.Reply("3")
	requireRefused(t, s.Reply("2"), "TopicNameRequired")
}

func TestOrigins(t *testing.T) {
	_, node := start(t, "PGCAST_ALLOWED_ORIGINS=https://App.example.com:443/, https://*.example.org")
	for _, origin := range []string{"https://app.example.com", "https://a.example.org", ""} {
		node.Dial(v2, "Origin", origin).Sync()
	}
	for _, origin := range []string{"http://app.example.com", "https://example.org", "https://a.example.org.evil.test", "null"} {
		for _, path := range []string{"/websocket", "/sse/a"} {
			requireResponse(t, node.Request(http.MethodGet, path+"?apikey="+apptest.PublishableKey, "", "Origin", origin), http.StatusForbidden, "PGCAST_ALLOWED_ORIGINS")
		}
	}

	const headers = "authorization,apikey,content-type,x-client-info,x-retry-count,traceparent,tracestate,baggage"
	preflight := node.Request(http.MethodOptions, "/realtime/v1/api/broadcast", "",
		"Origin", "https://app.example.com", "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", headers)
	require.Equal(t, "*", preflight.Header.Get("Access-Control-Allow-Origin"))
	require.Equal(t, headers, preflight.Header.Get("Access-Control-Allow-Headers"))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	example := httptest.NewTLSServer(nil)
	example.Close()
	key, err := x509.MarshalPKCS8PrivateKey(example.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "both.pem")
	require.NoError(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: example.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))

	db := pgtest.New(t)
	node := apptest.Serve(t, db, "PGCAST_TLS_CERT="+file, "PGCAST_TLS_KEY="+file)
	roots := x509.NewCertPool()
	roots.AddCert(example.Certificate())
	dialer := &websocket.Dialer{TLSClientConfig: &tls.Config{RootCAs: roots}}
	s := apptest.DialURL(t, dialer, "wss"+node.SocketURL(v2, apptest.SecretKey)[2:], v2)
	s.Join("a", "", private)
	// More than the kernel will take at once, so that writes are cut in the middle of records.
	sendNumbered(db, "a", 1, 100, 100_000)
	expectNumbered(s, 1, 100)
	require.Zero(t, apptest.Run(t, "PGCAST_TLS_CERT="+file, "health", "--addr", node.Addr).Code)
	node.Stop()
	require.Equal(t, websocket.CloseServiceRestart, s.CloseCode().Code)
}

// supabase-js throws on a broadcast whose event is no string.
func TestAPayloadCannotPassForAnEnvelopeWithABadEvent(t *testing.T) {
	_, node := start(t)
	sender, receiver := node.Dial(v2), node.Dial(v2)
	sender.Join("a", "", nil)
	receiver.Join("a", "", nil)
	const payload = `{"type":"broadcast","event":5,"more":1}`
	sender.BroadcastFrame("a", "", "", []byte(payload), true)
	require.JSONEq(t, payload, receiver.ExpectBroadcast("").Get("payload"))
}

func TestUnreadPongsAreBounded(t *testing.T) {
	_, node := start(t, "PGCAST_STALL_TIMEOUT=1h") // Or the stall would close the socket, bound or not.
	s := node.Dial(v2)
	s.Join("a", "", object{"broadcast": object{"self": true}})
	// More than the kernel holds, and with the pongs less than the queue's limit in bytes.
	for range 4 {
		s.BroadcastFrame("a", "e", "", make([]byte, 3_000_000), false)
	}
	const emptyPing = "\x89\x80mask"
	_, err := s.Conn.NetConn().Write(bytes.Repeat([]byte(emptyPing), 530_000))
	require.NoError(t, err)
	node.AwaitOutput("does not keep up")
	require.NoError(t, s.Conn.Close())
}

// Each of these would print as more than a gigabyte.
func TestHugeNumbersFailNoWriteAndStopNoReader(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	s.Join("a", "", nil)
	db.Exec(`select realtime.send(('[' || repeat(number || ',', count) || '0]')::jsonb, 'huge', 'a', false)
		from (values ('1e131000', 10000), ('-1e131000', 50000), ('0e-16000', 70000)) payloads(number, count)`)
	sendPublic(db, "a", "next")
	for range 3 {
		require.Equal(t, "payload_too_large", s.ExpectBroadcast("huge").Get("payload.error"))
	}
	s.ExpectBroadcast("next")
}
