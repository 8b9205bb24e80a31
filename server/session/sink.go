package session

import (
	"context"
	"time"

	"pgcast/bridge"
)

// sink is a join as the bridge sees it.
type sink struct{ *Join }

// Deliver runs once for every message and subscriber.
func (s sink) Deliver(m *bridge.Message, now int64) bool {
	if now < s.openUntil.Load() {
		return s.deliver(m)
	}
	return s.deliverWhileClosed(m, now)
}

func isStored(m *bridge.Message) bool { return m.Resumable() || m.Replayed }

func (j *Join) deliver(m *bridge.Message) bool {
	needed := readBroadcast
	if m.Presence != nil {
		needed = readPresence
	}
	if !j.may(needed) {
		return true
	}
	if m.Presence != nil && j.awaitsMembers.Load() {
		if !m.Presence.Snapshot {
			return true
		}
		j.awaitsMembers.Store(false)
	}
	frame := j.client.Frame(m)
	switch {
	case frame == nil:
	case isStored(m):
		return j.session.out.Offer(frame)
	default:
		j.session.out.Send(frame)
	}
	return true
}

// deliverWhileClosed keeps messages back until the rights are settled. The bridge holds those that are stored.
func (j *Join) deliverWhileClosed(m *bridge.Message, now int64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case now < j.openUntil.Load():
		return j.deliver(m)
	case isStored(m):
		return false
	case j.ended:
	case j.parkedBytes+m.Size() > maxParkedBytes:
		// Ended at once, so that nothing follows the message that is lost.
		j.ended = true
		j.session.manager.inBackground(func() {
			j.Leave()
			j.client.Ended(j.session.manager.Refuse(errMissed))
		})
	default:
		j.parked = append(j.parked, m)
		j.parkedBytes += m.Size()
	}
	return true
}

func (s sink) WaitForRoom(ctx context.Context) error {
	s.mu.Lock()
	if time.Now().UnixMilli() < s.openUntil.Load() {
		s.mu.Unlock()
		return s.session.out.WaitForRoom(ctx)
	}
	if s.reopened == nil {
		s.reopened = make(chan struct{})
	}
	reopened := s.reopened
	s.mu.Unlock()
	select {
	case <-reopened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s sink) Revoke(subject *string) { s.revoke(subject) }

func (s sink) Fail(err error) {
	s.session.manager.Warn("a subscriber missed messages, and is told to rejoin", "topic", s.topic.Name, "error", err)
	s.End(errMissed)
}
