package nonblock

import (
	"net"
	"syscall"
)

// Writer writes nothing, since Windows has no write that returns at once.
type Writer struct{}

func (Writer) TryWrite(syscall.RawConn, []byte) int { return 0 }

// Wrap returns conn.
func Wrap(conn net.Conn) net.Conn { return conn }
