package webhooks

import "time"

const (
	// A delivery starts within freshFor of its claim, or is claimed again. So it starts well within the
	// lease, a pause or a new secret takes effect soon, and a slow ordering key does not keep a worker for long.
	freshFor = time.Second

	maxPrefetch     = 2000
	maxWaitingBytes = 1 << 20
)

// A run is the next deliveries of one ordering key. They are sent one by one, up to the first that fails.
type run struct {
	webhook, orderingKey int64
	target               *target
	deliveries           []delivery
	bytes                int
	// askedAt is when the node asked the database for the run, and claimedAt when it got it.
	askedAt, claimedAt time.Time
}

// An endpoint is a webhook that this node has leased. The dispatcher's lock guards it.
type endpoint struct {
	target *target
	since  time.Time
	// busyKeys are the ordering keys that have a run that is waiting, being sent, or not yet recorded.
	busyKeys     map[int64]struct{}
	claimedBytes int
	workers      int
	// goneAt is when the endpoint answered 410.
	goneAt time.Time

	waiting                    []*run
	waitingCount, waitingBytes int
	// prefetch is how many deliveries to have waiting. It grows with each that is sent, and
	// halves when some wait longer than freshFor, so it follows the endpoint's speed.
	prefetch int
	shrunkAt time.Time
}

// want returns how many more deliveries to claim.
func (e *endpoint) want() int {
	if e.waitingCount > e.prefetch/2 || e.waitingBytes >= maxWaitingBytes {
		return 0
	}
	return e.prefetch - e.waitingCount
}

func (e *endpoint) add(r *run) {
	e.target, r.claimedAt = r.target, time.Now()
	e.busyKeys[r.orderingKey] = struct{}{}
	e.claimedBytes += r.bytes
	e.waiting = append(e.waiting, r)
	e.waitingCount += len(r.deliveries)
	e.waitingBytes += r.bytes
}

// next takes the run that has waited longest, or returns nil.
func (e *endpoint) next() *run {
	if len(e.waiting) == 0 {
		return nil
	}
	r := e.waiting[0]
	e.waiting[0], e.waiting = nil, e.waiting[1:]
	e.waitingCount -= len(r.deliveries)
	e.waitingBytes -= r.bytes
	return r
}

func (e *endpoint) forget(r *run) {
	delete(e.busyKeys, r.orderingKey)
	e.claimedBytes -= r.bytes
}

func (e *endpoint) dropWaiting() {
	for r := e.next(); r != nil; r = e.next() {
		e.forget(r)
	}
}

// mayStart reports whether the run's next delivery may still be sent.
func (e *endpoint) mayStart(r *run) bool {
	if time.Since(r.claimedAt) < freshFor {
		return r.askedAt.After(e.goneAt)
	}
	if r.claimedAt.After(e.shrunkAt) {
		e.prefetch, e.shrunkAt = max(e.prefetch/2, 2*e.target.Concurrency), time.Now()
	}
	return false
}

func (e *endpoint) note(a attempt) {
	e.prefetch = min(e.prefetch+1, maxPrefetch)
	if a.outcome == gone {
		e.goneAt = time.Now()
	}
}
