package socketio

import (
	"net/http"
	"time"

	"github.com/gorilla/websocket"
	"github.com/labstack/echo/v4"

	"pgcast/server/socket"
)

// upgradeTimeout is how long a WebSocket may be probed before it takes over.
const upgradeTimeout = 10 * time.Second

var (
	probeFrame     = append(socket.NewFrame(6), "3probe"...).Text()
	noopFrame      = append(socket.NewFrame(1), engineNoop).Text()
	noUpgradeFrame = socket.CloseFrame(websocket.ClosePolicyViolation, "the upgrade was not completed")
)

// upgrade is a WebSocket that a polling client has opened. The client probes it, finishes its requests,
// and then says that it takes over. If it closes before that, the client goes on polling.
type upgrade struct {
	from     *polling
	ws       *socket.WebSocket
	deadline *time.Timer
	tookOver bool
}

func (p *polling) upgrade(c echo.Context) error {
	if err := p.handler.sockets.Admit(); err != nil {
		return p.handler.refuseForNow(c, err)
	}
	if p.probing.Swap(true) {
		return p.handler.refuse(c, http.StatusBadRequest, badRequest, "the session has a WebSocket already")
	}
	// A failed handshake has been answered.
	if ws, err := p.handler.sockets.UpgradeWith(c.Response().Writer, c.Request(), closeFrames); err == nil {
		ws.Serve(&upgrade{from: p, ws: ws, deadline: time.AfterFunc(upgradeTimeout, func() { ws.Close(noUpgradeFrame) })})
	} else {
		p.probing.Store(false)
	}
	return nil
}

// Receive handles one frame.
func (u *upgrade) Receive(data []byte, binary bool) {
	switch {
	case u.tookOver:
		u.from.receive(data, binary)
	case string(data) == "2probe":
		u.ws.SendNow(probeFrame)
		u.from.mailbox.Send(noopFrame) // This ends the poll that is waiting.
		return
	case len(data) == 1 && data[0] == engineUpgrade && u.deadline.Stop() && u.from.mailbox.HandOver(u.ws):
		u.tookOver = true
	default:
		u.ws.Close(noUpgradeFrame)
		return
	}
	// Large messages on the WebSocket count against the quota of the user who authenticated by polling.
	subject := u.from.mailbox.Account().Sender().Subject
	u.ws.Account().SetSubject(&subject)
}

// Closed ends the connection if the WebSocket had taken over.
func (u *upgrade) Closed() {
	if !u.tookOver {
		u.deadline.Stop()
		u.from.probing.Store(false)
		return
	}
	defer u.from.mailbox.Account().Close()
	u.from.close()
}
