package fair

import (
	"maps"
	"math"
	"sync"
	"time"
)

// Meter is a token bucket for each sender, kept as the time at which that bucket will be full again.
// A cost is given as the time that the bucket needs to refill it. Unlike a rate.Limiter, it can be charged after the work is done.
type Meter struct {
	burst time.Duration

	mu      sync.Mutex
	fullAt  map[Sender]time.Time
	sweptAt time.Time
}

// NewMeter returns a meter whose buckets take the time of burst to fill.
func NewMeter(burst time.Duration) *Meter {
	return &Meter{burst: burst, fullAt: map[Sender]time.Time{}}
}

// Debt is how long it takes until the sender's bucket is no longer overdrawn.
func (m *Meter) Debt(sender Sender) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(time.Until(m.fullAt[sender]), m.burst) - m.burst
}

// Charge takes a cost from the sender's bucket, even if that overdraws it.
func (m *Meter) Charge(sender Sender, cost time.Duration) { m.Take(sender, cost, math.MaxInt64) }

// Take charges the sender and returns its debt, unless that would be over maxDebt.
func (m *Meter) Take(sender Sender, cost, maxDebt time.Duration) (debt time.Duration, taken bool) {
	if sender.Trusted {
		return 0, true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if now.Sub(m.sweptAt) > time.Second {
		maps.DeleteFunc(m.fullAt, func(_ Sender, at time.Time) bool { return at.Before(now) })
		m.sweptAt = now
	}
	used := max(m.fullAt[sender].Sub(now), 0) + cost
	if debt = max(used-m.burst, 0); debt > maxDebt {
		return debt, false
	}
	m.fullAt[sender] = now.Add(used)
	return debt, true
}
