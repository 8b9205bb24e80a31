package admin

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/bridge/hub"
	"pgcast/internal/budget"
	"pgcast/server/session"
	"pgcast/server/socket"
)

const (
	maxShownBytes = 64 << 10
	watchFields   = "presence boolean"
	streamOpening = "HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nCache-Control: no-store\r\nConnection: close\r\n" +
		"X-Content-Type-Options: nosniff\r\nX-Accel-Buffering: no\r\n\r\n"
)

// transport is a way to stream what happens on a join, as lines of JSON.
type transport struct {
	frame func(line []byte) []byte
	// closing follows the last line.
	closing     []byte
	messages    *bridge.Encoding
	closeFrames socket.CloseFrames
}

var (
	overHTTP      = newTransport(func(line []byte) []byte { return append(line, '\n') }, nil)
	overWebSocket = newTransport(func(line []byte) []byte { return append(socket.NewFrame(len(line)), line...).Text() },
		socket.CloseFrame(websocket.CloseNormalClosure, ""))
)

func newTransport(frame func([]byte) []byte, closing []byte) *transport {
	t := &transport{frame: frame, closing: closing}
	t.messages = &bridge.Encoding{Encode: func(m *bridge.Message) []byte { return frame(messageLine(m)) }}
	t.closeFrames = socket.CloseFrames{
		TooSlow:  t.ending(&problem{Code: "TooSlow", Text: "The inspector does not keep up with this topic"}),
		NoMemory: t.ending(refused(budget.ErrNodeFull)),
		Stopping: t.ending(refused(socket.ErrStopping)),
	}
	return t
}

func (t *transport) ending(reason *problem) []byte {
	return append(t.frame(line(echo.Map{"type": "ended", "code": reason.Code, "error": reason.Text})), t.closing...)
}

// watcher is the inspector's side of a join.
type watcher struct {
	*transport
	out *socket.Outbox
}

func (w watcher) Accepted(hub.Start)             { w.out.SendNow(w.frame(line(echo.Map{"type": "joined"}))) }
func (w watcher) Frame(m *bridge.Message) []byte { return m.Encoded(w.messages) }
func (w watcher) Checkpoint(string)              {}
func (w watcher) Ended(reason *session.Refusal)  { w.out.Close(w.ending(refused(reason))) }

// join returns a session that the caller must close. A refusal is sent as a line, like all else that happens to the join.
func (i *inspector) join(ctx context.Context, in *inspection, w watcher) *session.Session {
	opened := i.sessions.Open(in.client, w.out)
	if _, err := opened.Join(ctx, session.Request{Topic: in.topic(), Presence: in.Presence}, w); err != nil {
		w.Ended(session.AsRefusal(err))
	}
	return opened
}

// watch streams a join as the response to a request.
func (i *inspector) watch(c echo.Context, admin session.Caller) error {
	in, err := i.read(c, admin, watchFields)
	if err != nil {
		return err
	}
	if err := i.sockets.Admit(); err != nil {
		return refused(err)
	}
	stream, err := i.sockets.Stream(c.Response().Writer, &overHTTP.closeFrames)
	if err != nil {
		return nil //nolint:nilerr // The connection is gone, so there is nobody to answer.
	}
	stream.SendNow([]byte(streamOpening))
	stream.Serve([]byte("\n"), i.join(c.Request().Context(), in, watcher{overHTTP, stream.Outbox}).Close)
	return nil
}

// watchSocket streams a join over a WebSocket, which does not count against a browser's six connections to a host.
// A browser cannot set a WebSocket's headers, so the credential comes in the first message, with the request.
func (i *inspector) watchSocket(c echo.Context) error {
	if err := i.sockets.Admit(); err != nil {
		return refused(err).send(c)
	}
	ws, err := i.sockets.UpgradeWith(c.Response().Writer, c.Request(), &overWebSocket.closeFrames)
	if err != nil {
		return nil //nolint:nilerr // Upgrade has answered.
	}
	ws.Serve(&socketWatcher{
		inspector: i, watcher: watcher{overWebSocket, ws.Outbox}, handshake: c.Request().WithContext(context.WithoutCancel(c.Request().Context())),
		deadline: time.AfterFunc(requestTimeout, func() { ws.Close(overWebSocket.ending(invalid("No request came within %s", requestTimeout))) }),
	})
	return nil
}

// socketWatcher takes one request from a WebSocket, and ignores whatever follows.
type socketWatcher struct {
	inspector *inspector
	watcher   watcher
	handshake *http.Request
	// deadline runs until the request has come.
	deadline *time.Timer
	session  *session.Session
}

func (s *socketWatcher) Receive(message []byte, _ bool) {
	if !s.deadline.Stop() {
		return
	}
	ctx, cancel := context.WithTimeout(s.handshake.Context(), requestTimeout)
	defer cancel()
	in, err := s.read(ctx, message)
	if reason, ok := errors.AsType[*problem](err); ok {
		s.watcher.out.Close(overWebSocket.ending(reason))
		return
	}
	s.session = s.inspector.join(ctx, in, s.watcher)
}

func (s *socketWatcher) read(ctx context.Context, message []byte) (*inspection, error) {
	input, err := parseObject(message)
	if err != nil {
		return nil, err
	}
	var key string
	_ = json.Unmarshal(input["key"], &key) // A missing key is refused below.
	admin, err := authenticate(s.inspector.sessions, s.handshake.WithContext(ctx), key)
	if err != nil {
		return nil, err
	}
	delete(input, "key")
	return s.inspector.parse(ctx, input, admin, watchFields)
}

func (s *socketWatcher) Closed() {
	s.deadline.Stop()
	if s.session != nil {
		s.session.Close()
	}
}

func line(fields echo.Map) []byte {
	text, _ := json.Marshal(fields)
	return text
}

// messageLine gives the payload as a string, so that a browser rounds none of its numbers.
func messageLine(m *bridge.Message) []byte {
	kind, event, payload := "message", m.Event, m.Payload
	if change := m.Presence; change != nil {
		kind, event = "presence", "presence_diff"
		if change.Snapshot {
			event = "presence_state"
		}
		payload, _ = json.Marshal(echo.Map{"joins": states(change.Joins), "leaves": states(change.Leaves)})
	}
	shown := payload[:min(len(payload), maxShownBytes)]
	if m.Binary {
		shown = base64.StdEncoding.AppendEncode(nil, shown)
	}
	return line(echo.Map{
		"type": kind, "event": event, "payload": string(shown), "bytes": len(payload), "truncated": len(payload) > maxShownBytes,
		"binary": m.Binary, "stored": m.Resumable(), "id": m.ID, "sender": m.Sender,
	})
}

func states(members []*bridge.Member) map[string][]json.RawMessage {
	byKey := map[string][]json.RawMessage{}
	for _, member := range members {
		byKey[member.Key] = append(byKey[member.Key], member.State)
	}
	return byKey
}
