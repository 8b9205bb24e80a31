// Package phoenix speaks Supabase Realtime's WebSocket protocol, in versions 1.0.0 and 2.0.0.
package phoenix

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/server/session"
	"pgcast/server/socket"
)

// Handler upgrades requests to Phoenix sockets.
type Handler struct {
	sessions *session.Manager
	sockets  *socket.Group
	// rejoinTimeout is how long a client has to join again after a temporary failure.
	rejoinTimeout time.Duration
	// The encodings of each version, for stock clients and for those that resume.
	plain, resuming [2]encoding
	// slotted has those of the further slots, which are for clients of version 2.0.0 that resume.
	slotted [slots]encoding
}

type encoding struct {
	format
	shared *bridge.Encoding
}

// NewHandler returns a handler whose resuming clients get cursors from the codec.
func NewHandler(sessions *session.Manager, sockets *socket.Group, cursors *cursor.Codec, rejoinTimeout time.Duration) *Handler {
	h := &Handler{sessions: sessions, sockets: sockets, rejoinTimeout: rejoinTimeout}
	newEncoding := func(f format) encoding { return encoding{f, &bridge.Encoding{Encode: f.encode}} }
	for _, v := range []version{v1, v2} {
		h.plain[v], h.resuming[v] = newEncoding(format{v, topicPrefix, nil}), newEncoding(format{v, topicPrefix, cursors})
	}
	for slot := range h.slotted {
		h.slotted[slot] = newEncoding(format{v2, prefixOf(slot), cursors})
	}
	return h
}

// Connect serves GET /websocket.
func (h *Handler) Connect(c echo.Context) error {
	v, known := map[string]version{"": v1, "1.0.0": v1, "2.0.0": v2}[c.QueryParam("vsn")]
	if !known {
		_ = h.sessions.Refuse(session.ErrProtocol)
		return c.JSON(http.StatusForbidden, echo.Map{"error": "vsn must be 1.0.0 or 2.0.0"})
	}
	r := c.Request()
	caller, err := h.sessions.Authenticate(r, r.Header.Get("X-Api-Key"), c.QueryParam("apikey"), r.Header.Get("Apikey"))
	if err == nil {
		err = h.sockets.Admit()
	}
	if err != nil {
		refusal := h.sessions.Refuse(err)
		h.sessions.Warn("refused a socket", "reason", refusal)
		return c.JSON(refusal.Status, echo.Map{"error": refusal.Text})
	}
	// A failed upgrade has been answered.
	if ws, err := h.sockets.Upgrade(c.Response().Writer, r); err == nil {
		ws.Serve(&connection{handler: h, version: v, out: ws.Outbox, session: h.sessions.Open(caller, ws.Outbox)})
	}
	return nil
}
