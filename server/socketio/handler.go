// Package socketio speaks Socket.IO 5 over Engine.IO 4, on WebSockets only, with
// the events of InsForge's realtime SDK. Its channels are private topics.
package socketio

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/server/session"
	"pgcast/server/socket"
	"pgcast/server/web"
)

// This notice is encoded once, at startup, so its meta has no timestamp.
var closeFrames = socket.CloseFramesWithNotice(eventFrame("notification", object{
	"level": "warning", "title": "Server shutdown", "message": socket.ErrStopping.Error(), "meta": object{"senderType": "system"},
}))

// Handler upgrades requests to Socket.IO connections.
type Handler struct {
	sessions     *session.Manager
	sockets      *socket.Group
	pingInterval time.Duration
}

// NewHandler returns a handler that pings its clients at the interval.
func NewHandler(sessions *session.Manager, sockets *socket.Group, pingInterval time.Duration) *Handler {
	return &Handler{sessions, sockets, pingInterval}
}

// Connect serves /socket.io/. The client authenticates afterwards, in its first packet.
func (h *Handler) Connect(c echo.Context) error {
	// Engine.IO's codes for these refusals.
	const unknownTransport, unsupportedVersion = 0, 5
	switch {
	case c.QueryParam("transport") != "websocket":
		const advice = "This server has no polling transport: connect with io(url, { transports: ['websocket'] })"
		h.sessions.Warn("refused a Socket.IO client", "reason", advice)
		_ = h.sessions.Refuse(session.ErrProtocol)
		return c.JSON(http.StatusBadRequest, echo.Map{"code": unknownTransport, "message": advice})
	case c.QueryParam("EIO") != "4":
		_ = h.sessions.Refuse(session.ErrProtocol)
		return c.JSON(http.StatusBadRequest, echo.Map{"code": unsupportedVersion, "message": "EIO must be 4: use socket.io-client 3 or later"})
	}
	if err := h.sockets.Admit(); err != nil {
		refusal := h.sessions.Refuse(err)
		return c.JSON(refusal.Status, echo.Map{"message": refusal.Text})
	}
	// A failed upgrade has been answered.
	if ws, err := h.sockets.UpgradeWith(c.Response().Writer, c.Request(), closeFrames); err == nil {
		ws.Serve(h.open(ws.Outbox, &handshake{c.Request().Header, web.Credentials(c)}))
	}
	return nil
}
