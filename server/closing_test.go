package server_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// clientFrame is a short WebSocket frame, masked with a key of zero.
func clientFrame(kind byte, payload string) string {
	return string([]byte{0x80 | kind, 0x80 | byte(len(payload)), 0, 0, 0, 0}) + payload
}

// rawSocket sends a WebSocket handshake, with more in the same write, and returns the connection and what follows the response.
func rawSocket(t *testing.T, node *apptest.Node, path, more string) (net.Conn, *bufio.Reader) {
	t.Helper()
	conn, err := net.Dial("tcp", node.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(2*pgtest.Patience)))
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: node\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n%s", path, more)
	require.NoError(t, err)
	return conn, bufio.NewReader(conn)
}

func requireUpgraded(t *testing.T, input *bufio.Reader) {
	t.Helper()
	response, err := http.ReadResponse(input, nil)
	require.NoError(t, err)
	require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
}

func TestAClientCannotKeepAClosedConnectionOpen(t *testing.T) {
	_, node := start(t)
	const socketIO = "/socket.io/?EIO=4&transport=websocket"
	for name, repeated := range map[string]string{
		"the close packet":      clientFrame(websocket.TextMessage, "1"),
		"the DISCONNECT packet": clientFrame(websocket.TextMessage, "41"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conn, input := rawSocket(t, node, socketIO, "")
			requireUpgraded(t, input)
			pgtest.Until(t, "the node has dropped the connection", func() bool {
				_, err := io.WriteString(conn, repeated)
				return err != nil
			})
		})
	}
}

func TestAFrameSentWithTheHandshakeIsAnswered(t *testing.T) {
	_, node := start(t)
	heartbeat := clientFrame(websocket.TextMessage, `[null,"1","phoenix","heartbeat",{}]`)
	_, input := rawSocket(t, node, "/realtime/v1/websocket?vsn=2.0.0&apikey="+apptest.PublishableKey, heartbeat)
	requireUpgraded(t, input)
	reply, err := input.ReadString(']')
	require.NoError(t, err)
	require.Contains(t, reply, `"phx_reply"`)
}
