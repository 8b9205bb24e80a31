package bridge

import (
	"sync"

	"pgcast/bridge/bus"
	"pgcast/internal/metrics"
)

// hub knows who on this node is subscribed to what.
type hub struct {
	mu    sync.RWMutex
	rooms map[Topic]*room
	// bus reaches the hubs of the other nodes.
	bus     *bus.Bus
	metrics *metrics.Node
}

// room is one topic's subscribers. Locks are taken in the order bus, presence, hub, room, subscription.
type room struct {
	// holders is guarded by the hub's lock. It keeps the room in the hub while a subscriber
	// waits for a fan-out to end, so that no other topic waits with it.
	holders  int
	presence presence
	metrics  *metrics.Node
	// The first subscriber has the bus listen to the topic, and the others wait for that.
	listen        sync.Once
	stopListening func()

	mu          sync.RWMutex
	subscribers []*Subscription
}

func (h *hub) add(s *Subscription) {
	r := h.hold(s.topic)
	r.enter(s)
	r.listen.Do(func() { r.stopListening = h.bus.Listen(bus.Topic(s.topic)) })
}

func (h *hub) remove(s *Subscription) {
	r := s.room
	r.leave(s)
	if h.release(s.topic) {
		r.listen.Do(func() { r.stopListening = func() {} })
		r.stopListening()
	}
}

func (h *hub) hold(topic Topic) *room {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.rooms[topic]
	if r == nil {
		r = &room{metrics: h.metrics}
		h.rooms[topic] = r
	}
	r.holders++
	return r
}

func (h *hub) release(topic Topic) (wasLast bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.rooms[topic]
	if r.holders--; r.holders == 0 {
		delete(h.rooms, topic)
	}
	return r.holders == 0
}

func (r *room) enter(s *Subscription) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.room, s.place = r, len(r.subscribers)
	r.subscribers = append(r.subscribers, s)
}

func (r *room) leave(s *Subscription) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.subscribers) - 1
	moved := r.subscribers[last]
	r.subscribers[s.place], moved.place = moved, s.place
	r.subscribers[last] = nil
	r.subscribers = r.subscribers[:last]
}

func (h *hub) room(topic Topic) *room {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.rooms[topic]
}

func (h *hub) empty() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return len(h.rooms) == 0
}

// subscriptions returns those of the topics that match.
func (h *hub) subscriptions(match func(Topic) bool) []*Subscription {
	h.mu.RLock()
	defer h.mu.RUnlock()
	var found []*Subscription
	for topic, r := range h.rooms {
		if match(topic) {
			found = r.appendSubscribers(found)
		}
	}
	return found
}

// tellMissed ends the subscriptions to the topics that match. One that has not started has missed nothing.
func (h *hub) tellMissed(match func(Topic) bool, reason error) {
	for _, s := range h.subscriptions(match) {
		s.mu.Lock()
		started := s.started
		s.mu.Unlock()
		if started {
			s.fail(reason)
		}
	}
}

func (r *room) appendSubscribers(list []*Subscription) []*Subscription {
	if r == nil {
		return list
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return append(list, r.subscribers...)
}
