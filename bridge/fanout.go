package bridge

import "time"

// publish hands a message to its topic's subscribers. It waits for no peer.
func (h *hub) publish(m *Message) {
	if r := h.room(m.Topic); r != nil {
		r.publish(m)
	}
}

func (r *room) publish(m *Message) {
	now := time.Now()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		s.offer(now.UnixMilli(), m)
	}
	r.count(now, m)
}

// publishAll is publish for many messages. A subscriber gets all of its topic's in one visit,
// which keeps its state in the processor's cache and fills its socket's next write.
// Those that share a connection get them one by one, to keep the order across topics.
func (h *hub) publishAll(messages []*Message) {
	type share struct {
		messages []*Message
		oneByOne []*Subscription
	}
	shares := make(map[Topic]*share, len(messages))
	var topics []Topic
	for _, m := range messages {
		if shares[m.Topic] == nil {
			shares[m.Topic], topics = &share{}, append(topics, m.Topic)
		}
		shares[m.Topic].messages = append(shares[m.Topic].messages, m)
	}
	for _, topic := range topics {
		if r := h.room(topic); r != nil {
			shares[topic].oneByOne = r.publishAll(shares[topic].messages)
		}
	}
	for _, m := range messages {
		if subscribers := shares[m.Topic].oneByOne; len(subscribers) > 0 {
			now := time.Now().UnixMilli()
			for _, s := range subscribers {
				s.offer(now, m)
			}
		}
	}
}

// publishAll leaves out, and returns, the subscribers that share a connection.
func (r *room) publishAll(messages []*Message) (sharing []*Subscription) {
	now := time.Now()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		if s.sharesConnection.Load() {
			sharing = append(sharing, s)
		} else {
			s.offer(now.UnixMilli(), messages...)
		}
	}
	r.count(now, messages...)
	return sharing
}

func (r *room) count(now time.Time, messages ...*Message) {
	r.metrics.Deliveries.Add(float64(len(messages) * len(r.subscribers)))
	for _, m := range messages {
		switch {
		case m.Resumable():
			r.metrics.Stored.Inc()
			r.metrics.Latency.Observe(max(0, now.Sub(m.Time).Seconds()))
		case m.Presence != nil:
			r.metrics.Presence.Inc()
		default:
			r.metrics.Ephemeral.Inc()
		}
	}
}
