package hub

import (
	"context"
	"errors"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

// maxParkedBytes bounds the unstored messages that wait while delivery is closed.
const maxParkedBytes = 4 << 20

var errParkedTooMuch = errors.New("too many messages arrived while the subscriber waited for a check or a token")

// Access is what a subscription may deliver. With the zero value delivery is closed: stored
// messages wait as they do for a slow client, and the others are parked in memory.
type Access struct {
	// Reads are the kinds of message that pass. The others are dropped.
	Reads authz.Permission
	// Until is the epoch millisecond at which delivery closes.
	Until int64
}

// SetAccess applies to every message from now on. acknowledge, unless nil, may queue
// frames and do nothing else. No message overtakes those frames.
func (s *Subscription) SetAccess(access Access, acknowledge func()) {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	if acknowledge != nil {
		acknowledge()
	}
	if s.follower.closed || s.broken {
		return
	}
	s.reads = access.Reads
	s.openUntil.Store(access.Until)
	now := time.Now().UnixMilli()
	if !s.IsOpen(now) {
		return
	}
	for _, m := range s.parked {
		s.deliver(m, now)
	}
	s.parked = nil
	s.recount(&s.counted.parked, 0)
	if s.opened != nil {
		close(s.opened)
		s.opened = nil
	}
}

// IsOpen reports whether delivery is open at an epoch millisecond. It takes no lock.
func (s *Subscription) IsOpen(now int64) bool { return now < s.openUntil.Load() }

// WaitForCapacity returns when a stored message is worth offering again. It fails only because ctx has ended.
func (s *Subscription) WaitForCapacity(ctx context.Context) error {
	s.follower.mu.Lock()
	if s.opened == nil && !s.IsOpen(time.Now().UnixMilli()) {
		s.opened = make(chan struct{})
	}
	opened := s.opened
	s.follower.mu.Unlock()
	if opened == nil {
		return s.sink.WaitForCapacity(ctx)
	}
	select {
	case <-opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// deliver reports whether a message was taken. Only a stored one can be declined. The caller holds the follower's lock.
func (s *Subscription) deliver(m *bridge.Message, now int64) (taken bool) {
	switch {
	case !s.IsOpen(now):
		return s.park(m)
	case m.Presence == nil:
		return s.reads&authz.ReadBroadcast == 0 || s.sink.Deliver(m)
	case s.reads&authz.ReadPresence == 0, s.awaitsMembers && !m.Presence.Snapshot:
		return true
	default:
		s.awaitsMembers = false
		return s.sink.Deliver(m)
	}
}

// park keeps a message until delivery opens, unless it can be read again.
func (s *Subscription) park(m *bridge.Message) (taken bool) {
	switch bytes := int(s.counted.parked) + m.Size(); {
	case m.Stored():
		return false
	case bytes > maxParkedBytes, !s.sink.Account().FitsSocket(m.Size()):
		s.breakOff(errParkedTooMuch)
	default:
		s.parked = append(s.parked, m)
		s.recount(&s.counted.parked, bytes)
	}
	return true
}
