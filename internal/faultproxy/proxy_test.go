package faultproxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/faultproxy"
)

func listen(t *testing.T) (net.Listener, int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).Port
}

func start(t *testing.T, protocol faultproxy.Protocol) (*faultproxy.Proxy, net.Listener) {
	target, port := listen(t)
	proxy, err := faultproxy.Start(protocol, port)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy, target
}

func connect(t *testing.T, proxy *faultproxy.Proxy, target net.Listener) (client, server net.Conn) {
	client, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	server, err = target.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	send(t, client, "hello")
	expect(t, server, "hello")
	return client, server
}

func send(t *testing.T, conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func read(conn net.Conn, size int, timeout time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	got := make([]byte, size)
	_, err := io.ReadFull(conn, got)
	return string(got), err
}

func expect(t *testing.T, conn net.Conn, text string) {
	got, err := read(conn, len(text), 30*time.Second)
	require.NoError(t, err)
	require.Equal(t, text, got)
}

func expectSilence(t *testing.T, conn net.Conn) {
	_, err := read(conn, 1, 100*time.Millisecond)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func expectEnd(t *testing.T, conn net.Conn) {
	_, err := read(conn, 1, 30*time.Second)
	require.ErrorIs(t, err, io.EOF)
}

func TestAStallLosesNothing(t *testing.T) {
	proxy, target := start(t, faultproxy.TCP)
	client, server := connect(t, proxy, target)
	resume := proxy.Stall()
	defer resume()
	send(t, server, "held")
	expectSilence(t, client)
	resume()
	expect(t, client, "held")
}

func TestASwallowedConnectionHidesEvenItsEnd(t *testing.T) {
	proxy, target := start(t, faultproxy.TCP)
	client, server := connect(t, proxy, target)
	cut := proxy.Swallow()
	send(t, server, "lost")
	require.NoError(t, server.Close())
	expectSilence(t, client)
	newClient, newServer := connect(t, proxy, target)
	cut()
	expectEnd(t, client)
	send(t, newServer, "fine")
	expect(t, newClient, "fine")
}

func TestSwitchMovesOnlyNewConnectionsAndCutEndsAll(t *testing.T) {
	proxy, target := start(t, faultproxy.TCP)
	client, server := connect(t, proxy, target)
	other, port := listen(t)
	proxy.Switch(port)
	_, otherServer := connect(t, proxy, other)
	send(t, server, "still here")
	expect(t, client, "still here")
	proxy.Cut()
	expectEnd(t, client)
	expectEnd(t, otherServer)
}

func TestOnlyNotificationsAreDiscarded(t *testing.T) {
	const notification, row = "A\x00\x00\x00\x06ab", "D\x00\x00\x00\x07AAA"
	proxy, target := start(t, faultproxy.Postgres)
	client, server := connect(t, proxy, target)
	send(t, server, notification)
	expect(t, client, notification)
	proxy.DiscardNotifications(true)
	for _, b := range []byte(row + notification + row) {
		send(t, server, string(b))
	}
	expect(t, client, row+row)
	require.EqualValues(t, 1, proxy.Discarded())
}
