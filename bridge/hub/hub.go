// Package hub hands messages to this node's subscriptions, and keeps the presence of their topics.
//
// A subscriber that cannot take a stored message, or that asks for the past, catches up from
// the table on a goroutine of its own: see [Follower].
//
// # Lock order
//
// A goroutine that holds one of these locks may take only those further down.
// This list covers the packages above and below this one too.
//
//	cluster's link.mu       held while the hub takes records from the bus
//	session.Join.mu         held while a subscription's [Access] is set
//	presence.mu             held while a change of presence is published
//	Hub.mu
//	room.mu                 held for reading during a fan-out
//	Follower.mu             held while a frame is queued
//	session.Session.mu, the locks of the two outboxes (of a socket and of the bus), the tail's lock
//
// None is held while the database is asked. Under this package's locks, a subscriber's code only makes
// frames and queues them, which is what keeps them in order.
package hub

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/bridge/tail"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
)

// Tail is the node's reader of new messages. A [tail.Tail] is one.
type Tail interface {
	AwaitStart(ctx context.Context) error
	AtNextSnapshot(tell func(cursor.Snapshot, error))
}

// Bus reaches the hubs of the other nodes. A [cluster.Node] is one.
type Bus interface {
	Shared() bool
	Broadcast(topic bridge.Topic, encode func() []byte)
	Presence(topic bridge.Topic, body []byte)
	Listen(topic bridge.Topic) (stop func())
	Sync()
	Charge(sender fair.Sender, bytes int)
}

// Config is what a hub is made of.
type Config struct {
	Tail Tail
	Bus  Bus
	// History reads the past, for replay, resume and subscribers that fell behind.
	History *feed.Feed
	// Policies decides which of a private topic's past messages a client may have.
	Policies *authz.RowFilter
	// Cursors encodes the cursors that clients hold.
	Cursors *cursor.Codec
	Metrics *metrics.Node
}

// Hub knows who on this node is subscribed to what. It is a [tail.Observer].
type Hub struct {
	config   Config
	catchUps sync.WaitGroup
	// listing is the turns for encoding long lists of members.
	listing *fair.Slots
	// uncommitted has the topics that are due a commit when the present read ends.
	uncommitted map[bridge.Topic]struct{}

	mu    sync.RWMutex
	rooms map[bridge.Topic]*room
}

// New returns a hub with no subscriptions. The caller must Close it.
func New(config Config) *Hub {
	return &Hub{config: config, rooms: map[bridge.Topic]*room{}, listing: fair.NewProcessorSlots(), uncommitted: map[bridge.Topic]struct{}{}}
}

// Close waits for the goroutines that were catching up. Every subscription must be closed first.
func (h *Hub) Close() { h.catchUps.Wait() }

// room is one topic's subscribers and presence.
type room struct {
	topic bridge.Topic
	// holders counts the subscriptions that are in the room or about to enter it, and is guarded by the hub's lock.
	// It lets a new subscriber wait for a fan-out to end without holding that lock, which every topic needs.
	holders int
	// present is nil until somebody uses the topic's presence.
	present atomic.Pointer[presence]
	metrics *metrics.Node
	// The first subscriber has the bus listen to the topic, and the others wait for that.
	listen        sync.Once
	stopListening func()
	// wantsCommits is set once any subscriber has asked for commits.
	wantsCommits atomic.Bool

	mu          sync.RWMutex
	subscribers []*Subscription
}

// add never holds the hub's lock and the room's together.
func (h *Hub) add(topic bridge.Topic, s *Subscription) {
	h.mu.Lock()
	r := h.rooms[topic]
	if r == nil {
		r = &room{topic: topic, metrics: h.config.Metrics}
		h.rooms[topic] = r
	}
	r.holders++
	h.mu.Unlock()

	r.mu.Lock()
	s.room, s.place = r, int32(len(r.subscribers))
	r.subscribers = append(r.subscribers, s)
	r.mu.Unlock()
	r.listen.Do(func() { r.stopListening = h.config.Bus.Listen(topic) })
}

func (h *Hub) remove(s *Subscription) {
	r := s.room
	r.mu.Lock()
	last := len(r.subscribers) - 1
	moved := r.subscribers[last]
	r.subscribers[s.place], moved.place = moved, s.place
	r.subscribers = slices.Delete(r.subscribers, last, last+1)
	r.mu.Unlock()

	h.mu.Lock()
	r.holders--
	wasLast := r.holders == 0
	if wasLast {
		delete(h.rooms, r.topic)
	}
	h.mu.Unlock()
	if wasLast {
		r.listen.Do(func() { r.stopListening = func() {} })
		r.stopListening()
	}
}

func (h *Hub) room(topic bridge.Topic) *room {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.rooms[topic]
}

// Idle reports whether there is no subscription.
func (h *Hub) Idle() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return len(h.rooms) == 0
}

// Wants reports whether a topic has a subscription.
func (h *Hub) Wants(topic bridge.Topic) bool { return h.room(topic) != nil }

// Revoked passes a revocation on to the subscribers of its topics.
func (h *Hub) Revoked(revocation tail.Revocation) {
	affected := h.room(revocation.Topic).appendSubscribers(nil)
	if revocation.Topic.Name == "" {
		affected = h.subscriptions(revocation.Matches)
	}
	for _, s := range affected {
		s.sink.Revoke(revocation.Subject)
	}
}

// subscriptions returns those of the topics that match.
func (h *Hub) subscriptions(match func(bridge.Topic) bool) []*Subscription {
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

// Missed ends the subscriptions to the topics that match. One that has not started has missed
// no message, but after a gap in the stored rows it may have missed a revocation. A reload
// also concerns one that has been given its place in the stored rows.
func (h *Hub) Missed(match func(bridge.Topic) bool, reason error) {
	for _, s := range h.subscriptions(match) {
		if s.hasStarted() || errors.Is(reason, bridge.ErrGap) || (errors.Is(reason, bridge.ErrReload) && s.hasPlace()) {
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
