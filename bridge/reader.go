package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"pgcast/bridge/cursor"
	"pgcast/internal/wait"
)

// reader follows the feed and hands each row to the hub.
type reader struct {
	feed  *Feed
	hub   *hub
	pacer *pacer
	log   *slog.Logger
	// resetPools follows a failure: other connections may be just as dead, or on what is now a standby.
	resetPools func()
	watchers   watchers

	// onCaptured is told of each mark, and of the tables in captured.
	onCaptured func(cursor.Mark, []string)

	// These three are touched only by run.
	position    cursor.Cursor
	lastAdvance int64
	captured    map[string]struct{}
	started     chan struct{}

	mu      sync.Mutex
	waiting []func(cursor.Mark, error)
	// problem is why the last poll failed.
	problem error
}

func (r *reader) run(ctx context.Context) error {
	var retry wait.Backoff
	for {
		began := time.Now()
		r.hub.metrics.PollBegan(began)
		advanced, err := r.poll(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Stopping is no failure.
		}
		r.hub.metrics.PollEnded(began, advanced > 0, err)
		r.report(err)
		if err != nil {
			r.resetPools()
			retry.Wait(ctx)
			continue
		}
		retry.Reset()
		r.lastAdvance = advanced
		r.pacer.wait(ctx, advanced, time.Since(began))
	}
}

// poll delivers everything up to a new mark, and returns how far the sequence has moved.
func (r *reader) poll(ctx context.Context) (advanced int64, err error) {
	r.mu.Lock()
	waiting := r.waiting
	r.waiting = nil
	r.mu.Unlock()

	var mark cursor.Mark
	defer func() {
		for _, tell := range waiting {
			tell(mark, err)
		}
	}()

	if err := r.pacer.askForBell(ctx); err != nil {
		return 0, err
	}
	before := r.position.Seq
	mark, err = r.readToNewMark(ctx)
	if errors.Is(err, ErrGap) {
		// The mark may be from before the rewind.
		if mark, err = r.feed.Mark(ctx); err != nil {
			return 0, err
		}
		r.log.Warn("history was rewound or has expired unread; subscribers are told to rejoin")
		for _, s := range r.hub.subscriptions(func(Topic) bool { return true }) {
			s.fail(ErrGap)
		}
	} else if err != nil {
		return 0, err
	}
	r.position = cursor.At(mark)
	if r.onCaptured != nil {
		r.onCaptured(mark, slices.Collect(maps.Keys(r.captured)))
	}
	r.captured = nil
	if !r.hasStarted() {
		close(r.started)
		return 0, nil
	}
	return mark.Seq - before, nil
}

func (r *reader) readToNewMark(ctx context.Context) (mark cursor.Mark, err error) {
	var page Page
	if r.hasStarted() && r.lastAdvance < readOnRows/2 && !r.hub.empty() {
		if page, err = r.feed.ReadOn(ctx, r.position); err != nil {
			return mark, err
		}
	}
	if page.Last {
		mark = page.Next.Mark
	} else if mark, err = r.feed.Mark(ctx); err != nil {
		return mark, err
	}
	if !r.position.Until(mark).Empty() {
		defer r.watchers.wake() // Sockets come first.
	}
	// Whoever subscribes from here on is promised only what commits after the mark.
	if !r.hasStarted() || r.hub.empty() {
		return mark, nil
	}
	for {
		if !page.Last {
			if page, err = r.feed.Read(ctx, r.position, mark, nil); err != nil {
				return mark, err
			}
		}
		if err := r.dispatch(ctx, slices.DeleteFunc(page.Messages, r.passOver)); err != nil {
			return mark, err
		}
		if r.position = page.Next; page.Last {
			return mark, nil
		}
	}
}

// passOver reports whether a row can do without dispatch, and so without its payload.
func (r *reader) passOver(m *Message) bool {
	if m.signal != "change" {
		return m.signal == "" && r.hub.room(m.Topic) == nil
	}
	if r.captured == nil {
		r.captured = map[string]struct{}{}
	}
	r.captured[m.Topic.Name] = struct{}{}
	return true
}

// dispatch publishes rows in runs, which end at a revocation. After an error the position is behind the last one published.
func (r *reader) dispatch(ctx context.Context, rows []*Message) error {
	const maxRunBytes = 4 << 20
	var run []*Message
	runBytes := 0
	endRun := func() {
		if len(run) > 0 {
			r.hub.publishAll(run)
			r.position = run[len(run)-1].Cursor()
		}
		run, runBytes = nil, 0
	}
	defer endRun()
	return r.feed.Each(ctx, rows, func(m *Message) error {
		switch m.signal {
		case "":
			run = append(run, m)
			if runBytes += m.Size(); runBytes >= maxRunBytes {
				endRun()
			}
		case "revoke":
			endRun()
			r.revoke(m)
		}
		return nil
	})
}

func (r *reader) revoke(m *Message) {
	var subject *string
	if named := gjson.GetBytes(m.Payload, "subject"); named.Type == gjson.String {
		subject = &named.Str
	}
	affected := r.hub.room(m.Topic).appendSubscribers(nil)
	if m.Topic.Name == "" {
		affected = r.hub.subscriptions(revokedTopics(m))
	}
	for _, s := range affected {
		s.sink.Revoke(subject)
	}
}

// atNextMark calls tell on the reader's goroutine, when every row up to a mark
// that is yet to be taken has been dispatched, and none beyond it.
func (r *reader) atNextMark(tell func(cursor.Mark, error)) {
	r.mu.Lock()
	r.waiting = append(r.waiting, tell)
	r.mu.Unlock()
	r.pacer.ring()
}

func (r *reader) hasStarted() bool {
	select {
	case <-r.started:
		return true
	default:
		return false
	}
}

// awaitFirstMark holds up subscribers until there is a position to promise them messages from.
func (r *reader) awaitFirstMark(ctx context.Context) error {
	if r.hasStarted() {
		return nil
	}
	result := make(chan error, 1)
	r.atNextMark(func(_ cursor.Mark, err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *reader) report(problem error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case problem != nil && (r.problem == nil || r.problem.Error() != problem.Error()):
		r.log.Error("cannot read from the database; retrying", "error", problem)
	case problem == nil && r.problem != nil:
		r.log.Info("reading from the database again")
	}
	r.problem = problem
}

func (r *reader) health() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.problem != nil {
		return fmt.Errorf("cannot read from the database: %w", r.problem)
	}
	return nil
}
