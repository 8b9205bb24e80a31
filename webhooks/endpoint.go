package webhooks

import "time"

const (
	// A delivery starts within freshFor of its claim, or is claimed again. So it starts well within the
	// lease, a pause or a new secret takes effect soon, and a slow lane does not keep a worker for long.
	freshFor = time.Second

	maxAppetite     = 2000
	maxWaitingBytes = 1 << 20
)

// A run is the next deliveries of one lane. They are sent in turn, up to the first that fails.
type run struct {
	webhook, lane int64
	target        *target
	deliveries    []delivery
	bytes         int
	// askedAt and claimedAt are before and after the database gave it out.
	askedAt, claimedAt time.Time
}

// An endpoint is a webhook that this node has leased. The dispatcher's lock guards it.
type endpoint struct {
	target *target
	since  time.Time
	// busyLanes have a run that is waiting, being sent, or not yet recorded.
	busyLanes map[int64]struct{}
	heldBytes int
	workers   int
	// goneAt is when the endpoint answered 410.
	goneAt time.Time

	waiting                    []*run
	waitingCount, waitingBytes int
	// appetite is how many deliveries to have waiting. It grows with each that is sent, and
	// halves when some go stale, so it follows the endpoint's speed.
	appetite int
	shrunkAt time.Time
}

func newEndpoint(t *target) *endpoint {
	return &endpoint{since: time.Now(), busyLanes: map[int64]struct{}{}, appetite: 2 * t.Concurrency}
}

// want returns how many more deliveries to claim.
func (e *endpoint) want() int {
	if e.waitingCount > e.appetite/2 || e.waitingBytes >= maxWaitingBytes {
		return 0
	}
	return e.appetite - e.waitingCount
}

func (e *endpoint) add(r *run) {
	e.target, r.claimedAt = r.target, time.Now()
	e.busyLanes[r.lane] = struct{}{}
	e.heldBytes += r.bytes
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
	delete(e.busyLanes, r.lane)
	e.heldBytes -= r.bytes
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
		e.appetite, e.shrunkAt = max(e.appetite/2, 2*e.target.Concurrency), time.Now()
	}
	return false
}

func (e *endpoint) note(a attempt) {
	e.appetite = min(e.appetite+1, maxAppetite)
	if a.outcome == gone {
		e.goneAt = time.Now()
	}
}
