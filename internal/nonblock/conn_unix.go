//go:build unix

package nonblock

import (
	"io"
	"net"
	"os"
	"syscall"
)

// Writer makes writes that do not wait. It keeps its callback, so that a write allocates nothing.
type Writer struct {
	data     []byte
	written  int
	callback func(fd uintptr) bool
}

// TryWrite returns how much of p the kernel took at once. After a failure that is nothing, and an ordinary write will say why.
func (w *Writer) TryWrite(socket syscall.RawConn, p []byte) int {
	if w.callback == nil {
		w.callback = func(fd uintptr) bool {
			w.written, _ = send(fd, w.data)
			return true
		}
	}
	w.data, w.written = p, 0
	_ = socket.Write(w.callback)
	w.data = nil
	return max(w.written, 0)
}

// Wrap returns a connection that behaves like conn, except that two writes at once may be interleaved.
func Wrap(conn net.Conn) net.Conn {
	if plain, ok := conn.(syscall.Conn); ok {
		if socket, err := plain.SyscallConn(); err == nil {
			return &wrapped{Conn: conn, socket: socket}
		}
	}
	return conn
}

type wrapped struct {
	net.Conn
	socket syscall.RawConn
}

func (c *wrapped) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	waitErr := c.socket.Read(func(fd uintptr) (done bool) {
		n, err = receive(fd, p)
		return err != syscall.EAGAIN //nolint:errorlint // It is a bare Errno.
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil:
		return 0, &net.OpError{Op: "read", Net: c.LocalAddr().Network(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("read", err)}
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (c *wrapped) Write(p []byte) (int, error) {
	written := new(Writer).TryWrite(c.socket, p)
	if written == len(p) {
		return written, nil
	}
	rest, err := c.Conn.Write(p[written:])
	return written + rest, err
}
