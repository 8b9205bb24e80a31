package session

import (
	"context"
	"errors"

	"pgcast/bridge"
	"pgcast/internal/budget"
)

// sink is a join as the hub sees it.
type sink struct{ *Join }

// Deliver runs once for every message and subscriber, so it usually takes no lock.
func (s sink) Deliver(m *bridge.Message, now int64) bool {
	until := &s.broadcastsUntil
	if m.Presence != nil {
		until = &s.presenceUntil
	}
	if now < until.Load() {
		return s.write(m)
	}
	return s.deliverOrPark(m, now)
}

func isStored(m *bridge.Message) bool { return m.Resumable() || m.Replayed }

// write queues a message for the socket. A full queue declines only one that can be read again.
func (j *Join) write(m *bridge.Message) (taken bool) {
	frame := j.client.Frame(m)
	switch {
	case frame == nil:
	case isStored(m):
		return j.out.Offer(frame)
	default:
		j.out.Send(frame)
	}
	return true
}

func (s sink) WaitForCapacity(ctx context.Context) error {
	opened := s.whenOpen()
	if opened == nil {
		return s.out.WaitForCapacity(ctx)
	}
	select {
	case <-opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s sink) Account() *budget.Account { return s.out.Account() }

func (s sink) Revoke(subject *string) { s.revoke(subject) }

func (s sink) Fail(err error) {
	if errors.Is(err, bridge.ErrReload) {
		s.End(errReload) // It is routine, and no fault of the node.
		return
	}
	s.session.manager.Warn("a subscriber missed messages, and is told to rejoin", "topic", s.topic.Name, "error", err)
	s.End(errMissed)
}
