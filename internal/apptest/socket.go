package apptest

import (
	"context"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/internal/phoenixclient"
)

// The versions of the Phoenix protocol.
const (
	V1 = phoenixclient.V1
	V2 = phoenixclient.V2
)

// Socket is a Phoenix client whose failures fail the test. It reads only when asked to.
type Socket struct {
	*phoenixclient.Client
	t testing.TB
}

// Frame is a frame from the node.
type Frame = phoenixclient.Frame

// Dial connects with the publishable key. Headers are given as name and value in turn.
func (n *Node) Dial(version string, headers ...string) *Socket {
	n.t.Helper()
	return DialURL(n.t, websocket.DefaultDialer, n.SocketURL(version, PublishableKey), version, headers...)
}

// SocketURL returns the address that Supabase's clients connect to.
func (n *Node) SocketURL(version, key string) string {
	return phoenixclient.URL(n.Addr, version, key)
}

// DialURL connects to any address.
func DialURL(t testing.TB, dialer *websocket.Dialer, url, version string, headers ...string) *Socket {
	t.Helper()
	client, err := phoenixclient.Dial(context.Background(), dialer, url, version, headerOf(headers))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Conn.Close() })
	return &Socket{client, t}
}

// SendText sends a frame as it is.
func (s *Socket) SendText(frame string) {
	s.t.Helper()
	require.NoError(s.t, s.Conn.WriteMessage(websocket.TextMessage, []byte(frame)))
}

// Push sends an event to a topic, given with no prefix, and returns the push's ref.
func (s *Socket) Push(topic, event string, payload any) string {
	s.t.Helper()
	return s.push(phoenixclient.TopicPrefix+topic, event, payload)
}

func (s *Socket) push(topic, event string, payload any) string {
	s.t.Helper()
	ref, err := s.Send(topic, event, payload)
	require.NoError(s.t, err)
	return ref
}

// Broadcast sends a broadcast in a text frame, and returns its ref.
func (s *Socket) Broadcast(topic, event string, payload any) string {
	s.t.Helper()
	return s.Push(topic, "broadcast", Object{"type": "broadcast", "event": event, "payload": payload})
}

// BroadcastFrame sends a broadcast in a binary frame, and returns its ref.
func (s *Socket) BroadcastFrame(topic, event, meta string, payload []byte, isJSON bool) string {
	s.t.Helper()
	ref, err := s.SendBinary(phoenixclient.TopicPrefix+topic, event, meta, payload, isJSON)
	require.NoError(s.t, err)
	return ref
}

// TryJoin returns the reply to a join, which must be the next frame. token may be empty.
func (s *Socket) TryJoin(topic, token string, config Object) Frame {
	s.t.Helper()
	payload := Object{"config": config}
	if token != "" {
		payload["access_token"] = token
	}
	return s.Reply(s.Push(topic, "phx_join", payload))
}

// Join is a TryJoin that must succeed.
func (s *Socket) Join(topic, token string, config Object) Frame {
	s.t.Helper()
	reply := s.TryJoin(topic, token, config)
	require.Equal(s.t, "ok", reply.Get("status"), "%s", reply.Raw)
	return reply
}

// Reply returns the next frame, which must answer ref.
func (s *Socket) Reply(ref string) Frame {
	s.t.Helper()
	reply := s.Expect("phx_reply")
	require.Equal(s.t, ref, reply.Ref, "%s", reply.Raw)
	return reply
}

// Expect returns the next frame, which must be of this Phoenix event.
func (s *Socket) Expect(event string) Frame {
	s.t.Helper()
	frame := s.Next()
	if frame.Event != event {
		require.Failf(s.t, "unexpected frame", "wanted %s, got %.500s", event, frame.Raw)
	}
	return frame
}

// ExpectBroadcast returns the next frame, which must be a broadcast of this event.
func (s *Socket) ExpectBroadcast(event string) Frame {
	s.t.Helper()
	frame := s.Expect("broadcast")
	if frame.Get("event") != event {
		require.Failf(s.t, "unexpected broadcast", "wanted %s, got %.500s", event, frame.Raw)
	}
	return frame
}

// Sync makes a round trip, which shows that no frame was queued before it.
func (s *Socket) Sync() {
	s.t.Helper()
	s.Reply(s.push("phoenix", "heartbeat", Object{}))
}

// Next returns the next frame.
func (s *Socket) Next() Frame {
	s.t.Helper()
	frame, err := s.Read()
	require.NoError(s.t, err)
	return frame
}

// Read returns the next frame, or why there is none.
func (s *Socket) Read() (Frame, error) {
	_ = s.Conn.SetReadDeadline(time.Now().Add(pgtest.Patience))
	return s.Receive()
}

// CloseCode reads to the end, and returns the code that the socket was closed with.
func (s *Socket) CloseCode() *websocket.CloseError {
	s.t.Helper()
	for {
		if _, err := s.Read(); err != nil {
			var closed *websocket.CloseError
			require.ErrorAs(s.t, err, &closed)
			return closed
		}
	}
}
