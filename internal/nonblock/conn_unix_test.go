//go:build unix

package nonblock

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func connect(t *testing.T) (near net.Conn, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	near, err = net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err = listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return Wrap(near), far
}

func TestMoreThanTheKernelTakesAtOnceArrivesWhole(t *testing.T) {
	near, far := connect(t)
	sent := bytes.Repeat([]byte("0123456"), 3_000_000)
	var ends errgroup.Group
	ends.Go(func() error {
		_, err := near.Write(sent)
		return err
	})
	ends.Go(func() error {
		defer far.Close()
		_, err := io.CopyN(far, far, int64(len(sent)))
		return err
	})
	echoed, err := io.ReadAll(near)
	require.NoError(t, err)
	require.NoError(t, ends.Wait())
	require.True(t, bytes.Equal(sent, echoed))
}

// pgx cancels a query by setting a deadline, and tells that from a broken connection by the error.
func TestFailuresAreThoseOfAnOrdinaryConnection(t *testing.T) {
	near, far := connect(t)
	buffer := make([]byte, 1)

	require.NoError(t, near.SetDeadline(time.Now()))
	_, err := near.Read(buffer)
	var failure net.Error
	require.ErrorAs(t, err, &failure)
	require.True(t, failure.Timeout())
	_, err = near.Write(buffer)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	require.NoError(t, near.SetDeadline(time.Time{}))
	require.NoError(t, far.SetLinger(0))
	require.NoError(t, far.Close())
	_, err = near.Read(buffer)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	_, err = near.Write(buffer)
	require.ErrorIs(t, err, syscall.EPIPE)

	require.NoError(t, near.Close())
	_, err = near.Read(buffer)
	require.ErrorIs(t, err, net.ErrClosed)
}
