package bridge

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/bridge/cursor"
)

// maxHeldBytes bounds the live messages kept for a subscriber that is behind.
// Past it, the subscriber reads them from the table instead.
const maxHeldBytes = 1 << 20

// Sink receives a subscription's messages. Only WaitForRoom may block, and
// Deliver must not call back into the bridge.
type Sink interface {
	// Deliver takes a message at a time in epoch milliseconds. It may decline
	// one that is stored, which is then offered again after WaitForRoom.
	Deliver(m *Message, now int64) bool
	// WaitForRoom fails only because ctx has ended.
	WaitForRoom(ctx context.Context) error
	// Revoke says that the rights of a subject, or with nil of everybody, must
	// be checked again before anything more is delivered.
	Revoke(subject *string)
	// Fail says that messages were missed; the subscription is of no further use.
	Fail(err error)
}

type subscriptionState uint8

const (
	// skipping ignores the reader's messages: if wanted, they will be read from the table.
	skipping subscriptionState = iota
	// holding keeps them until earlier ones have been delivered.
	holding
	live
	closed
)

// Subscription delivers one topic to a sink, each stored message once and in order.
type Subscription struct {
	bridge *Bridge
	topic  Topic
	sink   Sink
	origin int64
	room   *room
	place  int // in the room; guarded by its lock

	// connection is nil while the client has no other subscription.
	connection atomic.Pointer[Connection]

	mu        sync.Mutex
	state     subscriptionState
	started   bool
	held      []*Message
	heldBytes int
	// stopCatchUp is set while a goroutine works off a backlog.
	stopCatchUp context.CancelFunc
}

// Subscribe makes a subscription that delivers nothing until it is started, but
// hears of revocations: rights checked after this call cannot go stale unnoticed.
// So it waits for the reader's first mark, before which no revocation is read.
// The caller must Close it.
func (b *Bridge) Subscribe(ctx context.Context, topic Topic, sink Sink) (*Subscription, error) {
	if err := b.reader.awaitFirstMark(ctx); err != nil {
		return nil, err
	}
	s := &Subscription{bridge: b, topic: topic, sink: sink, origin: rand.Int64() | 1}
	b.hub.add(s)
	return s, nil
}

// Start calls accepted and then begins to deliver. Whatever commits after that call reaches the sink.
func (s *Subscription) Start(ctx context.Context, past Past, accepted func(Start)) error {
	start, pending, err := s.findStart(ctx, past)
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == closed {
		return ErrGap
	}
	accepted(start)
	s.started = true
	if pending == nil && len(s.held) == 0 {
		s.state = live
	} else {
		s.startCatchUp(pending)
	}
	return nil
}

// Origin is the value for [Message.Origin] that keeps a message from this subscription.
func (s *Subscription) Origin() int64 { return s.origin }

// Close ends the subscription. Nothing is delivered once it has returned.
func (s *Subscription) Close() { s.close() }

func (s *Subscription) close() (wasDelivering bool) {
	s.mu.Lock()
	wasOpen := s.state != closed
	wasDelivering = wasOpen && s.started
	s.state, s.held = closed, nil
	if s.stopCatchUp != nil {
		s.stopCatchUp()
	}
	s.mu.Unlock()
	if wasOpen {
		s.Untrack()
		s.bridge.hub.remove(s)
	}
	return wasDelivering
}

// Checkpoint soon calls tell with the present position, if the sink has had
// every message up to it. Without it the cursor of a quiet topic would expire.
func (s *Subscription) Checkpoint(tell func(cursor string)) {
	s.bridge.reader.atNextMark(func(mark cursor.Mark, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil && s.state == live {
			tell(s.bridge.Cursors.Encode(cursor.At(mark)))
		}
	})
}

// Share says that the sink's connection has other subscriptions.
func (s *Subscription) Share(c *Connection) { s.connection.Store(c) }

func (s *Subscription) offer(now int64, messages ...*Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		switch {
		case s.state == closed, m.Origin == s.origin:
		case !m.Resumable():
			if s.started {
				s.sink.Deliver(m, now)
			}
		case s.state == live:
			if !s.sink.Deliver(m, now) {
				s.state = holding
				s.hold(m)
				s.startCatchUp(nil)
			}
		case s.state == holding:
			s.hold(m)
		}
	}
}

func (s *Subscription) hold(m *Message) {
	s.held = append(s.held, m)
	if s.heldBytes += m.Size(); s.heldBytes > maxHeldBytes {
		s.state = skipping
	}
}

// fail ends delivery at once, so that no later message or cursor hides what was missed.
func (s *Subscription) fail(err error) {
	if s.close() {
		s.sink.Fail(err)
	}
}

func (s *Subscription) startCatchUp(pending *backlog) {
	ctx, cancel := context.WithCancel(context.Background())
	s.stopCatchUp = cancel
	s.bridge.Metrics.CatchUps.Inc()
	s.bridge.catchUps.Go(func() {
		defer cancel()
		if err := s.catchUp(ctx, pending); err != nil && ctx.Err() == nil {
			s.fail(err)
		}
	})
}

// catchUp delivers the backlog, then the held messages, and goes back to the
// table for as long as more arrive than can be held.
func (s *Subscription) catchUp(ctx context.Context, pending *backlog) error {
	for {
		if err := outlastOutage(ctx, func() error { return s.deliverBacklog(ctx, pending) }); err != nil {
			return err
		}
		last, err := s.deliverHeld(ctx)
		if last == nil || err != nil {
			return err
		}
		pending = &backlog{from: last.Cursor()}
		err = outlastOutage(ctx, func() (err error) {
			pending.to, err = s.holdFromNextMark(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
}

// deliverHeld returns nil once the subscription is live, or else the last message before those that were skipped.
func (s *Subscription) deliverHeld(ctx context.Context) (*Message, error) {
	var last *Message
	for {
		s.mu.Lock()
		held := s.held
		s.held, s.heldBytes = nil, 0
		if len(held) == 0 && s.state == holding {
			s.state, s.stopCatchUp, last = live, nil, nil
		}
		s.mu.Unlock()
		if len(held) == 0 {
			return last, ctx.Err()
		}
		for _, last = range held {
			if err := s.deliverWhenRoom(ctx, last); err != nil {
				return nil, err
			}
		}
	}
}

func (s *Subscription) tryToDeliver(m *Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return m.Origin == s.origin || (s.state != closed && s.sink.Deliver(m, time.Now().UnixMilli()))
}

func (s *Subscription) deliverWhenRoom(ctx context.Context, m *Message) error {
	for !s.tryToDeliver(m) {
		if err := s.sink.WaitForRoom(ctx); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// holdFromNextMark returns the reader's next mark, and holds what follows it.
// The present mark will not do: it may be behind a cursor from another node.
func (s *Subscription) holdFromNextMark(ctx context.Context) (cursor.Mark, error) {
	var mark cursor.Mark
	result := make(chan error, 1)
	s.bridge.reader.atNextMark(func(next cursor.Mark, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if mark = next; err == nil && s.state == skipping {
			s.state = holding
		}
		result <- err
	})
	select {
	case err := <-result:
		return mark, err
	case <-ctx.Done():
		return cursor.Mark{}, ctx.Err()
	}
}
