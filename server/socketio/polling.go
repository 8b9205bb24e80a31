package socketio

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/server/session"
	"pgcast/server/socket"
	"pgcast/server/web"
)

const (
	// separator stands between the packets of one request or response. JSON cannot contain it.
	separator   = "\x1e"
	contentType = "text/plain; charset=UTF-8"
	// longestPoll is within the server's time limit for a request, and within a proxy's usual minute.
	longestPoll = 30 * time.Second
	// A client upgrades only between polls, so while it probes a WebSocket its polls are kept short.
	probingPoll = 100 * time.Millisecond
)

var errTooLarge = session.Invalid("A request may have at most %d bytes", socket.MaxMessageBytes)

// polling is a connection that began on Engine.IO's polling transport. The client
// takes packets with GET requests, and sends them with POST, until it upgrades.
type polling struct {
	handler *Handler
	mailbox *socket.Mailbox
	// probing is true while a WebSocket is being tried, or once one has taken over.
	probing atomic.Bool

	// posting is held through a POST, and guards the throttle.
	posting  sync.Mutex
	throttle socket.Throttle

	// mu lets one call at a time into conn. conn is nil once it has been closed.
	mu   sync.Mutex
	conn *connection
}

// openPolling answers a client's first request.
func (h *Handler) openPolling(c echo.Context) error {
	mailbox, err := h.sockets.OpenMailbox(closeFrames)
	if err != nil {
		return h.refuseForNow(c, err)
	}
	// The headers are kept until the client has authenticated.
	for name, values := range c.Request().Header {
		mailbox.Account().Add(len(name) + len(strings.Join(values, "")))
	}
	mailbox.Account().Add(len(c.Request().RequestURI))

	p, id := &polling{handler: h, mailbox: mailbox}, h.newSessionID()
	p.conn = h.open(mailbox, c, id, "websocket")
	h.polls.Store(id, p)
	mailbox.Serve(func(handedOver bool) {
		h.polls.Delete(id)
		if !handedOver {
			p.close()
		}
	})
	return p.get(c)
}

func (p *polling) get(c echo.Context) error {
	wait := longestPoll
	if p.probing.Load() {
		wait = probingPoll
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), wait)
	defer cancel()
	// The response has no length, so the client sees its end, and polls again, only after this has returned.
	err := p.mailbox.Poll(ctx, func(packets [][]byte, closed bool) error {
		if closed {
			packets = append(packets, []byte{engineClose})
		} else if len(packets) == 0 {
			packets = append(packets, []byte{engineNoop})
		}
		return writePackets(c, packets)
	})
	return p.failIf(c, err)
}

func writePackets(c echo.Context, packets [][]byte) error {
	c.Response().Header().Set(echo.HeaderContentType, contentType)
	for _, packet := range packets {
		web.Account(c).Add(len(packet))
	}
	body := bufio.NewWriter(c.Response())
	for i, packet := range packets {
		if i > 0 {
			_, _ = body.WriteString(separator)
		}
		_, _ = body.Write(packet)
	}
	return errors.Join(body.Flush(), c.Request().Context().Err())
}

// post handles a request's packets, as fast as a WebSocket's would be read.
func (p *polling) post(c echo.Context) error {
	if !p.posting.TryLock() {
		return p.failIf(c, socket.ErrOverlap)
	}
	defer p.posting.Unlock()
	body, _, err := web.Account(c).Read(io.LimitReader(c.Request().Body, socket.MaxMessageBytes+1))
	if len(body) > socket.MaxMessageBytes {
		err = errTooLarge
	}
	if err != nil {
		return p.failIf(c, err)
	}
	sockets, account := p.handler.sockets, p.mailbox.Account()
	for packet := range bytes.SplitSeq(body, []byte(separator)) {
		// A client that sends a close packet stops polling, so the mailbox is dropped at once. So it is if
		// the request was cut off, since the client's later packets must not be handled after some were lost.
		if string(packet) == string(engineClose) || !account.IsOpen() || c.Request().Context().Err() != nil {
			p.mailbox.Drop()
			break
		}
		isBinary := bytes.HasPrefix(packet, []byte("b"))
		p.mailbox.Guard(func() { sockets.InTurn(&p.throttle, account, len(packet), func() { p.receive(packet, isBinary) }) })
		sockets.SlowDown(&p.throttle, len(packet))
	}
	return c.Blob(http.StatusOK, contentType, []byte("ok"))
}

// failIf ends the connection after a request that breaks the transport's rules. The client then reconnects.
func (p *polling) failIf(c echo.Context, err error) error {
	if err == nil {
		return nil
	}
	p.mailbox.Drop()
	status, reason := http.StatusBadRequest, "the request's body could not be read"
	if errors.Is(err, errTooLarge) {
		status, reason = http.StatusRequestEntityTooLarge, errTooLarge.Text
	} else if errors.Is(err, socket.ErrOverlap) {
		reason = err.Error()
	}
	return p.handler.refuse(c, status, badRequest, reason)
}

func (p *polling) receive(packet []byte, isBinary bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		p.conn.Receive(packet, isBinary)
	}
}

func (p *polling) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn := p.conn
	p.conn = nil
	conn.Closed()
}
