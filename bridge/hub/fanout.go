package hub

import (
	"slices"
	"time"

	"pgcast/bridge"
)

// Publish delivers a message that is not stored, on every node.
func (h *Hub) Publish(m *bridge.Message) {
	h.config.Bus.Broadcast(m.Topic, func() []byte { return encodeForBus(m) })
	h.publish(nil, m)
}

// publish hands a message to its topic's subscribers on this node. It waits for no client.
func (h *Hub) publish(from *branch, m *bridge.Message) {
	if r := h.room(m.Topic); r != nil {
		r.publish(from, m)
		h.noteRead(r, m)
	}
}

func (r *room) publish(from *branch, m *bridge.Message) {
	now := time.Now()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		s.offer(from, now.UnixMilli(), m)
	}
	r.count(now, m)
}

// Connection stands for a client with several subscriptions. It gets their messages in the order of the table.
type Connection struct {
	// due is what the present call of [Hub.Messages] has for the client. Nothing else touches it.
	due []delivery
}

// delivery is the messages that are due to one subscription.
type delivery struct {
	to *Subscription
	*topicRun
}

// topicRun is one topic's part of the messages that are published together.
type topicRun struct {
	messages []*bridge.Message
	// places has the index of each message among all of them.
	places []int
}

// Messages delivers what the tail has read. Each client gets all of its messages in one go, which keeps
// its state in the processor's cache and fills its socket's next write. Calls with several messages must not overlap.
func (h *Hub) Messages(messages []*bridge.Message) { h.deliver(nil, messages) }

// deliver reaches the subscriptions of one branch, or with nil those that are on none.
func (h *Hub) deliver(from *branch, messages []*bridge.Message) {
	if len(messages) == 1 {
		h.publish(from, messages[0])
		return
	}
	byTopic := make(map[bridge.Topic]*topicRun, len(messages))
	var runs []*topicRun
	for place, m := range messages {
		run := byTopic[m.Topic]
		if run == nil {
			run = new(topicRun)
			byTopic[m.Topic], runs = run, append(runs, run)
		}
		run.messages, run.places = append(run.messages, m), append(run.places, place)
	}
	var shared []*Connection
	for _, run := range runs {
		if r := h.room(run.messages[0].Topic); r != nil {
			shared = r.publishRun(from, run, shared)
			h.noteRead(r, run.messages[0])
		}
	}
	var scratch []uint64
	for _, c := range shared {
		scratch = c.offerDue(from, messages, scratch[:0])
	}
}

// publishRun delivers a run to the subscribers that have a connection to themselves. For the others
// it notes what is due, and appends their connections to shared, each once.
func (r *room) publishRun(from *branch, run *topicRun, shared []*Connection) []*Connection {
	now := time.Now()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		if c := s.connection.Load(); c == nil {
			s.offer(from, now.UnixMilli(), run.messages...)
		} else if c.due = append(c.due, delivery{s, run}); len(c.due) == 1 {
			shared = append(shared, c)
		}
	}
	r.count(now, run.messages...)
	return shared
}

// offerDue merges the connection's runs back into the order of messages. order is scratch space:
// each of its entries has a message's index in its high half, and a delivery's in its low half.
func (c *Connection) offerDue(from *branch, messages []*bridge.Message, order []uint64) []uint64 {
	now := time.Now().UnixMilli()
	if len(c.due) == 1 {
		c.due[0].to.offer(from, now, c.due[0].messages...)
	} else {
		for i, v := range c.due {
			for _, place := range v.places {
				order = append(order, uint64(place)<<32|uint64(i))
			}
		}
		slices.Sort(order)
		for _, next := range order {
			c.due[uint32(next)].to.offer(from, now, messages[next>>32])
		}
	}
	clear(c.due)
	c.due = c.due[:0]
	return order
}

func (r *room) count(now time.Time, messages ...*bridge.Message) {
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
