// Package faultproxy is a TCP proxy on loopback that fails on request, in the
// ways that networks and failovers do.
package faultproxy

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// Nowhere is the target of a proxy that closes new connections at once.
const Nowhere = 0

// Protocol is what a proxy carries.
type Protocol int

const (
	// TCP is any stream of bytes.
	TCP Protocol = iota
	// Postgres is its protocol without TLS, in which notifications can be discarded.
	Postgres
)

// Proxy forwards connections to a port of 127.0.0.1. Its methods are safe for concurrent use.
type Proxy struct {
	listener net.Listener
	protocol Protocol
	running  sync.WaitGroup

	target     atomic.Int64
	discarding atomic.Bool
	discarded  atomic.Int64
	// cuts lets a connection that was still being dialled learn that it was cut.
	cuts atomic.Int64
	// flowing is write-locked during a stall.
	flowing sync.RWMutex

	mu     sync.Mutex
	links  map[*link]struct{}
	closed bool
}

type link struct {
	client, server net.Conn
	swallowed      atomic.Bool
}

func (l *link) cut() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// Start listens on a free port. The caller must Close the proxy.
func Start(protocol Protocol, targetPort int) (*Proxy, error) {
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return nil, fmt.Errorf("start a proxy: %w", err)
	}
	p := &Proxy{listener: listener, protocol: protocol, links: map[*link]struct{}{}}
	p.Switch(targetPort)
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

func loopback(port int64) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// Addr is the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Switch sends new connections to another port. Open ones stay where they are, as after a change in DNS.
func (p *Proxy) Switch(targetPort int) { p.target.Store(int64(targetPort)) }

// Cut closes the open connections.
func (p *Proxy) Cut() {
	p.cuts.Add(1)
	cutAll(p.open())
}

// Stall holds back the data of all connections, new ones too, until resume is called. None is lost.
func (p *Proxy) Stall() (resume func()) {
	p.flowing.Lock()
	return sync.OnceFunc(p.flowing.Unlock)
}

// Swallow drops whatever the open connections carry from now on, their closing
// included, as a firewall does that has forgotten them. New connections work.
func (p *Proxy) Swallow() (cut func()) {
	links := p.open()
	for _, l := range links {
		l.swallowed.Store(true)
	}
	return func() { cutAll(links) }
}

// DiscardNotifications drops what NOTIFY sends through a [Postgres] proxy, or stops doing so.
func (p *Proxy) DiscardNotifications(on bool) { p.discarding.Store(on) }

// Discarded counts the notifications that were dropped.
func (p *Proxy) Discarded() int64 { return p.discarded.Load() }

// Close cuts everything and waits. A stall must have been resumed.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) open() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.links))
}

func cutAll(links []*link) {
	for _, l := range links {
		l.cut()
	}
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	cuts := p.cuts.Load()
	target := p.target.Load()
	if target == Nowhere {
		return
	}
	server, err := net.Dial("tcp", loopback(target))
	if err != nil {
		return
	}
	l := &link{client: client, server: server}
	defer l.cut()
	p.mu.Lock()
	if p.closed || p.cuts.Load() != cuts {
		p.mu.Unlock()
		return
	}
	p.links[l] = struct{}{}
	p.mu.Unlock()

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(l, server, client, TCP) })
	p.forward(l, client, server, p.protocol)
	directions.Wait()
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

func (p *Proxy) forward(l *link, to, from net.Conn, protocol Protocol) {
	out := valve{p, l, to}
	if protocol == Postgres {
		p.copyMessages(out, from)
	} else {
		_, _ = io.Copy(out, from)
	}
	if out.open() {
		l.cut()
	}
}

// copyMessages relies on every message from a Postgres server starting with a type and a length.
func (p *Proxy) copyMessages(to io.Writer, from io.Reader) {
	const notification = 'A'
	out := bufio.NewWriterSize(to, 32<<10)
	in := bufio.NewReaderSize(flushingReader{from, out}, 32<<10)
	for {
		header, err := in.Peek(5)
		if err != nil {
			return
		}
		sink := io.Writer(out)
		if header[0] == notification && p.discarding.Load() {
			sink = io.Discard
			p.discarded.Add(1)
		}
		for left := 1 + int(binary.BigEndian.Uint32(header[1:])); left > 0; {
			chunk, err := in.Peek(min(left, max(in.Buffered(), 1)))
			if err != nil {
				return
			}
			_, _ = sink.Write(chunk) // An error comes back with the next flush.
			n, _ := in.Discard(len(chunk))
			left -= n
		}
	}
}

// flushingReader passes on what has been read before it waits for more.
type flushingReader struct {
	from io.Reader
	out  *bufio.Writer
}

func (r flushingReader) Read(buffer []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.from.Read(buffer)
}

// valve is the writer through which all data passes, so that Stall can block it and Swallow can drop it.
type valve struct {
	proxy *Proxy
	link  *link
	to    net.Conn
}

// open waits out a stall, and reports whether anything may pass.
func (v valve) open() bool {
	v.proxy.flowing.RLock()
	defer v.proxy.flowing.RUnlock()
	return !v.link.swallowed.Load()
}

func (v valve) Write(data []byte) (int, error) {
	if !v.open() {
		return len(data), nil
	}
	return v.to.Write(data)
}
