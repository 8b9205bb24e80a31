// Package socket is the one writer behind every streaming protocol.
//
// A frame is encoded once and queued, shared, in the [Outbox] of each
// connection. A few workers take the outboxes in turn and write whatever each
// holds in one call that cannot block. So the busier the node, the more every
// write carries, and a peer that stops reading delays nobody.
package socket

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"pgcast/internal/budget"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
)

// An idle connection holds about socketBytes, its goroutine included. TLS adds buffers for a record each way.
const socketBytes, tlsBytes = 8 << 10, 24 << 10

// Config bounds the connections of a node.
type Config struct {
	MaxSockets   int           `default:"100000" help:"Sockets and event streams on this node, at most."`
	PingInterval time.Duration `default:"25s" help:"Time between pings. A WebSocket that is silent through two intervals is closed."`
	StallTimeout time.Duration `default:"15s" help:"Time after which a peer that takes no data is closed."`
	DrainPeriod  time.Duration `default:"5s" help:"Longest time over which a stopping node spreads its disconnects."`
}

var (
	// ErrFull refuses a connection past [Config.MaxSockets].
	ErrFull = errors.New("Too many connected users") //nolint:staticcheck // Supabase's text.
	// ErrStopping refuses a connection to a node that is draining.
	ErrStopping = errors.New("the server is stopping")
)

// Group owns the connections of a node and the workers that write to them.
type Group struct {
	config     Config
	readRate   ReadRate
	memory     *budget.Node
	processors *fair.Slots
	metrics    *metrics.Node
	log        *slog.Logger
	turns      chan *Outbox

	readers, writers sync.WaitGroup

	mu        sync.Mutex
	open      map[*Outbox]struct{}
	mailboxes map[*Mailbox]struct{}
	stopping  bool
}

// NewGroup returns a group that writes while [Group.Run] runs.
func NewGroup(config Config, readRate ReadRate, memory *budget.Node, counts *metrics.Node, log *slog.Logger) (*Group, error) {
	if config.MaxSockets < 1 || config.PingInterval <= 0 || config.StallTimeout <= 0 {
		return nil, errors.New("PGCAST_MAX_SOCKETS, PGCAST_PING_INTERVAL and PGCAST_STALL_TIMEOUT must be above 0")
	}
	return &Group{
		config: config, readRate: readRate, memory: memory, processors: fair.NewProcessorSlots(), metrics: counts, log: log,
		turns: make(chan *Outbox, min(config.MaxSockets, 1<<20)), open: map[*Outbox]struct{}{}, mailboxes: map[*Mailbox]struct{}{},
	}, nil
}

// Run writes until ctx ends, then closes every connection and waits for its reader.
func (g *Group) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	count := runtime.GOMAXPROCS(0)
	for range count {
		workers.Go(func() {
			for outbox := <-g.turns; outbox != nil; outbox = <-g.turns {
				outbox.flush()
			}
		})
	}
	<-ctx.Done()
	g.drain()
	for range count {
		g.turns <- nil
	}
	workers.Wait()
	return nil
}

func (g *Group) schedule(o *Outbox) {
	select {
	case g.turns <- o:
	default:
		o.flush()
	}
}

// drain spreads the disconnects, so that the other nodes are not hit by every client at once.
func (g *Group) drain() {
	g.mu.Lock()
	g.stopping = true
	open, mailboxes := slices.Collect(maps.Keys(g.open)), slices.Collect(maps.Keys(g.mailboxes))
	g.mu.Unlock()

	began := time.Now()
	spacing := min(g.config.DrainPeriod/time.Duration(len(open)+len(mailboxes)+1), 5*time.Millisecond)
	for i, outbox := range open {
		time.Sleep(time.Until(began.Add(time.Duration(i) * spacing)))
		outbox.closeIfDrained(&outbox.drained)
	}
	for i, mailbox := range mailboxes {
		time.Sleep(time.Until(began.Add(time.Duration(len(open)+i) * spacing)))
		mailbox.Close(mailbox.closeFrames.Stopping)
	}
	deadline := time.AfterFunc(lingerTime, func() {
		for _, mailbox := range mailboxes {
			mailbox.Drop()
		}
		for _, outbox := range open {
			outbox.abort()
		}
	})
	g.readers.Wait()
	deadline.Stop()
	g.writers.Wait()
}

// Stopping reports whether the group has begun to drain.
func (g *Group) Stopping() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stopping
}

// Admit says whether there is capacity for another connection.
func (g *Group) Admit() error {
	if err := g.memory.MakeSpace(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.admit()
}

func (g *Group) admit() error {
	switch {
	case g.stopping:
		return ErrStopping
	case len(g.open)+len(g.mailboxes) >= g.config.MaxSockets:
		return ErrFull
	default:
		return nil
	}
}

// takeOver hijacks a request's connection. The caller must make sure that [Outbox.finish] is called.
func (g *Group) takeOver(w http.ResponseWriter, closeFrames *CloseFrames) (*Outbox, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, nil, fmt.Errorf("take over the connection: %w", err)
	}
	o := &Outbox{group: g, conn: conn, socket: tcpConnUnder(conn), closeFrames: closeFrames}
	o.account = g.memory.Open(o)
	o.socket.outbox.Store(o)

	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.admit(); err != nil {
		return nil, nil, errors.Join(err, o.socket.Close())
	}
	o.account.Add(socketBytes)
	if _, secure := conn.(*tls.Conn); secure {
		o.account.Add(tlsBytes)
	}
	g.open[o] = struct{}{}
	g.readers.Add(1)
	g.metrics.Connections.Inc()
	g.metrics.Sockets.Inc()
	return o, buffered, nil
}

func (g *Group) remove(o *Outbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, o)
	g.metrics.Sockets.Dec()
	g.readers.Done()
}

func tcpConnUnder(conn net.Conn) *tcpConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*tcpConn)
}
