package hub

import (
	"context"
	"math/rand/v2"
	"sync/atomic"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/internal/budget"
	"pgcast/internal/fair"
	"pgcast/internal/panics"
)

// maxHeldBytes bounds the new messages kept for a subscriber that is behind.
// Past it, the subscriber reads them from the table instead.
const maxHeldBytes = 1 << 20

// Sink receives a subscription's messages. Only WaitForCapacity may block.
type Sink interface {
	// Deliver queues a message's frame, and does nothing else, since it runs under the hub's locks.
	// It may decline a message that is stored, which is then offered again after WaitForCapacity.
	Deliver(m *bridge.Message) bool
	// Cork and Uncork enclose several deliveries, which are best written together.
	Cork()
	Uncork()
	// WaitForCapacity fails only because ctx has ended.
	WaitForCapacity(ctx context.Context) error
	// Account is where the memory that is held for the subscription is counted.
	Account() *budget.Account
	// Revoke says that the permissions of a subject, or with nil of everybody, must
	// be checked again before anything more is delivered.
	Revoke(subject *string)
	// Fail says that messages were missed, and that the subscription has been closed.
	Fail(err error)
}

// mode says what a subscription does with the stored messages that the tail reads.
type mode uint8

const (
	// skipping ignores them. If they are wanted, they will be read from the table.
	skipping mode = iota
	// holding keeps them in memory until earlier ones have been delivered.
	holding
	// live delivers them at once.
	live
)

// Subscription delivers one topic to a sink, each stored message once and in order.
type Subscription struct {
	// The follower's lock guards all fields down to counted. Those that a fan-out reads come first.
	follower Follower
	mode     mode
	started  bool
	// broken is set between the loss of a message and the close that follows it.
	broken bool
	// awaitsMembers drops changes of presence, because a list of members that includes them is to come.
	awaitsMembers bool
	// reads and openUntil are the subscription's [Access].
	reads     authz.Permission
	openUntil atomic.Int64
	// branch is where stored messages come from, or nil for the tail's main reader.
	branch *branch
	sink   Sink
	origin int64
	// connection is nil while the client has no other subscription.
	connection atomic.Pointer[Connection]

	// held are stored messages that wait for earlier ones, and parked are others that wait for delivery to open.
	held, parked []*bridge.Message
	// opened, unless nil, is closed when delivery opens.
	opened    chan struct{}
	heldBytes int32
	counted   counted

	// wantsCommits is set by Start, before the first stored message is held.
	wantsCommits atomic.Bool
	// place is the subscription's index in its room, and is guarded by the room's lock.
	place int32
	room  *room
	hub   *Hub
}

// Subscribe makes a subscription that delivers nothing until it is started, but is told of
// revocations. So permissions that are checked after this call cannot go stale unnoticed.
// The caller must Close it.
func (h *Hub) Subscribe(ctx context.Context, topic bridge.Topic, sink Sink) (*Subscription, error) {
	// No revocation is read before the tail's first snapshot.
	if err := h.config.Tail.AwaitStart(ctx); err != nil {
		return nil, err
	}
	s := &Subscription{hub: h, sink: sink, origin: rand.Int64() | 1}
	h.add(topic, s)
	return s, nil
}

// Start begins to take messages. Whatever commits after it has returned reaches the sink, once [Subscription.SetAccess] allows it.
func (s *Subscription) Start(ctx context.Context, past Past) (Start, error) {
	start, pending, err := s.findStart(ctx, past)
	if err != nil {
		return start, err
	}

	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	switch {
	case s.follower.closed:
		return start, bridge.ErrGap
	case pending != nil:
		pending.payer = fair.PayerOf(ctx)
		replayBytes, _ := sizeOf(pending.replayed)
		s.recount(&s.counted.page, replayBytes)
		s.hub.catchUpLocked(&s.follower, pending)
	case len(s.held) > 0:
		s.hub.catchUpLocked(&s.follower, s.heldBacklog())
	default:
		s.mode = live
	}
	s.started = true
	return start, nil
}

func (s *Subscription) hasStarted() bool {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	return s.started
}

// Origin is the value for [bridge.Message.Origin] that keeps a message from this subscription.
func (s *Subscription) Origin() int64 { return s.origin }

// Close ends the subscription. Nothing is delivered once it has returned.
func (s *Subscription) Close() { s.close() }

