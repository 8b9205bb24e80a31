package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	// sendTimeout is how long a batch is tried. Then it is dropped, with all that waits behind it.
	sendTimeout  = 5 * time.Second
	leaveTimeout = 2 * time.Second
)

// errOvertaken means that later packets may have arrived without earlier ones. Sending again
// would not help, since a receiver ignores packets from before the last that it got.
var errOvertaken = errors.New("the connection was replaced in the middle of a batch")

func isRequest(r record) bool { return r.kind == kindSync || r.kind == kindRepair }

func (l *link) seal(batch []draft) []packet {
	packets := make([]packet, len(batch))
	var plain Fields
	for i, d := range batch {
		d.header.sender = l.id
		plain = d.header.appendTo(plain[:0])
		for _, r := range d.records {
			plain = r.appendTo(plain)
		}
		packets[i] = packet{serial: d.header.serial, sealed: l.keys.seal(plain), asks: slices.ContainsFunc(d.records, isRequest)}
		if l.transport.routed() {
			packets[i].route = l.keys.route(d.to)
		}
	}
	return packets
}

// sendQueued outlasts ctx by up to leaveTimeout.
func (l *link) sendQueued(ctx context.Context) {
	sending, stop := wait.Outlast(ctx, leaveTimeout)
	defer stop()

	var failing bool
	var reportedAt time.Time
	for leaving := false; !leaving; {
		select {
		case <-l.out.filled:
		case <-ctx.Done():
			if leaving = true; l.shared() {
				l.out.add(control(kindGoodbye, uuid.Nil))
			}
		}
		for batch := l.out.take(l.transport.routed()); batch != nil; batch = l.out.take(l.transport.routed()) {
			err := panics.Try("bus", func() error { return l.send(sending, l.seal(batch)) })
			if err != nil {
				l.out.giveUp(batch)
			}
			if err != nil && !failing {
				l.log.Error("cannot send to the other nodes; broadcasts reach only this one", "error", err)
			} else if err == nil && failing {
				l.log.Info("sending to the other nodes again")
			}
			failing = err != nil
			if l.out.dropped.Load() > 0 && (leaving || time.Since(reportedAt) > silentAfter) {
				reportedAt = time.Now()
				l.log.Warn("the bus was away or too slow; the other nodes will tell the subscribers who missed something",
					"dropped", l.out.dropped.Swap(0))
			}
			time.Sleep(l.transport.batchPause())
		}
	}
}

func (l *link) send(ctx context.Context, packets []packet) error {
	var retry wait.Backoff
	for deadline := time.Now().Add(sendTimeout); ; retry.Wait(ctx) {
		err := l.transport.send(ctx, packets)
		if err == nil || errors.Is(err, errOvertaken) || time.Now().After(deadline) || ctx.Err() != nil {
			return err
		}
	}
}
