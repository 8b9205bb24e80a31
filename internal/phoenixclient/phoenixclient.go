// Package phoenixclient is a client of Supabase Realtime's WebSocket protocol for the tests and
// the chaos run. It shares no code with the node, so that a fault in one cannot hide in the other.
package phoenixclient

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/gorilla/websocket"
	"github.com/tidwall/gjson"
)

// The versions of the protocol.
const (
	V1 = "1.0.0"
	V2 = "2.0.0"
)

// TopicPrefix comes before a topic's name on the wire.
const TopicPrefix = "realtime:"

// Client shows every frame, and reads only when asked to.
type Client struct {
	Conn    *websocket.Conn
	version string
	refs    int
}

// Frame is a frame from the node. A binary broadcast's Payload has the shape of a text one's.
type Frame struct {
	JoinRef, Ref, Topic, Event string
	Payload                    gjson.Result
	// Raw is the frame as it came. Bytes is the payload of a broadcast that is not JSON.
	Raw, Bytes []byte
	Binary     bool
}

// Get returns a field of the payload, by its gjson path, as text.
func (f Frame) Get(path string) string { return f.Payload.Get(path).String() }

// URL returns the address that Supabase's clients connect to, for a node at host:port.
func URL(addr, version, key string) string {
	return fmt.Sprintf("ws://%s/realtime/v1/websocket?apikey=%s&vsn=%s", addr, key, version)
}

// Dial connects to a URL that asks for the given version.
func Dial(ctx context.Context, dialer *websocket.Dialer, url, version string, header http.Header) (*Client, error) {
	conn, _, err := dialer.DialContext(ctx, url, header) //nolint:bodyclose // gorilla closes it.
	if err != nil {
		return nil, err
	}
	return &Client{Conn: conn, version: version}, nil
}

func (c *Client) nextRef() string {
	c.refs++
	return strconv.Itoa(c.refs)
}

// Send sends an event to a topic, named as it is on the wire, and returns the ref that a reply will have.
func (c *Client) Send(topic, event string, payload any) (ref string, err error) {
	ref = c.nextRef()
	var joinRef any
	if event == "phx_join" {
		joinRef = ref
	}
	var frame any = []any{joinRef, ref, topic, event, payload}
	if c.version == V1 {
		frame = map[string]any{"join_ref": joinRef, "ref": ref, "topic": topic, "event": event, "payload": payload}
	}
	text, err := json.Marshal(frame)
	if err != nil {
		return "", err
	}
	return ref, c.Conn.WriteMessage(websocket.TextMessage, text)
}

// SendBinary sends a broadcast in a binary frame, and returns its ref.
func (c *Client) SendBinary(topic, event, meta string, payload []byte, isJSON bool) (ref string, err error) {
	ref = c.nextRef()
	frame := []byte{3, 0, byte(len(ref)), byte(len(topic)), byte(len(event)), byte(len(meta)), 0}
	if isJSON {
		frame[6] = 1
	}
	frame = append(append(frame, ref+topic+event+meta...), payload...)
	return ref, c.Conn.WriteMessage(websocket.BinaryMessage, frame)
}

// Receive returns the next frame.
func (c *Client) Receive() (Frame, error) {
	kind, raw, err := c.Conn.ReadMessage()
	switch {
	case err != nil:
		return Frame{}, err
	case kind == websocket.BinaryMessage:
		return decodeBinary(raw)
	case !json.Valid(raw):
		return Frame{}, fmt.Errorf("not JSON: %.500s", raw)
	}
	paths := []string{"0", "1", "2", "3", "4"}
	if c.version == V1 {
		paths = []string{"join_ref", "ref", "topic", "event", "payload"}
	}
	parts := gjson.GetManyBytes(raw, paths...)
	return Frame{JoinRef: parts[0].Str, Ref: parts[1].Str, Topic: parts[2].Str, Event: parts[3].Str, Payload: parts[4], Raw: raw}, nil
}

// decodeBinary reads five bytes (the kind, the lengths of the topic, event and meta, and whether
// the payload is JSON), then those three fields, then the payload.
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
