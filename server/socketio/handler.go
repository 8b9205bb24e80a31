// Package socketio speaks Socket.IO 5 over Engine.IO 4, by polling or on a WebSocket,
// with the events of InsForge's realtime SDK. Its channels are private topics.
package socketio

import (
	"crypto/rand"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/server/session"
	"pgcast/server/socket"
)

// Engine.IO's codes for a request that it refuses.
const (
	unknownTransport   = 0
	unknownSession     = 1
	badHandshakeMethod = 2
	badRequest         = 3
	unsupportedVersion = 5
)

const noSession = "the session has ended, or is on another node: " +
	"a load balancer must keep a polling client on one node, or else use io(url, { transports: ['websocket'] })"

// This notice is encoded once, at startup, so its meta has no timestamp.
var closeFrames = socket.CloseFramesWithNotice(eventFrame("notification", object{
	"level": "warning", "title": "Server shutdown", "message": socket.ErrStopping.Error(), "meta": object{"senderType": "system"},
}))

// Handler serves Socket.IO connections.
type Handler struct {
	sessions     *session.Manager
	sockets      *socket.Group
	pingInterval time.Duration
	// polls has each *polling that has not upgraded, by its session id.
	polls sync.Map
	// idPrefix starts every session id of this node, which tells a session that has ended from another node's.
	idPrefix string
}

// NewHandler returns a handler that pings its clients at the interval.
func NewHandler(sessions *session.Manager, sockets *socket.Group, pingInterval time.Duration) *Handler {
	return &Handler{sessions: sessions, sockets: sockets, pingInterval: pingInterval, idPrefix: rand.Text()[:8]}
}

// newSessionID returns an Engine.IO session id. Whoever has it can act as the client, so it is shown to nobody else.
func (h *Handler) newSessionID() string { return h.idPrefix + rand.Text() }

// Connect serves GET and POST /socket.io/. A client authenticates afterwards, in its first packet.
func (h *Handler) Connect(c echo.Context) error {
	c.Response().Header().Set(echo.HeaderCacheControl, "no-store")
	transport, id, isPost := c.QueryParam("transport"), c.QueryParam("sid"), c.Request().Method == http.MethodPost
	switch {
	case transport != "websocket" && transport != "polling":
		return h.refuse(c, http.StatusBadRequest, unknownTransport, "transport must be polling or websocket")
	case c.QueryParam("EIO") != "4":
		return h.refuse(c, http.StatusBadRequest, unsupportedVersion, "EIO must be 4: use socket.io-client 3 or later")
	case id == "" && isPost:
		return h.refuse(c, http.StatusBadRequest, badHandshakeMethod, "the first request must be a GET")
	case id == "":
		return h.handshake(c, transport)
	}
	found, _ := h.polls.Load(id)
	switch p, known := found.(*polling); {
	case !known && strings.HasPrefix(id, h.idPrefix):
		// This is routine, and so is not logged: a client's last requests cross the end of its session.
		return c.JSON(http.StatusBadRequest, echo.Map{"code": unknownSession, "message": noSession})
	case !known:
		return h.refuse(c, http.StatusBadRequest, unknownSession, noSession)
	case transport == "websocket":
		return p.upgrade(c)
	case isPost:
		return p.post(c)
	default:
		return p.get(c)
	}
}

func (h *Handler) handshake(c echo.Context, transport string) error {
	if err := h.sockets.Admit(); err != nil {
		return h.refuseForNow(c, err)
	}
	if transport == "polling" {
		return h.openPolling(c)
	}
	// A failed upgrade has been answered.
	if ws, err := h.sockets.UpgradeWith(c.Response().Writer, c.Request(), closeFrames); err == nil {
		ws.Serve(h.open(ws.Outbox, c, h.newSessionID()))
	}
	return nil
}

func (h *Handler) refuse(c echo.Context, status, code int, reason string) error {
	h.sessions.Warn("refused a Socket.IO request", "reason", reason)
	_ = h.sessions.Refuse(session.ErrProtocol)
	return c.JSON(status, echo.Map{"code": code, "message": reason})
}

func (h *Handler) refuseForNow(c echo.Context, err error) error {
	refusal := h.sessions.Refuse(err)
	return c.JSON(refusal.Status, echo.Map{"message": refusal.Text})
}
