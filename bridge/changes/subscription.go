package changes

import (
	"context"

	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/bridge/hub"
	"pgcast/internal/fair"
)

// Change is a changed row as one binding gets it.
type Change struct {
	// Binding is the binding's place in the plan.
	Binding int
	*Data
}

// Sink receives a subscription's changes. Only WaitForCapacity may block.
type Sink interface {
	// Principal is whom rows are to be checked for at present.
	Principal() authz.Principal
	// Deliver takes one changed row for each binding that it is for, as checked for a principal, at a time
	// in epoch milliseconds. If it declines, the row is read and checked again after WaitForCapacity.
	// It must not keep the slice, or call back into the subscription.
	Deliver(changes []Change, checkedFor *authz.Principal, now int64) bool
	WaitForCapacity(ctx context.Context) error
	// Fail says that changes were missed; the subscription is of no further use.
	Fail(err error)
}

// Subscription delivers the changes of a plan to a sink, each once and in order.
type Subscription struct {
	follower hub.Follower
	worker   *worker
	sink     Sink
	entries  []*entry
	// since is the snapshot up to which it needs no rows. It belongs to the worker or backlog that has the subscription.
	since numberedSnapshot
}

// Subscribe begins to deliver. Whatever commits after it has returned reaches the sink, and
// nothing that committed before it was called. The caller must Close the subscription, and until
// then must be subscribed to some topic of the hub, since an idle tail notes no captured rows.
func (s *Service) Subscribe(ctx context.Context, plan *Plan, sink Sink) (*Subscription, error) {
	sub := &Subscription{sink: sink}
	kind := workerKind{anonymous: sink.Principal().Sender() == fair.Sender{}}
	for place, binding := range plan.bindings {
		sub.entries = append(sub.entries, &entry{
			plannedBinding: binding, subscription: sub, place: place, seen: binding.definitions, keepsRows: plan.takesDeletesOf(binding),
		})
		kind.filtered = kind.filtered || binding.filtersInDatabase()
	}
	sub.worker = s.workers[kind]
	result := make(chan error, 1)
	s.tail.AtNextSnapshot(func(_ cursor.Snapshot, err error) {
		if err == nil {
			sub.worker.add(sub, sub.worker.startAt(plan.horizon))
		}
		result <- err
	})
	select {
	case err := <-result:
		return sub, err
	case <-ctx.Done():
		sub.Close()
		return sub, ctx.Err()
	}
}

// Close ends the subscription. Nothing is delivered once it has returned.
func (s *Subscription) Close() { s.close() }

func (s *Subscription) close() (wasOpen bool) {
	if wasOpen = s.follower.Stop(); wasOpen {
		s.worker.remove(s)
	}
	return wasOpen
}

// fail ends delivery at once, so that no later change hides what was missed.
func (s *Subscription) fail(err error) {
	if s.close() {
		s.sink.Fail(err)
	}
}

// missed fails the subscription unless the row is from before its time, and reports whether it did.
func (s *Subscription) missed(r *row, err error) bool {
	if s.hasSeen(r) {
		return false
	}
	s.fail(err)
	return true
}

func (s *Subscription) hasSeen(r *row) bool { return r.message.CommittedBy(&s.since.Snapshot) }

// offer reports false if the sink declined. A closed subscription takes everything, and drops it.
func (s *Subscription) offer(changes []Change, checkedFor *authz.Principal, now int64) (taken bool) {
	taken = true
	s.follower.IfOpen(func() { taken = s.sink.Deliver(changes, checkedFor, now) })
	return taken
}
