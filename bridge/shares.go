package bridge

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// One sender may have this much in the store's queue, however many connections it uses.
	shareBytes    = 4 << 20
	shareMessages = 1024
	// sharePatience is how long a sender waits for its earlier messages to be stored.
	sharePatience = 2 * time.Second
)

// shares keeps one sender from filling the store's queue. Clients with no subject count as one sender.
type shares struct {
	mu       sync.Mutex
	bySender map[person]*share
}

type share struct {
	room *semaphore.Weighted
	// messages counts those that are queued or waiting. The share is forgotten at 0.
	messages int
}

func senderOf(m *Message) person { return person{m.Sender, m.FromClient} }

func weightOf(m *Message) int64 {
	return int64(min(max(m.Size(), shareBytes/shareMessages), shareBytes))
}

// take waits for room in the sender's share, and gives up with [ErrBusy].
func (s *shares) take(m *Message) error {
	room := s.count(m, 1)
	if room.TryAcquire(weightOf(m)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), sharePatience)
	defer cancel()
	if room.Acquire(ctx, weightOf(m)) != nil {
		s.count(m, -1)
		return ErrBusy
	}
	return nil
}

func (s *shares) giveBack(m *Message) { s.count(m, -1).Release(weightOf(m)) }

func (s *shares) count(m *Message, step int) *semaphore.Weighted {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bySender == nil {
		s.bySender = map[person]*share{}
	}
	sender := senderOf(m)
	own := s.bySender[sender]
	if own == nil {
		own = &share{room: semaphore.NewWeighted(shareBytes)}
		s.bySender[sender] = own
	}
	if own.messages += step; own.messages == 0 {
		delete(s.bySender, sender)
	}
	return own.room
}
