// Package fair gives each sender a quota of a node's resources, however many connections that sender uses.
package fair

import (
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Sender is the user that work is done for. The zero value stands for all clients that have no subject.
type Sender struct {
	Subject string
	// Trusted is true for the application's own servers, which no [Meter] holds back.
	Trusted bool
}

// Slots bounds how much work each sender has under way. Those who wait are served in order.
type Slots struct {
	each int64

	mu       sync.Mutex
	bySender map[Sender]*senderSlots
}

type senderSlots struct {
	free *semaphore.Weighted
	// users counts those who hold slots or wait for them. The entry is removed at 0.
	users int
}

// NewSlots gives every sender the same number of slots.
func NewSlots(each int) *Slots {
	return &Slots{each: int64(each), bySender: map[Sender]*senderSlots{}}
}

// NewProcessorSlots gives every sender half of the processors, for CPU-bound work.
func NewProcessorSlots() *Slots { return NewSlots(max(1, runtime.GOMAXPROCS(0)/2)) }

// TryAcquire takes n of the sender's slots if they are free now.
func (s *Slots) TryAcquire(sender Sender, n int) bool {
	taken := s.count(sender, 1).TryAcquire(int64(n))
	if !taken {
		s.count(sender, -1)
	}
	return taken
}

// Acquire waits for n of the sender's slots, and fails only because ctx has ended.
func (s *Slots) Acquire(ctx context.Context, sender Sender, n int) error {
	err := s.count(sender, 1).Acquire(ctx, int64(n))
	if err != nil {
		s.count(sender, -1)
	}
	return err
}

// Release gives back the slots that one call took.
func (s *Slots) Release(sender Sender, n int) { s.count(sender, -1).Release(int64(n)) }

func (s *Slots) count(sender Sender, step int) *semaphore.Weighted {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.bySender[sender]
	if own == nil {
		own = &senderSlots{free: semaphore.NewWeighted(s.each)}
		s.bySender[sender] = own
	}
	if own.users += step; own.users == 0 {
		delete(s.bySender, sender)
	}
	return own.free
}
