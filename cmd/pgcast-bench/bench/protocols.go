package bench

import (
	"bytes"
	"fmt"
	"net/netip"
)

// phoenixV1 is pgcast as a client of the Phoenix protocol's version 1.0.0 sees it.
type phoenixV1 struct{ *pgcastServer }

func (p phoenixV1) endpoint() (netip.AddrPort, string) {
	return p.addr, "/realtime/v1/websocket?vsn=1.0.0&apikey=" + p.publishableKey
}

func (phoenixV1) joinFrame(m member) []byte {
	return clientFrame(opText, fmt.Appendf(nil, `{"ref":"1","topic":"realtime:%s","event":"phx_join","payload":%s}`, m.topic, joinPayload(m)))
}

// eventStream is pgcast as EventSource sees it. Its join is the HTTP request.
type eventStream struct{ *pgcastServer }

func (e eventStream) joinFrame(m member) []byte {
	return fmt.Appendf(nil, "GET /realtime/v1/sse/%s?apikey=%s HTTP/1.1\r\nHost: %s\r\n\r\n", m.topic, e.publishableKey, e.addr)
}

func (eventStream) interpret(event []byte) (reaction, error) {
	if bytes.Contains(event, []byte("event: ")) && !bytes.Contains(event, []byte("event: pgcast:cursor\n")) {
		return reaction{}, fmt.Errorf("unexpected event %.300q", event)
	}
	return reaction{joined: bytes.HasPrefix(event, []byte("retry: "))}, nil
}

// socketIO is pgcast as a Socket.IO client sees it.
type socketIO struct{ addr netip.AddrPort }

func (s socketIO) endpoint() (netip.AddrPort, string) {
	return s.addr, "/socket.io/?EIO=4&transport=websocket"
}

func (socketIO) joinFrame(m member) []byte {
	return append(
		clientFrame(opText, fmt.Appendf(nil, `40{"token":%q}`, m.token)),
		clientFrame(opText, fmt.Appendf(nil, `421["realtime:subscribe",{"channel":%q}]`, m.topic))...)
}

func (socketIO) packsLines() bool { return false }

func (socketIO) interpret(message []byte) (reaction, error) {
	switch {
	case string(message) == "2":
		return reaction{answer: clientFrame(opText, []byte("3"))}, nil
	case bytes.HasPrefix(message, []byte("0{")), bytes.HasPrefix(message, []byte("40{")):
		return reaction{}, nil
	case bytes.HasPrefix(message, []byte("431[")) && bytes.Contains(message, []byte(`"ok":true`)):
		return reaction{joined: true}, nil
	}
	return reaction{}, fmt.Errorf("unexpected message %.300q", message)
}
