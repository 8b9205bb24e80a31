package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	subjectPrefix  = "pgcast."
	natsTimeout    = 2 * time.Second
	reconnectPause = 200 * time.Millisecond
	// What has been received but not yet handled is bounded in packets and in bytes.
	maxInboxPackets = 1 << 16
	maxInboxBytes   = 64 << 20
	// Packets over the server's max_payload travel in parts. This many senders may each have a packet unfinished.
	maxUnfinished  = 256
	maxPacketBytes = 16 << 20
	partOverhead   = 32
)

// natsTransport has a subject for each topic, so that a node gets only those that it listens to.
type natsTransport struct {
	conn *nats.Conn
	node uuid.UUID
	log  *slog.Logger
	// arrivals is shared by all subscriptions, which keeps a sender's order across topics.
	arrivals chan *nats.Msg
	lost     wait.Wakeup
}

// dialNATS connects to one of a list of servers, and reconnects for ever. The caller must close its conn.
func dialNATS(urls string, node uuid.UUID, log *slog.Logger) (*natsTransport, error) {
	n := &natsTransport{node: node, log: log, arrivals: make(chan *nats.Msg, maxInboxPackets), lost: wait.NewWakeup()}
	// A missing permission is reported for every packet.
	reports := rate.Sometimes{First: 10, Interval: silentAfter}
	var err error
	n.conn, err = nats.Connect(strings.TrimSpace(urls),
		nats.Name("pgcast"), nats.NoEcho(), nats.NoCallbacksAfterClientClose(), nats.IgnoreAuthErrorAbort(),
		nats.MaxReconnects(-1), nats.ReconnectWait(reconnectPause),
		nats.ReconnectBufSize(-1), // The outbox buffers instead, because it knows what it drops.
		nats.PingInterval(natsTimeout), nats.FlusherTimeout(natsTimeout),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			log.Error("lost the connection to NATS; retrying", "error", err)
			n.lost.Notify()
		}),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info("connected to NATS again") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			reports.Do(func() { log.Error("NATS reported an error", "error", err) })
		}))
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		// That error quotes the password.
		return nil, errors.New("PGCAST_NATS_URL is not valid: give a URL like nats://user:password@host:4222, with special characters percent-encoded")
	} else if err != nil {
		return nil, fmt.Errorf("connect to PGCAST_NATS_URL: %w", err)
	}
	return n, nil
}

func (*natsTransport) name() string              { return "nats" }
func (*natsTransport) routed() bool              { return true }
func (*natsTransport) batchPause() time.Duration { return 0 }

func (n *natsTransport) listen(route string) (stop func()) {
	subscription, err := n.conn.ChanSubscribe(subjectPrefix+route, n.arrivals)
	if err != nil {
		n.log.Error("cannot subscribe on NATS", "error", err)
		return func() {}
	}
	// If this fails, the subscription is made on reconnecting, and a repair follows.
	if n.conn.IsConnected() {
		_ = n.conn.FlushTimeout(natsTimeout)
	}
	return func() { _ = subscription.Unsubscribe() }
}

func (n *natsTransport) send(ctx context.Context, packets []packet) error {
	if !n.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	reconnects := n.conn.Stats().Reconnects
	err := n.publish(packets)
	if n.conn.Stats().Reconnects != reconnects {
		return errOvertaken
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, natsTimeout)
	defer cancel()
	if err := n.conn.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("wait for NATS: %w", err)
	}
	if n.conn.Stats().Reconnects != reconnects {
		return nats.ErrDisconnected // The new connection answered, and the packets were on the old.
	}
	return nil
}

func (n *natsTransport) publish(packets []packet) error {
	size := max(int(n.conn.MaxPayload())-partOverhead, 1)
	var part Fields
	for _, p := range packets {
		for offset := 0; offset < len(p.sealed); offset += size {
			end := min(offset+size, len(p.sealed))
			part = append(part[:0].Bytes(n.node[:]).Number(uint64(offset)).Flag(end == len(p.sealed)), p.sealed[offset:end]...)
			if err := n.conn.Publish(subjectPrefix+p.route, part); errors.Is(err, nats.ErrReconnectBufExceeded) {
				return nats.ErrDisconnected
			} else if err != nil {
				return fmt.Errorf("publish on NATS: %w", err)
			}
		}
	}
	return nil
}

type arrival struct {
	sealed    []byte
	afterLoss bool
}

// receive keeps arrivals empty, since the client library would drop what does not fit and say so only later.
func (n *natsTransport) receive(ctx context.Context, l *link) {
	inbox := make(chan arrival, maxInboxPackets)
	var inboxBytes atomic.Int64
	var handling sync.WaitGroup
	defer handling.Wait()
	defer close(inbox)
	handling.Go(func() {
		for a := range inbox {
			if a.afterLoss {
				_ = panics.Catch("bus", l.interrupted)
			}
			l.accept(a.sealed)
			inboxBytes.Add(-int64(len(a.sealed)))
		}
	})

	var reconnects uint64
	var loss bool
	unfinished := assembler{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.lost:
			l.receiveFailed()
		case m := <-n.arrivals:
			before := reconnects
			reconnects = n.conn.Stats().Reconnects
			loss = loss || reconnects != before || len(n.arrivals) > maxInboxPackets/2
			switch sealed := unfinished.add(m.Data); {
			case sealed == nil:
			case len(inbox) == cap(inbox) || inboxBytes.Load() > maxInboxBytes:
				loss = true
				l.metrics.BusInboxFull.Inc()
			default:
				inboxBytes.Add(int64(len(sealed)))
				inbox <- arrival{sealed, loss}
				loss = false
			}
		}
	}
}

// assembler has the parts so far of each sender's packet.
type assembler map[uuid.UUID][]byte

// add returns the packet that a part completes. One whose start came before the subscription is left out.
func (a assembler) add(part []byte) []byte {
	s := Scanner{Rest: part}
	sender, offset, last := s.node(), s.Number(), s.Flag()
	sealed := a[sender]
	if 0 < offset && offset < uint64(len(sealed)) {
		return nil // A repeat: a topic has two subscriptions while its last subscriber leaves and the next joins.
	}
	delete(a, sender)
	switch {
	case s.broken || offset > maxPacketBytes:
		return nil
	case offset == 0:
		sealed = s.Rest
	case offset == uint64(len(sealed)):
		sealed = append(sealed, s.Rest...)
	default:
		return nil
	}
	if last {
		return sealed
	}
	if len(a) == maxUnfinished {
		clear(a)
	}
	a[sender] = sealed
	return nil
}
