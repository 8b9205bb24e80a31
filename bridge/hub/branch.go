package hub

import (
	"maps"
	"slices"

	"pgcast/bridge"
	"pgcast/bridge/tail"
)

// branch is the [tail.Observer] of the subscriptions that are still being given a huge transaction,
// while the others have moved on. Only the tail's goroutine uses it.
type branch struct {
	// The methods that it lacks are those which the tail calls on the hub alone.
	tail.ProgressFunc
	hub     *Hub
	topics  map[bridge.Topic]bool
	members []*Subscription
}

// Topics lists those that have a subscription.
func (h *Hub) Topics() []bridge.Topic {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Keys(h.rooms))
}

// Split moves subscriptions to a new branch. It leaves those that are skipping messages,
// since they will read the table, and those on an earlier branch, which reads everything too.
func (h *Hub) Split(topics []bridge.Topic) (part tail.Observer, merge func()) {
	b := &branch{hub: h, topics: map[bridge.Topic]bool{}}
	for _, topic := range topics {
		for _, s := range h.room(topic).appendSubscribers(nil) {
			s.follower.IfOpen(func() {
				if s.mode != skipping && s.branch == nil {
					s.branch, b.topics[topic], b.members = b, true, append(b.members, s)
				}
			})
		}
	}
	if b.members == nil {
		return nil, nil
	}
	return b, b.merge
}

func (b *branch) merge() {
	for _, s := range b.members {
		s.follower.IfOpen(func() {
			if s.branch == b {
				s.branch = nil
			}
		})
	}
}

// has reports whether a member is still open, and has not left to catch up from the table.
func (b *branch) has(s *Subscription) (has bool) {
	s.follower.IfOpen(func() { has = s.branch == b })
	return has
}

func (b *branch) Idle() bool                          { return !slices.ContainsFunc(b.members, b.has) }
func (b *branch) Wants(topic bridge.Topic) bool       { return b.topics[topic] }
func (b *branch) Messages(messages []*bridge.Message) { b.hub.deliver(b, messages) }

func (b *branch) Missed(match func(bridge.Topic) bool, reason error) {
	for _, s := range b.members {
		if b.has(s) && match(s.room.topic) {
			s.fail(reason)
		}
	}
}
