// Package tail follows the stored messages as they are committed, and tells its observers.
//
// A node has one tail. Its reader polls the feed from a cursor, its scheduler decides when,
// and its listener cuts the wait short when a sender notifies. Notifications carry no data,
// so a lost one only delays a read.
package tail

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/internal/database"
	"pgcast/internal/metrics"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

// Config is what a tail is made of.
type Config struct {
	// Pool is for polling alone. EchoPool sends the notifications that test the LISTEN connection.
	Pool, EchoPool *database.Pool
	// Listen is the connection for LISTEN. Unless ListenIsDirect is set, it is used only if it leads to no pooler.
	Listen         *pgxpool.Config
	ListenIsDirect bool
	// Forward has the NOTIFY channels to relay, as the operator typed them.
	Forward []string
	// ResetPools is called after a failed poll: the node's other connections may be dead too, or lead to what is now a standby.
	ResetPools func()
	Metrics    *metrics.Node
	Log        *slog.Logger
}

// Tail is a node's reader of new messages.
type Tail struct {
	config    Config
	forwarded map[string][]bridge.Topic
	scheduler *scheduler
	listener  *listener
	// started is closed once the first snapshot has been taken.
	started chan struct{}

	mu      sync.Mutex
	waiting []func(cursor.Snapshot, error)
	// problem is why the last poll failed.
	problem error
}

// New checks the settings, and returns a tail that reads nothing until it is run.
func New(ctx context.Context, config Config) (*Tail, error) {
	forwarded, err := parseForwards(config.Forward)
	if err != nil {
		return nil, err
	}
	t := &Tail{config: config, forwarded: forwarded, started: make(chan struct{})}
	t.scheduler = &scheduler{pool: config.Pool, log: config.Log, wakeup: wait.NewWakeup(), lastFound: time.Now()}
	t.listener = &listener{config: config.Listen, direct: config.ListenIsDirect, pool: config.EchoPool, scheduler: t.scheduler, log: config.Log}
	if len(forwarded) > 0 {
		err = t.listener.checkForwarding(ctx)
	}
	return t, err
}

// Run reads until ctx ends, and reconnects whenever it has to.
func (t *Tail) Run(ctx context.Context, tell ...Observer) {
	forwarder := &forwarder{topics: t.forwarded, observers: tell, began: wait.NewWakeup()}
	var listening sync.WaitGroup
	defer listening.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	listening.Go(func() {
		panics.Restart(ctx, "listener", func(ctx context.Context) { t.listener.run(ctx, forwarder) })
	})
	// Subscribers wait for the first snapshot, so by then forwarding should work too.
	forwarder.awaitListening(ctx)

	r := &reader{feed: feed.New(t.config.Pool, pageRows), observers: tell, log: t.config.Log}
	var retry wait.Backoff
	for {
		began := time.Now()
		t.config.Metrics.PollBegan(began)
		err := t.poll(ctx, r)
		took := time.Since(began)
		if err == nil {
			err = r.guard(func() error { return cmp.Or(r.serveBranches(ctx, took), r.markProgress(ctx)) })
		}
		if ctx.Err() != nil {
			return
		}
		t.config.Metrics.PollEnded(began, r.advanced > 0, err)
		t.setProblem(err)
		if err != nil {
			t.config.ResetPools()
			retry.Wait(ctx)
			continue
		}
		retry.Reset()
		if len(r.branches) == 0 {
			_ = panics.Catch("tail", func() {
				t.scheduler.wait(ctx, lastRead{found: r.advanced, took: took, quiet: r.quiet, unwatched: r.observers.idle()})
			})
		}
	}
}

// poll reads up to a new snapshot, and answers those who were waiting for one before it was taken.
func (t *Tail) poll(ctx context.Context, r *reader) error {
	t.mu.Lock()
	waiting := t.waiting
	t.waiting = nil
	t.mu.Unlock()

	err := r.guard(func() error {
		if err := t.scheduler.requestWakeups(ctx); err != nil {
			return err
		}
		return r.read(ctx)
	})
	if err == nil && !t.hasStarted() {
		close(t.started)
	}
	for _, tell := range waiting {
		_ = panics.Catch("tail", func() { tell(r.position.Snapshot, err) })
	}
	return err
}

// Wake has the tail read now, because something has been committed.
func (t *Tail) Wake() { t.scheduler.wakeup.Notify() }

// AtNextSnapshot calls tell, which must not block, on the tail's goroutine. By then the observers
// have had every row up to a snapshot that was taken after this call, and none beyond it.
func (t *Tail) AtNextSnapshot(tell func(cursor.Snapshot, error)) {
	t.mu.Lock()
	t.waiting = append(t.waiting, tell)
	t.mu.Unlock()
	t.Wake()
}

func (t *Tail) hasStarted() bool {
	select {
	case <-t.started:
		return true
	default:
		return false
	}
}

// AwaitStart comes before a subscription, and waits for the first snapshot. Until then there is no position to promise
// messages from. After slow polling it waits for a new snapshot too, or the subscriber would get older messages.
func (t *Tail) AwaitStart(ctx context.Context) error {
	wasSlow := t.scheduler.expectSubscriber()
	if !t.hasStarted() {
		return t.awaitSnapshot(ctx)
	}
	if wasSlow && t.Health() == nil {
		ctx, cancel := context.WithTimeout(ctx, maxUnwatchedPause)
		defer cancel()
		_ = t.awaitSnapshot(ctx) // Public topics can be joined while the database is away.
	}
	return nil
}

func (t *Tail) awaitSnapshot(ctx context.Context) error {
	result := make(chan error, 1)
	t.AtNextSnapshot(func(_ cursor.Snapshot, err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Health returns why the database cannot be read just now, or nil.
func (t *Tail) Health() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.problem != nil {
		return fmt.Errorf("cannot read from the database: %w", t.problem)
	}
	return nil
}

// Ready is like Health, but first waits for the tail to have started.
func (t *Tail) Ready(ctx context.Context) error {
	if !t.hasStarted() {
		if err := t.awaitSnapshot(ctx); err != nil {
			return err
		}
	}
	return t.Health()
}

// setProblem logs a lasting failure once.
func (t *Tail) setProblem(problem error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case problem != nil && (t.problem == nil || t.problem.Error() != problem.Error()):
		t.config.Log.Error("cannot read from the database; retrying", "error", problem)
	case problem == nil && t.problem != nil:
		t.config.Log.Info("reading from the database again")
	}
	t.problem = problem
}
