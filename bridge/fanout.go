package bridge

import (
	"slices"
	"time"
)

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

// Connection stands for a client with several subscriptions, among which the order is kept too.
type Connection struct {
	// due is touched only by publishAll.
	due []visit
}

type visit struct {
	to *Subscription
	*topicRun
}

// topicRun is one topic's part of the messages that are published together.
type topicRun struct {
	messages []*Message
	places   []int
}

// publishAll is publish for many messages, and only the reader calls it. A client gets all of its
// own in one go, which keeps its state in the processor's cache and fills its socket's next write.
func (h *hub) publishAll(messages []*Message) {
	byTopic := make(map[Topic]*topicRun, len(messages))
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
			shared = r.publishRun(run, shared)
		}
	}
	var scratch []uint64
	for _, c := range shared {
		scratch = c.offerDue(messages, scratch[:0])
	}
}

// publishRun only notes what is due to subscribers that share a connection, and appends such connections once.
func (r *room) publishRun(run *topicRun, shared []*Connection) []*Connection {
	now := time.Now()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		if c := s.connection.Load(); c == nil {
			s.offer(now.UnixMilli(), run.messages...)
		} else if c.due = append(c.due, visit{s, run}); len(c.due) == 1 {
			shared = append(shared, c)
		}
	}
	r.count(now, run.messages...)
	return shared
}

// offerDue merges the connection's runs back into the order of messages.
func (c *Connection) offerDue(messages []*Message, order []uint64) []uint64 {
	now := time.Now().UnixMilli()
	if len(c.due) == 1 {
		c.due[0].to.offer(now, c.due[0].messages...)
	} else {
		for i, v := range c.due {
			for _, place := range v.places {
				order = append(order, uint64(place)<<32|uint64(i))
			}
		}
		slices.Sort(order)
		for _, next := range order {
			c.due[uint32(next)].to.offer(now, messages[next>>32])
		}
	}
	clear(c.due)
	c.due = c.due[:0]
	return order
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
