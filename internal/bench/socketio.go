package bench

import (
	"bytes"
	"fmt"
	"net/netip"
)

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
