package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"pgcast/internal/nonblock"
)

// tcpConn is a TCP connection whose writes, once an outbox has taken it over, never
// block. What the kernel will not take is written by a goroutine that lives only
// as long as the congestion. It sits below TLS, so sockets with and without TLS work alike.
type tcpConn struct {
	net.Conn
	tcp    *net.TCPConn
	raw    syscall.RawConn
	outbox atomic.Pointer[Outbox]

	congested atomic.Bool
	mu        sync.Mutex
	backlog   []byte
	writer    nonblock.Writer
}

type listener struct{ *net.TCPListener }

// Listen prepares a listener's connections for [Group.Upgrade] and [Group.Stream].
func Listen(tcp *net.TCPListener) net.Listener { return listener{tcp} }

func (l listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	return &tcpConn{Conn: tcp, tcp: tcp, raw: raw}, nil
}

// CloseWrite lets net/http end a response before it has read the whole request.
func (c *tcpConn) CloseWrite() error { return c.tcp.CloseWrite() }

// SetWriteDeadline is ignored once the outbox decides how long a peer may stall.
func (c *tcpConn) SetWriteDeadline(t time.Time) error {
	if c.outbox.Load() != nil {
		return nil
	}
	return c.tcp.SetWriteDeadline(t)
}

func (c *tcpConn) Write(p []byte) (int, error) {
	outbox := c.outbox.Load()
	if outbox == nil {
		return c.tcp.Write(p)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	written := 0
	if !c.congested.Load() {
		// If it fails, the goroutine's write finds out why.
		written = c.writer.TryWrite(c.raw, p)
	}
	if written < len(p) {
		c.backlog = append(c.backlog, p[written:]...)
		outbox.account.Add(len(p) - written)
		if !c.congested.Swap(true) {
			outbox.group.writers.Go(func() { outbox.Guard(func() { c.drain(outbox) }) })
		}
	}
	return len(p), nil
}

func (c *tcpConn) drain(outbox *Outbox) {
	for {
		c.mu.Lock()
		backlog := c.backlog
		if c.backlog = nil; len(backlog) == 0 {
			_ = c.tcp.SetWriteDeadline(time.Time{})
			c.congested.Store(false)
		}
		c.mu.Unlock()
		if len(backlog) == 0 {
			outbox.flush()
			return
		}
		if !c.writeSlowly(outbox, backlog) {
			outbox.abort()
			return
		}
		outbox.account.Add(-len(backlog))
	}
}

// writeSlowly gives a peer that takes nothing one stall timeout to go on, and
// one more to take the rest of this write and the close frame that says why it is evicted.
func (c *tcpConn) writeSlowly(outbox *Outbox, p []byte) bool {
	const checks = 4
	for stalled := 0; stalled < 2*checks; {
		_ = c.tcp.SetWriteDeadline(time.Now().Add(outbox.group.config.StallTimeout / checks))
		n, err := c.tcp.Write(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil
		}
		if p = p[n:]; n > 0 {
			stalled = 0
		} else if stalled++; stalled == checks {
			outbox.closeSlow(outbox.group.metrics.Stalled)
		}
	}
	return false
}
