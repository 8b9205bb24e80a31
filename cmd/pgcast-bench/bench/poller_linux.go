package bench

import (
	"errors"
	"io"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A poller watches sockets with one epoll instance. They stay outside Go's
// own poller, which would wake a thread for every arrival.
type poller struct {
	epoll  int
	events [maxReady]unix.EpollEvent
}

// A rawConn blocks, so it is read only when the poller reports it ready.
type rawConn int

func newPoller() (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &poller{epoll: epoll}, err
}

// dial connects to an IPv4 address; wait reports the connection as id.
func (p *poller) dial(addr netip.AddrPort, id int) (rawConn, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}),
		unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(id)}),
	)
	if err != nil {
		rawConn(fd).close()
	}
	return rawConn(fd), err
}

// wait appends the ids of readable connections to ready. It gives up after 20 ms.
func (p *poller) wait(ready []int) ([]int, error) {
	n, err := unix.EpollWait(p.epoll, p.events[:], 20)
	if errors.Is(err, unix.EINTR) {
		return ready, nil
	}
	for i := range n {
		ready = append(ready, int(p.events[i].Fd))
	}
	return ready, err
}

func (p *poller) close() { _ = unix.Close(p.epoll) }

func (c rawConn) read(buffer []byte) (int, error) {
	n, err := unix.Read(int(c), buffer)
	if n == 0 {
		return 0, io.EOF
	}
	return n, err
}

func (c rawConn) write(data []byte) error {
	n, err := unix.Write(int(c), data)
	if err == nil && n < len(data) {
		return io.ErrShortWrite
	}
	return err
}

// close resets the connection: ports in TIME_WAIT would slow the next run's joins.
func (c rawConn) close() {
	_ = unix.SetsockoptLinger(int(c), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	_ = unix.Close(int(c))
}
