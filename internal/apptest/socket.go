package apptest

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/pgtest"
)

// The versions of the Phoenix protocol.
const (
	V1 = "1.0.0"
	V2 = "2.0.0"
)

// Socket is a Phoenix client that shows every frame. It reads only when asked to.
type Socket struct {
	Conn    *websocket.Conn
	t       testing.TB
	version string
	refs    int
}

// Frame is a frame from the server. A binary broadcast's Payload has the shape of a text one's.
type Frame struct {
	JoinRef, Ref, Topic, Event string
	Payload                    gjson.Result
	// Raw is the frame as it came. Bytes is the payload of a broadcast that is not JSON.
	Raw, Bytes []byte
	Binary     bool
}

// Get returns a field of the payload, by its gjson path, as text.
func (f Frame) Get(path string) string { return f.Payload.Get(path).String() }

// Dial connects with the publishable key. Headers are given as name and value in turn.
func (n *Node) Dial(version string, headers ...string) *Socket {
	n.t.Helper()
	return DialURL(n.t, websocket.DefaultDialer, n.SocketURL(version, PublishableKey), version, headers...)
}

// SocketURL returns the address that Supabase's clients connect to.
func (n *Node) SocketURL(version, key string) string {
	return fmt.Sprintf("ws://%s/realtime/v1/websocket?apikey=%s&vsn=%s", n.Addr, key, version)
}

// DialURL connects to any address.
func DialURL(t testing.TB, dialer *websocket.Dialer, url, version string, headers ...string) *Socket {
	t.Helper()
	conn, response, err := dialer.Dial(url, headerOf(headers))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	t.Cleanup(func() { _ = conn.Close() })
	return &Socket{Conn: conn, t: t, version: version}
}

// SendText sends a frame as it is.
func (s *Socket) SendText(frame string) {
	s.t.Helper()
	require.NoError(s.t, s.Conn.WriteMessage(websocket.TextMessage, []byte(frame)))
}

func (s *Socket) nextRef() string {
	s.refs++
	return strconv.Itoa(s.refs)
}

// Push sends an event to a topic, given with no prefix, and returns the push's ref.
func (s *Socket) Push(topic, event string, payload any) string {
	s.t.Helper()
	return s.push("realtime:"+topic, event, payload)
}

func (s *Socket) push(topic, event string, payload any) string {
	s.t.Helper()
	ref := s.nextRef()
	var joinRef any
	if event == "phx_join" {
		joinRef = ref
	}
	var frame any = []any{joinRef, ref, topic, event, payload}
	if s.version == V1 {
		frame = Object{"join_ref": joinRef, "ref": ref, "topic": topic, "event": event, "payload": payload}
	}
	text, err := json.Marshal(frame)
	require.NoError(s.t, err)
	s.SendText(string(text))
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
	ref, topic := s.nextRef(), "realtime:"+topic
	frame := []byte{3, 0, byte(len(ref)), byte(len(topic)), byte(len(event)), byte(len(meta)), 0}
	if isJSON {
		frame[6] = 1
	}
	frame = append(append(frame, ref+topic+event+meta...), payload...)
	require.NoError(s.t, s.Conn.WriteMessage(websocket.BinaryMessage, frame))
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
	kind, raw, err := s.Conn.ReadMessage()
	switch {
	case err != nil:
		return Frame{}, err
	case kind == websocket.BinaryMessage:
		return decodeBinary(raw)
	case !json.Valid(raw):
		return Frame{}, fmt.Errorf("not JSON: %.500s", raw)
	}
	paths := []string{"0", "1", "2", "3", "4"}
	if s.version == V1 {
		paths = []string{"join_ref", "ref", "topic", "event", "payload"}
	}
	parts := gjson.GetManyBytes(raw, paths...)
	return Frame{JoinRef: parts[0].Str, Ref: parts[1].Str, Topic: parts[2].Str, Event: parts[3].Str, Payload: parts[4], Raw: raw}, nil
}

func decodeBinary(raw []byte) (Frame, error) {
	if raw[0] != 4 {
		return Frame{}, fmt.Errorf("a binary frame of kind %d", raw[0])
	}
	var fields [3][]byte
	rest := raw[5:]
	for i := range fields {
		fields[i], rest = rest[:raw[1+i]], rest[raw[1+i]:]
	}
	frame := Frame{Topic: string(fields[0]), Event: "broadcast", Raw: raw, Binary: true}
	payload := gjson.AppendJSONString([]byte(`{"type":"broadcast","event":`), string(fields[1]))
	if len(fields[2]) > 0 {
		payload = append(append(payload, `,"meta":`...), fields[2]...)
	}
	if raw[4] == 0 {
		frame.Bytes = rest
	} else {
		payload = append(append(payload, `,"payload":`...), rest...)
	}
	if payload = append(payload, '}'); !gjson.ValidBytes(payload) {
		return Frame{}, fmt.Errorf("not JSON: %.500s", payload)
	}
	frame.Payload = gjson.ParseBytes(payload)
	return frame, nil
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
