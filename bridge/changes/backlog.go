package changes

import (
	"context"
	"errors"

	"pgcast/bridge/cursor"
	"pgcast/internal/fair"
)

// backlog is the stored rows that a subscription has yet to get after leaving its worker.
// It holds none of them while it waits for the subscriber.
type backlog struct {
	service      *Service
	subscription *Subscription
	position     cursor.Cursor
	horizon      uint64
}

func (s *Service) catchUp(sub *Subscription, from cursor.Cursor, horizon uint64) {
	s.hub.CatchUp(&sub.follower, &backlog{s, sub, from, horizon})
}

// Deliver delivers one page, and after the last one hands the subscription back to its worker.
func (b *backlog) Deliver(ctx context.Context) (live bool, err error) {
	// Rows are checked before they are offered, so reading them for a sink that is full would waste the database's time.
	if err := b.WaitForCapacity(ctx); err != nil {
		return false, err
	}
	err = b.service.quotas.Do(ctx, b.subscription.sink.Principal().Sender(), func() (err error) {
		live, err = b.deliverPage(ctx)
		return err
	})
	if errors.Is(err, fair.ErrOverQuota) {
		return false, nil // The rows are stored, so it can wait for as long as it takes.
	}
	return live, err
}

func (b *backlog) deliverPage(ctx context.Context) (live bool, err error) {
	select {
	case b.service.catchUpSlots <- struct{}{}:
		defer func() { <-b.service.catchUpSlots }()
	case <-ctx.Done():
		return false, ctx.Err()
	}

	sub, own := b.subscription, newIndex()
	own.add(sub)
	to := sub.worker.latestSnapshot()
	p := &pass{source: b.service.behind, worker: sub.worker, index: own, topics: own.everyTopic(), position: b.position, horizon: b.horizon, to: to.Snapshot}
	var stillBehind bool
	var checkErr error
	p.fellBehind = func(_ *Subscription, from cursor.Cursor, err error) {
		stillBehind, b.position, checkErr = true, from, err
	}
	live, err = p.deliverPage(ctx)
	if stillBehind {
		return false, checkErr
	}
	if b.position = p.position; live {
		sub.worker.add(sub, to)
	}
	return live, err
}

func (b *backlog) WaitForCapacity(ctx context.Context) error {
	return b.subscription.sink.WaitForCapacity(ctx)
}

func (b *backlog) Fail(err error) { b.subscription.fail(err) }
