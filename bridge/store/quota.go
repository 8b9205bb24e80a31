package store

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"pgcast/bridge"
)

const (
	// One sender may have this much in the store's queue, however many connections it uses.
	quotaBytes    = 4 << 20
	quotaMessages = 1024
	// quotaTimeout is how long a sender waits for its earlier messages to be stored.
	quotaTimeout = 2 * time.Second
)

// quotas keeps one sender from filling the store's queue. Clients with no subject count as one sender.
type quotas struct {
	mu       sync.Mutex
	bySender map[sender]*quota
}

type quota struct {
	capacity *semaphore.Weighted
	// messages counts those that are queued or waiting. The quota is forgotten at 0.
	messages int
}

type sender struct {
	subject  string
	isClient bool
}

func weightOf(m *bridge.Message) int64 {
	return int64(min(max(m.Size(), quotaBytes/quotaMessages), quotaBytes))
}

// acquire waits for capacity in the sender's quota, and gives up with [bridge.ErrBusy].
func (q *quotas) acquire(m *bridge.Message) error {
	capacity := q.count(m, 1)
	if capacity.TryAcquire(weightOf(m)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), quotaTimeout)
	defer cancel()
	if capacity.Acquire(ctx, weightOf(m)) != nil {
		q.count(m, -1)
		return bridge.ErrBusy
	}
	return nil
}

func (q *quotas) release(m *bridge.Message) { q.count(m, -1).Release(weightOf(m)) }

func (q *quotas) count(m *bridge.Message, step int) *semaphore.Weighted {
	q.mu.Lock()
	defer q.mu.Unlock()
	who := sender{m.Sender, m.FromClient}
	own := q.bySender[who]
	if own == nil {
		own = &quota{capacity: semaphore.NewWeighted(quotaBytes)}
		q.bySender[who] = own
	}
	if own.messages += step; own.messages == 0 {
		delete(q.bySender, who)
	}
	return own.capacity
}
