package bridge

import (
	"sync"
	"time"
)

// hub knows who on this node is subscribed to what.
type hub struct {
	mu    sync.RWMutex
	rooms map[Topic]*room
	node  identity
}

// room is one topic's subscribers. Locks are taken in the order presence, hub, room, subscription.
type room struct {
	presence presence

	mu          sync.RWMutex
	subscribers []*Subscription
}

func (h *hub) add(s *Subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.rooms[s.topic]
	if r == nil {
		r = &room{}
		h.rooms[s.topic] = r
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s.room, s.place = r, len(r.subscribers)
	r.subscribers = append(r.subscribers, s)
}

func (h *hub) remove(s *Subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := s.room
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.subscribers) - 1
	moved := r.subscribers[last]
	r.subscribers[s.place], moved.place = moved, s.place
	r.subscribers[last] = nil
	r.subscribers = r.subscribers[:last]
	if last == 0 {
		delete(h.rooms, s.topic)
	}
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

// publish hands a message to its topic's subscribers. It waits for no peer.
func (h *hub) publish(m *Message) {
	r := h.room(m.Topic)
	if r == nil {
		return
	}
	now := time.Now().UnixMilli()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		s.offer(m, now)
	}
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

func (r *room) appendSubscribers(list []*Subscription) []*Subscription {
	if r == nil {
		return list
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return append(list, r.subscribers...)
}
