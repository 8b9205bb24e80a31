package socket

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/gorilla/websocket"

	"pgcast/internal/budget"
)

// MaxMessageBytes is the largest WebSocket message that a client may send.
const MaxMessageBytes = 5_000_000

// readBufferBytes must be over 256, or gorilla makes a buffer of its own.
const readBufferBytes = 320

var (
	upgrader = websocket.Upgrader{
		WriteBufferPool: new(sync.Pool),                           // It is never used, but with it gorilla allocates no write buffer.
		CheckOrigin:     func(*http.Request) bool { return true }, // The server has checked it.
		Error: func(w http.ResponseWriter, _ *http.Request, status int, reason error) {
			http.Error(w, reason.Error(), status)
		},
	}

	// Clients reconnect after each of these codes. Python's does not after 1000 or 1001.
	webSocketCloseFrames = CloseFrames{
		TooSlow:  CloseFrame(websocket.CloseTryAgainLater, "the client does not keep up with its messages"),
		NoMemory: CloseFrame(websocket.CloseTryAgainLater, budget.ErrNodeFull.Error()+", and this connection held much of it"),
		Stopping: CloseFrame(websocket.CloseServiceRestart, ErrStopping.Error()),
	}
	pingFrame   = NewFrame(0).seal(websocket.PingMessage)
	silentFrame = CloseFrame(websocket.CloseTryAgainLater, "no heartbeat and no answer to pings")
	tooBigFrame = CloseFrame(websocket.CloseMessageTooBig, fmt.Sprintf("a message may have at most %d bytes", MaxMessageBytes))
)

// Receiver is the protocol spoken on a WebSocket. Its methods are called one at a time.
type Receiver interface {
	// Receive may keep data.
	Receive(data []byte, binary bool)
	Closed()
}

// WebSocket reads with gorilla and writes through its outbox.
type WebSocket struct {
	*Outbox
	input     *bufio.Reader
	reader    *websocket.Conn
	receiver  Receiver
	stopPings func() bool
	throttle  Throttle
	// silence counts the pings since the peer was last heard.
	silence atomic.Int32
	// midMessage is true while a message is being read. Pongs do not reset silence then, or a client
	// could keep a half-sent message in memory for ever.
	midMessage bool
}

// Upgrade answers a WebSocket handshake, or its failure. The caller must call [WebSocket.Serve].
func (g *Group) Upgrade(w http.ResponseWriter, r *http.Request) (*WebSocket, error) {
	return g.UpgradeWith(w, r, &webSocketCloseFrames)
}

// CloseFramesWithNotice returns a WebSocket's close frames, with a frame that comes first when the node stops.
func CloseFramesWithNotice(stopping []byte) *CloseFrames {
	frames := webSocketCloseFrames
	frames.Stopping = append(bytes.Clone(stopping), frames.Stopping...)
	return &frames
}

// UpgradeWith is Upgrade for a protocol that has close frames of its own.
func (g *Group) UpgradeWith(w http.ResponseWriter, r *http.Request, closeFrames *CloseFrames) (*WebSocket, error) {
	handshake := &handshakeWriter{ResponseWriter: w, group: g, closeFrames: closeFrames}
	reader, err := upgrader.Upgrade(handshake, r, nil)
	if err != nil {
		if handshake.outbox != nil {
			handshake.outbox.abort()
			handshake.outbox.finish()
		}
		return nil, err
	}
	return &WebSocket{Outbox: handshake.outbox, input: handshake.input, reader: reader}, nil
}

// Serve reads in the background, so that the HTTP request and the large stack of its goroutine are freed.
func (ws *WebSocket) Serve(receiver Receiver) {
	ws.receiver = receiver
	ws.closeIfDrained(&ws.answered)
	ws.reader.SetPongHandler(func(string) error {
		if !ws.midMessage {
			ws.silence.Store(0)
		}
		return nil
	})
	ws.reader.SetCloseHandler(func(code int, _ string) error {
		ws.Close(CloseFrame(code, ""))
		return nil
	})
	ws.stopPings = ws.everyPingInterval(ws.ping)
	go ws.readOne()
}

