// Package sse serves a topic as server-sent events. A stored message's cursor is
// its event id, so EventSource resumes by itself.
package sse

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/hub"
	"pgcast/internal/budget"
	"pgcast/server/session"
	"pgcast/server/socket"
	"pgcast/server/web"
)

const (
	contentType = "text/event-stream; charset=utf-8"
	cursorEvent = "pgcast:cursor"
	// reconnect tells EventSource to come back after a second.
	reconnect = "retry: 1000\n"
)

var (
	keepAlive   = []byte(":\n\n")
	closeFrames = socket.CloseFrames{
		TooSlow:  errorEvent(&session.Refusal{Code: "TooSlow", Text: "the client does not keep up with its messages"}),
		NoMemory: errorEvent(session.AsRefusal(budget.ErrNodeFull)),
		Stopping: errorEvent(session.AsRefusal(socket.ErrStopping)),
	}
	// An event name can neither end its line nor look like one of pgcast's own.
	eventNames = strings.NewReplacer("\r", "%0D", "\n", "%0A", "pgcast:", "pgcast%3A")
)

// Handler serves event streams.
type Handler struct {
	sessions *session.Manager
	sockets  *socket.Group
	// plain has a message's payload as its data, and withMeta an object of the payload and the meta.
	plain, withMeta *bridge.Encoding
}

// NewHandler returns a handler whose event ids come from the codec.
func NewHandler(sessions *session.Manager, sockets *socket.Group, cursors *cursor.Codec) *Handler {
	encoding := func(withMeta bool) *bridge.Encoding {
		return &bridge.Encoding{Encode: func(m *bridge.Message) []byte { return encode(cursors, m, withMeta) }}
	}
	return &Handler{sessions: sessions, sockets: sockets, plain: encoding(false), withMeta: encoding(true)}
}

// Stream serves GET /sse/:topic.
func (h *Handler) Stream(c echo.Context) error {
	r := c.Request()
	request := session.Request{
		Topic: bridge.Topic{Name: strings.Clone(web.PathParam(c, "topic"))},
		Past:  hub.Past{Resume: true, After: cmp.Or(r.Header.Get("Last-Event-ID"), c.QueryParam("after"))},
	}
	caller, err := h.sessions.Authenticate(r, web.Credentials(c)...)
	if err == nil {
		request.Topic.Private, err = web.QueryFlag(c, "private")
	}
	var wantsMeta bool
	if err == nil {
		wantsMeta, err = web.QueryFlag(c, "meta")
	}
	if err == nil {
		err = h.sockets.Admit()
	}
	if err != nil {
		status, kind, body := h.refusal(err)
		return c.Blob(status, kind, body)
	}

	stream, err := h.sockets.Stream(c.Response().Writer, &closeFrames)
	if err != nil {
		return nil //nolint:nilerr // The connection is gone, so there is nobody to answer.
	}
	listener := &listener{out: stream.Outbox, encoding: h.plain, header: c.Response().Header()}
	if wantsMeta {
		listener.encoding = h.withMeta
	}
	sess := h.sessions.Open(caller, stream.Outbox)
	if _, err := sess.Join(r.Context(), request, listener); err != nil {
		stream.Close(listener.response(h.refusal(err)))
	}
	stream.Serve(keepAlive, sess.Close)
	return nil
}

// refusal answers a temporary failure with a stream that ends at once: EventSource gives up for good on any status but 200.
func (h *Handler) refusal(err error) (status int, kind string, body []byte) {
	h.sessions.Warn("refused an event stream", "reason", err)
	refusal := h.sessions.Refuse(err)
	if refusal.Temporary() {
		return http.StatusOK, contentType, append([]byte(reconnect), errorEvent(refusal)...)
	}
	return refusal.Status, echo.MIMEApplicationJSON, append(errorJSON(refusal), '\n')
}

// listener is the protocol's side of a join.
type listener struct {
	out      *socket.Outbox
	encoding *bridge.Encoding
	header   http.Header
}

func (l *listener) response(status int, kind string, body []byte) []byte {
	header := l.header
	l.header = nil
	header.Set(echo.HeaderContentType, kind)
	header.Set(echo.HeaderCacheControl, "no-store")
	header.Set(echo.HeaderConnection, "close")
	header.Set("X-Accel-Buffering", "no")
	response := bytes.NewBuffer(fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status)))
	_ = header.Write(response)
	return append(append(response.Bytes(), "\r\n"...), body...)
}

// Accepted sends an id at once, so that a client which then loses the stream can resume.
func (l *listener) Accepted(start hub.Start) {
	name := cursorEvent
	if start.Gap {
		name = "pgcast:gap"
	}
	l.out.SendNow(l.response(http.StatusOK, contentType, append([]byte(reconnect), positionEvent(name, start.Cursor)...)))
}

func (l *listener) Frame(m *bridge.Message) []byte { return m.Encoded(l.encoding) }

func (l *listener) Checkpoint(cursor string) { l.out.Send(positionEvent(cursorEvent, cursor)) }

func (l *listener) Ended(reason *session.Refusal) { l.out.Close(errorEvent(reason)) }

// positionEvent gives the client an id with no message. It must have data: Firefox, Safari and
// the package eventsource ignore the id of an event without any, and would resume from nothing.
func positionEvent(name, cursor string) []byte {
	return fmt.Appendf(nil, "id: %s\nevent: %s\ndata: {}\n\n", cursor, name)
}

func errorJSON(reason *session.Refusal) []byte {
	text, _ := json.Marshal(map[string]string{"code": reason.Code, "error": reason.Text})
	return text
}

func errorEvent(reason *session.Refusal) []byte {
	return fmt.Appendf(nil, "event: pgcast:error\ndata: %s\n\n", errorJSON(reason))
}

func encode(cursors *cursor.Codec, m *bridge.Message, withMeta bool) []byte {
	if m.Presence != nil {
		return nil
	}
	event := make([]byte, 0, len(m.Event)+len(m.Payload)+100)
	if m.Resumable() {
		event = append(append(append(event, "id: "...), cursors.For(m.Topic.Name, m.Topic.Private).Encode(m.Cursor())...), '\n')
	}
	event = append(append(append(event, "event: "...), eventNames.Replace(m.Event)...), "\ndata: "...)
	dataStart := len(event)
	if withMeta {
		event = append(m.AppendJSONPayload(append(event, `{"payload":`...)), `,"meta":`...)
		event = append(append(event, cmp.Or(string(m.Meta().JSON()), "{}")...), '}')
	} else {
		event = m.AppendJSONPayload(event)
	}
	// In JSON a line break can only be white space.
	for _, lineBreak := range [][]byte{{'\n'}, {'\r'}} {
		if data := event[dataStart:]; bytes.Contains(data, lineBreak) {
			copy(data, bytes.ReplaceAll(data, lineBreak, []byte(" ")))
		}
	}
	return append(event, "\n\n"...)
}
