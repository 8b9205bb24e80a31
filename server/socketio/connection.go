package socketio

import (
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/labstack/echo/v4"

	"pgcast/server/session"
	"pgcast/server/socket"
	"pgcast/server/web"
)

const (
	// connectTimeout is how long a socket may stay without having authenticated.
	connectTimeout = 10 * time.Second
	// pingTimeout is how late a ping may be before the client reconnects.
	pingTimeout = 20 * time.Second
)

var (
	pingFrame = append(socket.NewFrame(1), enginePing).Text()
	doneFrame = socket.CloseFrame(websocket.CloseNormalClosure, "")
	lateFrame = socket.CloseFrame(websocket.ClosePolicyViolation, "no CONNECT packet came")
	// Clients reconnect when the transport closes, but never after a DISCONNECT or CONNECT_ERROR packet.
	reconnectFrame = socket.CloseFrame(websocket.CloseTryAgainLater, "connect again")
)

// outbox is a [socket.Outbox] or a [socket.Mailbox].
type outbox interface {
	session.Outbox
	SendNow(frame []byte)
	Close(last []byte)
}

// handshake is what authentication needs of the first request.
type handshake struct {
	header      http.Header
	credentials []string
}

// connection turns one socket's packets into calls on its session.
type connection struct {
	handler *Handler
	out     outbox
	// id is the Socket.IO id. Unlike the Engine.IO session id it is no secret, and other members may see it.
	id string

	// Until the client has authenticated there is a handshake and a deadline; after that, a session.
	handshake *handshake
	deadline  *time.Timer
	session   *session.Session
	subject   string
	refused   bool

	mu sync.Mutex
	// pings is nil once the socket has closed.
	pings *time.Timer
}

// open sends a client its session id and the transports that it may upgrade to.
func (h *Handler) open(out outbox, request echo.Context, sessionID string, upgrades ...string) *connection {
	c := &connection{handler: h, out: out, id: rand.Text()[:20], handshake: &handshake{request.Request().Header, web.Credentials(request)}}
	out.SendNow(frame("0", object{
		"sid": sessionID, "upgrades": append([]string{}, upgrades...), "maxPayload": socket.MaxMessageBytes,
		"pingInterval": h.pingInterval.Milliseconds(), "pingTimeout": pingTimeout.Milliseconds(),
	}))
	c.deadline = time.AfterFunc(connectTimeout, func() { out.Close(lateFrame) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pings = time.AfterFunc(h.pingInterval, c.ping)
	return c
}

// ping sends an Engine.IO ping, since the client cannot see WebSocket pings. Pongs are ignored: package socket notices a dead peer.
func (c *connection) ping() {
	c.out.Send(pingFrame)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pings != nil {
		c.pings.Reset(c.handler.pingInterval)
	}
}

// Closed ends the session.
func (c *connection) Closed() {
	c.mu.Lock()
	c.pings.Stop()
	c.pings = nil
	c.mu.Unlock()
	if c.session != nil {
		c.session.Close()
	} else {
		c.deadline.Stop()
	}
}

// Receive handles one frame.
func (c *connection) Receive(data []byte, binary bool) {
	switch {
	case binary: // The packet that announced it has been refused.
	case c.refused, len(data) == 0, data[0] == enginePong:
	case data[0] == engineClose:
		c.out.Close(doneFrame)
	case data[0] == engineMessage:
		c.receivePacket(data[1:])
	default:
		c.fail("", "", session.Invalid("An Engine.IO packet must be of type 1, 3 or 4"))
	}
}

func (c *connection) receivePacket(text []byte) {
	p, err := decodePacket(text)
	switch {
	case err != nil && p.kind == packetConnect && c.session == nil:
		c.refuseConnect(err)
	case err != nil:
		c.fail(p.ackID, "", err)
	case p.namespace != "" && p.kind == packetConnect:
		c.out.SendNow(frame("44"+p.namespace+",", object{
			"message": "Invalid namespace: give the server's URL with no path, and a proxy's prefix in the option `path`",
		}))
	case p.namespace != "":
	case p.kind == packetDisconnect:
		c.out.Close(doneFrame)
	case c.session == nil && p.kind == packetConnect:
		c.connect(p)
	case c.session == nil:
		c.refuseConnect(session.Invalid("The first packet must be CONNECT"))
	case p.kind == packetEvent:
		c.receiveEvent(p)
	default:
		c.fail("", "", session.Invalid("After CONNECT, a packet must be an EVENT or DISCONNECT"))
	}
}

func (c *connection) connect(p packet) {
	credentials := append([]string{p.data.Get("apiKey").Str, p.data.Get("token").Str}, c.handshake.credentials...)
	caller, err := c.handler.sessions.Authenticate(&http.Request{Header: c.handshake.header}, credentials...)
	if err != nil {
		c.refuseConnect(err)
		return
	}
	c.deadline.Stop()
	c.session, c.subject = c.handler.sessions.Open(caller, c.out), caller.Subject
	c.handshake, c.deadline = nil, nil
	c.out.SendNow(frame("40", object{"sid": c.id}))
}

func (c *connection) refuseConnect(err error) {
	refusal := c.handler.sessions.Refuse(err)
	c.handler.sessions.Warn("refused a Socket.IO client", "reason", refusal)
	c.refused = true
	if !refusal.Temporary() {
		c.out.Send(frame("44", object{"message": refusal.Text, "data": object{"code": refusal.Code}}))
	}
	c.out.Close(reconnectFrame)
}