// readOne handles one message, and starts a new goroutine for the next. So an idle
// socket waits on a small stack, however much its last message needed.
func (ws *WebSocket) readOne() {
	open := false
	if ws.awaitMessage() {
		ws.Guard(func() { open = ws.receive() })
	}
	if open {
		go ws.readOne()
		return
	}
	ws.Guard(func() { ws.Close(nil) })
	ws.stopPings()
	ws.Guard(ws.receiver.Closed)
	ws.finish()
}

// awaitMessage waits outside gorilla, whose calls would double the stack of every
// idle socket. For the same reason it reads the pongs itself.
func (ws *WebSocket) awaitMessage() bool {
	// A final pong with an empty, masked body: these two bytes, and four of the mask.
	const emptyPong, pongSize = "\x8a\x80", 6
	for {
		header, err := ws.input.Peek(len(emptyPong))
		if err != nil || string(header) != emptyPong {
			return err == nil
		}
		if _, err := ws.input.Discard(pongSize); err != nil {
			return false
		}
		ws.silence.Store(0)
	}
}

// growStack takes a new goroutine's stack to the size that a message needs, in one step. Otherwise it would
// double several times, and move every frame each time, which is a tenth of the cost of a presence update.
//
//go:noinline
func growStack(at int) byte {
	var frame [10 << 10]byte
	return frame[at]
}

func (ws *WebSocket) receive() bool {
	growStack(0)
	size, ok := ws.handleMessage()
	if ok {
		ws.group.SlowDown(&ws.throttle, size)
	}
	return ok
}

func (ws *WebSocket) handleMessage() (size int, ok bool) {
	kind, message, err := ws.reader.NextReader()
	if err != nil {
		return 0, false
	}
	ws.midMessage = true
	data, counted, err := ws.account.Read(io.LimitReader(message, MaxMessageBytes+1))
	defer ws.account.Add(-counted)
	ws.midMessage = false
	switch size = len(data); {
	case errors.Is(err, budget.ErrNodeFull):
		ws.closeNext(ws.closeFrames.NoMemory) // The eviction may not have got this far yet.
		return 0, false
	case size > MaxMessageBytes:
		ws.group.metrics.Refused("MessageTooBig")
		ws.Close(tooBigFrame)
		return 0, false
	case err != nil:
		return 0, false
	}
	ws.silence.Store(0)
	ws.group.InTurn(&ws.throttle, ws.account, size, func() { ws.receiver.Receive(data, kind == websocket.BinaryMessage) })
	return size, true
}

// ping keeps a background tab connected: its timers are throttled, but its browser answers pings.
func (ws *WebSocket) ping() {
	if ws.silence.Add(1) > 2 {
		ws.group.metrics.Silent.Inc()
		ws.Close(silentFrame)
	} else {
		ws.Send(pingFrame)
	}
}

// handshakeWriter gives gorilla a connection that writes to the outbox, so that
// its pongs and close frames cannot land in the middle of another frame.
type handshakeWriter struct {
	http.ResponseWriter
	group       *Group
	closeFrames *CloseFrames
	outbox      *Outbox
	input       *bufio.Reader
}

func (h *handshakeWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	outbox, buffered, err := h.group.takeOver(h.ResponseWriter, h.closeFrames)
	if err != nil {
		return nil, nil, err
	}
	h.outbox = outbox
	conn := queuedConn{outbox.conn, outbox}
	// A client may send its first frames together with the handshake, in which case net/http has read them.
	if early, _ := buffered.Peek(buffered.Reader.Buffered()); len(early) > 0 {
		conn.Conn = prefixedConn{outbox.conn, io.MultiReader(bytes.NewReader(bytes.Clone(early)), outbox.conn)}
	}
	h.input = bufio.NewReaderSize(conn, readBufferBytes)
	buffered.Reader = h.input
	return conn, buffered, nil
}

// prefixedConn is a connection whose first bytes have been read already, and are given again.
type prefixedConn struct {
	net.Conn
	input io.Reader
}

func (c prefixedConn) Read(p []byte) (int, error) { return c.input.Read(p) }

type queuedConn struct {
	net.Conn
	outbox *Outbox
}

func (c queuedConn) Write(p []byte) (int, error) {
	c.outbox.SendNow(bytes.Clone(p))
	return len(p), nil
}
