package session

import (
	"context"
	"errors"

	"pgcast/bridge"
	"pgcast/internal/budget"
)

// sink is a join as the hub sees it.
type sink struct{ *Join }

// Deliver queues a message for the socket. If the queue is full, it declines a stored message, which the hub reads again later.
func (s sink) Deliver(m *bridge.Message) (taken bool) {
	frame := s.client.Frame(m)
	switch {
	case frame == nil:
	case m.Stored():
		return s.out.Offer(frame)
	default:
		s.out.Send(frame)
	}
	return true
}

func (s sink) Cork()   { s.out.Cork() }
func (s sink) Uncork() { s.out.Uncork() }

func (s sink) WaitForCapacity(ctx context.Context) error { return s.out.WaitForCapacity(ctx) }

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
