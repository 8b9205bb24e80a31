package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"pgcast/bridge/cursor"
	"pgcast/internal/wait"
)

// A sink that takes nothing for stallPatience has what was read for it let go, so that
// peers which stop reading hold no pages, however many they are.
const stallPatience = time.Second

var errStalled = errors.New("the sink takes nothing")

// backlog is what a subscription must deliver before the messages that it holds.
type backlog struct {
	replayed []*Message
	from     cursor.Cursor
	to       cursor.Mark
	// Older messages are left out.
	notBefore time.Time
}

// deliverBacklog takes what it delivers off the backlog, so it can be called again after an error.
func (s *Subscription) deliverBacklog(ctx context.Context, pending *backlog) error {
	if pending == nil {
		return nil
	}
	history := s.bridge.history
	for rows := history.pageRows; ; {
		taken := 0
		err := pending.each(ctx, history, s.topic, rows, func(m *Message) error {
			taken++
			return s.deliverSoon(ctx, m)
		})
		if !errors.Is(err, errStalled) {
			return err
		}
		for _, m := range pending.replayed {
			m.Payload = nil
			m.encoded.Store(nil)
		}
		// A slow peer is read for at its own pace, or most of each page would be wasted.
		rows = min(taken, history.pageRows)
		if err := s.sink.WaitForRoom(ctx); err != nil {
			return err
		}
	}
}

func (s *Subscription) deliverSoon(ctx context.Context, m *Message) error {
	if s.tryToDeliver(m) {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, stallPatience, errStalled)
	defer cancel()
	if s.deliverWhenRoom(ctx, m) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// each takes messages off the backlog as use accepts them. The next page is read meanwhile.
func (b *backlog) each(ctx context.Context, history *Feed, topic Topic, rows int, use func(*Message) error) error {
	err := history.Each(ctx, b.replayed, func(m *Message) (err error) {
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
	page, readErr := history.read(ctx, b.from, b.to, &topic, nil, rows)
	for readErr == nil {
		current := page
		if !current.Last {
			rows = min(2*rows, history.pageRows)
			reading.Go(func() { page, readErr = history.read(ctx, current.Next, b.to, &topic, nil, rows) })
		}
		recent := slices.DeleteFunc(current.Messages, func(m *Message) bool { return m.Time.Before(b.notBefore) })
		err := history.Each(ctx, recent, func(m *Message) (err error) {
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

// outageRetries take about a minute or more, which covers a restart or a failover.
const outageRetries = 60

// outlastOutage repeats a read that fails for any reason but [ErrGap].
func outlastOutage(ctx context.Context, read func() error) error {
	var retry wait.Backoff
	for retries := 0; ; retries++ {
		err := read()
		if err == nil || errors.Is(err, ErrGap) || ctx.Err() != nil || retries == outageRetries {
			return err
		}
		retry.Wait(ctx)
	}
}
