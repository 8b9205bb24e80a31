package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// wire is a TCP connection whose writes, once an outbox has taken it over, never
// block. What the kernel will not take is written by a goroutine that lives only
// as long as the congestion. It sits below TLS, so both kinds of socket work alike.
type wire struct {
	net.Conn
	tcp    *net.TCPConn
	raw    syscall.RawConn
	outbox atomic.Pointer[Outbox]

	congested atomic.Bool
	mu        sync.Mutex
	backlog   []byte
	attempt   writeAttempt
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
	return &wire{Conn: tcp, tcp: tcp, raw: raw}, nil
}

// RemoteAddr is the first thing that net/http calls on a connection's goroutine, while there is little to move.
func (w *wire) RemoteAddr() net.Addr {
	growStack(0)
	return w.tcp.RemoteAddr()
}

// CloseWrite lets net/http end a response before it has read the whole request.
func (w *wire) CloseWrite() error { return w.tcp.CloseWrite() }

// SetWriteDeadline is ignored once the outbox decides how long a peer may stall.
func (w *wire) SetWriteDeadline(t time.Time) error {
	if w.outbox.Load() != nil {
		return nil
	}
	return w.tcp.SetWriteDeadline(t)
}

func (w *wire) Write(p []byte) (int, error) {
	outbox := w.outbox.Load()
	if outbox == nil {
		return w.tcp.Write(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	written := 0
	if !w.congested.Load() {
		// If it fails, the goroutine's write finds out why.
		written = w.attempt.write(w.raw, p)
	}
	if written < len(p) {
		w.backlog = append(w.backlog, p[written:]...)
		if !w.congested.Swap(true) {
			outbox.group.writers.Go(func() { w.drain(outbox) })
		}
	}
	return len(p), nil
}

func (w *wire) drain(outbox *Outbox) {
	for {
		w.mu.Lock()
		backlog := w.backlog
		if w.backlog = nil; len(backlog) == 0 {
			_ = w.tcp.SetWriteDeadline(time.Time{})
			w.congested.Store(false)
		}
		w.mu.Unlock()
		if len(backlog) == 0 {
			outbox.flush()
			return
		}
		if !w.writeSlowly(outbox, backlog) {
			outbox.abort()
			return
		}
	}
}

// writeSlowly gives a peer that takes nothing one stall timeout to go on, and
// one more to take the rest of this write and the reason for its dismissal.
func (w *wire) writeSlowly(outbox *Outbox, p []byte) bool {
	const checks = 4
	for stalled := 0; stalled < 2*checks; {
		_ = w.tcp.SetWriteDeadline(time.Now().Add(outbox.group.config.StallTimeout / checks))
		n, err := w.tcp.Write(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil
		}
		if p = p[n:]; n > 0 {
			stalled = 0
		} else if stalled++; stalled == checks {
			outbox.dismiss(outbox.group.metrics.Stalled)
		}
	}
	return false
}
