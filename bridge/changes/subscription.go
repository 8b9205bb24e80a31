package changes

import (
	"context"
	"slices"
	"sync"

	"pgcast/bridge/cursor"
)

// Viewer is whom rows are checked for.
type Viewer struct {
	Role, Subject string
	// Claims and Headers are JSON objects.
	Claims, Headers string
}

// Change is a changed row as one wish gets it.
type Change struct {
	// Wish is the wish's place in the plan.
	Wish int
	*Data
}

// Sink receives a subscription's changes. Only WaitForCapacity may block.
type Sink interface {
	Viewer() *Viewer
	// Deliver takes one changed row for each wish that it meets, as checked for a viewer, at a time
	// in epoch milliseconds. If it declines, the row is read and checked again after WaitForCapacity.
	// It must not keep the slice, or call back into the subscription.
	Deliver(changes []Change, checkedFor *Viewer, now int64) bool
	WaitForCapacity(ctx context.Context) error
	// Fail says that changes were missed; the subscription is of no further use.
	Fail(err error)
}

// Subscription delivers the changes of a plan to a sink, each once and in order.
type Subscription struct {
	lane    *sharedLane
	sink    Sink
	entries []*entry
	// since is the mark up to which it needs no rows. It belongs to whichever lane has the subscription.
	since numberedMark

	mu     sync.Mutex
	closed bool
	// stopLane is set once it has had a lane of its own.
	stopLane context.CancelFunc
}

// Subscribe begins to deliver. Whatever commits after it has returned reaches the sink, and
// nothing that committed before it was called. The caller must have a subscription to some
// topic at the bridge for as long as this one lasts, and must Close it.
func (h *Hub) Subscribe(ctx context.Context, plan *Plan, sink Sink) (*Subscription, error) {
	s := &Subscription{lane: h.plain, sink: sink}
	for place, wish := range plan.wishes {
		s.entries = append(s.entries, &entry{wish, s, place, wish.layouts})
		if wish.asksDatabase() {
			s.lane = h.filtered
		}
	}
	result := make(chan error, 1)
	h.tail.AtNextSnapshot(func(_ cursor.Snapshot, err error) {
		if err == nil {
			s.lane.arrive(s, s.lane.latestMark())
		}
		result <- err
	})
	select {
	case err := <-result:
		return s, err
	case <-ctx.Done():
		s.Close()
		return s, ctx.Err()
	}
}

// Close ends the subscription. Nothing is delivered once it has returned.
func (s *Subscription) Close() { s.close() }

func (s *Subscription) close() (wasOpen bool) {
	s.mu.Lock()
	wasOpen, s.closed = !s.closed, true
	if s.stopLane != nil {
		s.stopLane()
	}
	s.mu.Unlock()
	if wasOpen {
		s.lane.leave(s)
	}
	return wasOpen
}

func (s *Subscription) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// fail ends delivery at once, so that no later change hides what was missed.
func (s *Subscription) fail(err error) {
	if s.close() {
		s.sink.Fail(err)
	}
}

// missed fails the subscription if the row was its to get, and reports whether it was.
func (s *Subscription) missed(r *row, err error) bool {
	if s.hasSeen(r) {
		return false
	}
	s.fail(err)
	return true
}

func (s *Subscription) hasSeen(r *row) bool { return r.message.CommittedBy(&s.since.Snapshot) }

// unseen leaves rows as they are, since matches share them.
func (s *Subscription) unseen(rows []*row) []*row {
	if !slices.ContainsFunc(rows, s.hasSeen) {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), s.hasSeen)
}

func (s *Subscription) offer(changes []Change, checkedFor *Viewer, now int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed || s.sink.Deliver(changes, checkedFor, now)
}