func (s *Subscription) close() (wasOpen bool) {
	if wasOpen = s.follower.Stop(); wasOpen {
		s.uncount()
		s.Untrack()
		s.hub.remove(s)
	}
	return wasOpen
}

// fail ends delivery at once, so that no later message or cursor hides what was missed.
// If the subscription has not started, Start reports the failure instead of the sink.
func (s *Subscription) fail(err error) {
	if s.close() && s.hasStarted() {
		s.sink.Fail(err)
	}
}

// Checkpoint soon calls tell with the present position, if the sink has had every message up to it.
// Without it the cursor of a quiet topic would expire. No stored message is delivered while tell runs.
func (s *Subscription) Checkpoint(tell func(cursor string)) {
	s.atNextSnapshot(func(snapshot cursor.Snapshot, upToDate bool) {
		if upToDate {
			tell(s.cursors().Encode(cursor.At(snapshot)))
		}
	})
}

// atNextSnapshot calls tell with the tail's next snapshot, and whether the sink has had every message up to it.
func (s *Subscription) atNextSnapshot(tell func(snapshot cursor.Snapshot, upToDate bool)) {
	s.hub.config.Tail.AtNextSnapshot(func(snapshot cursor.Snapshot, err error) {
		var isLive bool
		s.follower.IfOpen(func() { isLive = s.mode == live && s.branch == nil })
		tell(snapshot, isLive && err == nil)
	})
}

func (s *Subscription) cursors() *cursor.Codec {
	return s.hub.config.Cursors.For(s.room.topic.Name, s.room.topic.Private)
}

// Share says that the sink's connection has other subscriptions.
func (s *Subscription) Share(c *Connection) { s.connection.Store(c) }

// offer takes new messages. One that is not stored cannot be read again, so it is never held or skipped.
func (s *Subscription) offer(from *branch, now int64, messages ...*bridge.Message) {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	err := panics.Catch("subscription", func() {
		if len(messages) > 1 {
			s.sink.Cork()
			defer s.sink.Uncork()
		}
		for _, m := range messages {
			switch {
			case s.follower.closed, s.broken, m.Origin == s.origin:
			case !m.Resumable():
				if s.started {
					s.deliver(m, now)
				}
			case s.branch != from:
			case s.mode == live:
				if !s.deliver(m, now) {
					s.mode = holding
					s.hold(m)
					s.hub.catchUpLocked(&s.follower, s.heldBacklog())
				}
			case s.mode == holding:
				s.hold(m)
			}
		}
	})
	if err != nil {
		s.breakOff(err)
	}
}

// breakOff lets nothing follow a lost message. The close comes later, because it needs locks that the caller holds.
func (s *Subscription) breakOff(reason error) {
	s.broken, s.mode = true, skipping
	s.openUntil.Store(0)
	s.hub.catchUps.Go(func() { _ = panics.Catch("subscription", func() { s.fail(reason) }) })
}

func (s *Subscription) hold(m *bridge.Message) {
	s.held = append(s.held, m)
	s.recount(&s.counted.held, int(s.counted.held)+m.Size())
	if s.heldBytes += int32(m.Size()); s.heldBytes > maxHeldBytes || !s.sink.Account().HasSpare() {
		s.mode = skipping
	}
}

// takeHeld returns the held messages. If there are none and none were skipped, the subscription becomes live.
func (s *Subscription) takeHeld() (held []*bridge.Message, isLive bool) {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	s.recount(&s.counted.held, int(s.heldBytes)) // Those that were taken before have been delivered.
	held, s.held, s.heldBytes = s.held, nil, 0
	if len(held) == 0 && s.mode == holding {
		s.mode, s.follower.stopCatchUp = live, nil
	}
	return held, s.mode == live
}

// holdFromNextSnapshot returns the tail's next snapshot, and holds the messages that follow it.
// The tail's present snapshot will not do: it may be older than a cursor from another node.
func (s *Subscription) holdFromNextSnapshot(ctx context.Context) (cursor.Snapshot, error) {
	var snapshot cursor.Snapshot
	result := make(chan error, 1)
	s.hub.config.Tail.AtNextSnapshot(func(next cursor.Snapshot, err error) {
		if snapshot = next; err == nil {
			s.follower.IfOpen(func() { s.mode, s.branch = holding, nil })
		}
		result <- err
	})
	select {
	case err := <-result:
		return snapshot, err
	case <-ctx.Done():
		return cursor.Snapshot{}, ctx.Err()
	}
}
