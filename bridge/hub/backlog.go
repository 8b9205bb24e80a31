package hub

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/internal/fair"
	"pgcast/internal/panics"
)

// When a sink has taken nothing for stallTimeout, the pages that were read for it are freed.
// So clients that stop reading hold no pages, however many of them there are.
const stallTimeout = time.Second

var errStalled = errors.New("the sink takes nothing")

// backlog is the [Backlog] of a subscription to a topic. It is delivered in this order: the
// replayed messages, the rows from a cursor to a snapshot, and the messages held since then.
type backlog struct {
	s        *Subscription
	replayed []*bridge.Message
	from     cursor.Cursor
	// to is nil until a snapshot has been taken.
	to *cursor.Snapshot
	// Messages from before notBefore are left out.
	notBefore time.Time
	// screen applies to the rows that a resume missed. Those after its snapshot are new, and are not filtered.
	screen *screen
	// payer is who asked for the past. Rows that a subscriber has only fallen behind on are read at the node's cost.
	payer fair.Payer
	// onlyHeld is true once there is nothing to read from the table.
	onlyHeld bool
	// pageRows is the length of the next page, or 0 for a full one.
	pageRows int
}

func (s *Subscription) heldBacklog() *backlog { return &backlog{s: s, onlyHeld: true} }

func (b *backlog) WaitForCapacity(ctx context.Context) error { return b.s.WaitForCapacity(ctx) }

func (b *backlog) Fail(err error) { b.s.fail(err) }

func (b *backlog) Deliver(ctx context.Context) (isLive bool, err error) {
	if !b.onlyHeld {
		if err := b.deliverStored(ctx); errors.Is(err, errStalled) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		b.onlyHeld = true
	}
	for {
		held, isLive := b.s.takeHeld()
		if len(held) == 0 {
			// Unless the subscription is live, more arrived than could be held. Those must come from the table.
			*b = backlog{s: b.s, from: b.from}
			return isLive, nil
		}
		for _, m := range held {
			if err := b.deliverOne(ctx, m); err != nil {
				return false, err
			}
		}
		b.from = held[len(held)-1].Cursor()
	}
}

// deliverStored returns errStalled if the sink stops taking messages.
func (b *backlog) deliverStored(ctx context.Context) error {
	if b.to == nil {
		to, err := b.s.holdFromNextSnapshot(ctx)
		if err != nil {
			return err
		}
		b.to = &to
	}
	donePaging, err := b.s.sink.Account().AwaitPages(ctx)
	if err != nil {
		return err
	}
	defer donePaging()
	defer func() {
		left, _ := sizeOf(b.replayed)
		b.s.countPage(left)
	}()
	taken := 0
	err = b.each(b.payer.Attach(ctx), func(m *bridge.Message) error {
		taken++
		return b.deliverOrStall(ctx, m)
	})
	if err == nil && b.s.wantsCommits.Load() {
		err = b.deliverOrStall(ctx, bridge.Commit(b.s.room.topic, *b.to))
	}
	if errors.Is(err, errStalled) {
		for _, m := range b.replayed {
			m.Unload()
		}
		// Read only as much as the client took this time, or most of each page would be wasted.
		b.pageRows = taken
	}
	return err
}

// each removes messages from the backlog as use accepts them. It reads the next page meanwhile.
func (b *backlog) each(ctx context.Context, use func(*bridge.Message) error) error {
	history := b.s.hub.config.History
	size, loading := sizeOf(b.replayed)
	b.s.countPage(size + loading)
	err := history.Each(ctx, b.replayed, func(m *bridge.Message) (err error) {
		if err = use(m); err == nil {
			b.replayed = b.replayed[1:]
		}
		return err
	})
	if err != nil {
		return err
	}

	var reading sync.WaitGroup
	defer reading.Wait()
	only := feed.Selection{Topic: &b.s.room.topic, MaxRows: b.pageRows}
	page, readErr := history.Read(ctx, b.from, *b.to, only)
	for readErr == nil {
		current := page
		size, loading := sizeOf(current.Messages)
		if !current.Last {
			size *= 2 // The next page is read meanwhile.
			only.MaxRows = min(2*only.MaxRows, feed.PageRows)
			reading.Go(func() {
				readErr = panics.Try("subscription", func() (err error) {
					page, err = history.Read(ctx, current.Next, *b.to, only)
					return err
				})
			})
		}
		b.s.countPage(size + loading)
		recent := slices.DeleteFunc(current.Messages, func(m *bridge.Message) bool { return m.Time.Before(b.notBefore) })
		recent, err := b.screen.filterMissed(ctx, recent)
		if err != nil {
			return err
		}
		err = history.Each(ctx, recent, func(m *bridge.Message) (err error) {
			if err = use(m); err == nil {
				b.from = m.Cursor()
			}
			return err
		})
		if err != nil {
			return err
		}
		if b.from = current.Next; current.Last {
			return nil
		}
		reading.Wait()
	}
	return readErr
}

func (b *backlog) deliverOrStall(ctx context.Context, m *bridge.Message) error {
	if b.tryToDeliver(m) {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, stallTimeout, errStalled)
	defer cancel()
	if b.deliverOne(ctx, m) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// deliverOne waits for the sink until ctx ends.
func (b *backlog) deliverOne(ctx context.Context, m *bridge.Message) error {
	for !b.tryToDeliver(m) {
		if err := cmp.Or(b.WaitForCapacity(ctx), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (b *backlog) tryToDeliver(m *bridge.Message) (taken bool) {
	b.s.follower.IfOpen(func() { taken = m.Origin == b.s.origin || b.s.deliver(m, time.Now().UnixMilli()) })
	return taken
}
