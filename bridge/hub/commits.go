package hub

import (
	"time"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/tail"
)

// Transactions that overlap have their messages interleaved, and a read may take many pages. Only at the
// snapshot where a read ends is every transaction either delivered whole or not at all. Subscriptions
// that ask for it get a [bridge.KindCommit] there, which is held and skipped like a stored message.

// noteRead remembers a room that has had a stored message, until the read ends. Only the tail's goroutine reaches the list.
func (h *Hub) noteRead(r *room, m *bridge.Message) {
	if m.Resumable() && r.wantsCommits.Load() {
		h.uncommitted[m.Topic] = struct{}{}
	}
}

// Reached sends a commit to the topics that the read had messages for.
func (h *Hub) Reached(progress tail.Progress) {
	for topic := range h.uncommitted {
		if r := h.room(topic); r != nil {
			r.commit(nil, bridge.Commit(topic, progress.Snapshot))
		}
		delete(h.uncommitted, topic)
	}
}

// Reached sends a commit to the members of a branch that has caught up. Those of the main reader passed them by.
func (b *branch) Reached(progress tail.Progress) {
	for topic := range b.topics {
		if r := b.hub.room(topic); r != nil && r.wantsCommits.Load() {
			r.commit(b, bridge.Commit(topic, progress.Snapshot))
		}
	}
}

func (r *room) commit(from *branch, commit *bridge.Message) {
	now := time.Now().UnixMilli()
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.subscribers {
		if s.wantsCommits.Load() {
			s.offer(from, now, commit)
		}
	}
}

// Sync soon tells whether a transaction has ended and the sink has had all that it sent.
// No stored message is delivered while tell runs.
func (s *Subscription) Sync(xid int64, tell func(ended bool)) {
	s.atNextSnapshot(func(snapshot cursor.Snapshot, upToDate bool) { tell(upToDate && !snapshot.Running.Contains(xid)) })
}
