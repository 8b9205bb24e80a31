package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pgcast/internal/fair"
)

// Any client can write a filter that takes Postgres seconds. The three ways of running filters
// in this file see to it that only its sender waits for it, and that the sender pays for the time.

// sharedFilterTime is how long one sender's filters may hold up the other senders in a batch of rows.
const sharedFilterTime = 100 * time.Millisecond

var errOwnTurn = errors.New("its sender's filters are too slow to be run with others")

// filterRunner gives every check of some batches its verdicts or an error.
type filterRunner func(ctx context.Context, from source, batches []*checkBatch)

// runTogether is for a worker with many senders. The checks of one that takes too long get a
// temporary error, so its subscriptions leave the worker and catch up in the sender's own turns.
func (s *Service) runTogether(ctx context.Context, from source, batches []*checkBatch) {
	spent := map[fair.Sender]time.Duration{}
	for _, b := range batches {
		for {
			b.pending = slices.DeleteFunc(b.pending, func(c *check) bool {
				if spent[c.sender] >= sharedFilterTime || s.quotas.InDebt(c.sender) {
					c.err = errOwnTurn
				}
				return c.err != nil
			})
			if len(b.pending) == 0 {
				break
			}
			asked, began := b.pending, time.Now()
			from.callChecks(ctx, sharedFilterTime, []*checkBatch{b})
			took, answered := time.Since(began), asked[:len(asked)-len(b.pending)]
			// The check that the time ran out on is most likely the one that used it.
			if last := len(answered) - 1; last >= 0 && answered[last].wasCanceled() {
				answered = answered[last:]
			}
			for _, c := range answered {
				spent[c.sender] += took / time.Duration(len(answered))
			}
		}
	}
	for sender, took := range spent {
		s.quotas.Charge(sender, took)
	}
}

// runAnonymous is for the worker of the clients with no subject, which are one sender. Each call waits for their turn.
func (s *Service) runAnonymous(ctx context.Context, from source, batches []*checkBatch) {
	for _, b := range batches {
		for b.dropUnwanted(); len(b.pending) > 0; b.dropUnwanted() {
			asked := b.pending
			err := s.quotas.Do(ctx, fair.Sender{}, func() error {
				from.callChecks(ctx, checkTimeout, []*checkBatch{b})
				return nil
			})
			if err != nil && ctx.Err() != nil {
				b.abandon(err)
			}
			// Ending these now spares the time of their other filters.
			for _, c := range asked[:len(asked)-len(b.pending)] {
				for _, sub := range c.waiting {
					if errors.Is(c.err, errTooSlow) {
						sub.fail(fmt.Errorf("filter rows of %s: %w", b.table.Name, c.err))
					}
				}
			}
		}
	}
}

// dropUnwanted gives up the pending checks whose subscriptions have all ended.
func (b *checkBatch) dropUnwanted() {
	b.pending = slices.DeleteFunc(b.pending, func(c *check) bool {
		return !slices.ContainsFunc(c.waiting, func(s *Subscription) bool { return !s.follower.Closed() })
	})
}

// runAlone is for one subscription, during its sender's turn. Its filters have the time of one check between them.
func runAlone(ctx context.Context, from source, batches []*checkBatch) {
	began := time.Now()
	for _, b := range batches {
		for len(b.pending) > 0 {
			if time.Since(began) > checkTimeout {
				b.abandon(errTooSlow)
			} else {
				from.callChecks(ctx, checkTimeout, []*checkBatch{b})
			}
		}
	}
}
