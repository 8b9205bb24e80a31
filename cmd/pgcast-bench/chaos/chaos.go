package chaos

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"pgcast/internal/wait"
)

// waitTimeout is how long anything may make no progress.
const waitTimeout = time.Minute

// Config describes a run.
type Config struct {
	Pgcast      string        `type:"existingfile" required:"" placeholder:"PATH" help:"The pgcast binary."`
	PostgresBin string        `type:"existingdir" placeholder:"DIR" help:"Directory of initdb and postgres, if not the installed ones."`
	Seed        uint64        `default:"1" help:"Decides the faults and what the writers do. Timing still varies."`
	Messages    int           `default:"20000" help:"Messages to commit, at least."`
	Rate        int           `default:"1000" help:"Messages a second, at most."`
	Faults      int           `default:"10" help:"Faults, spread evenly over the messages."`
	Soak        time.Duration `placeholder:"DURATION" help:"Run for this long instead, with connection churn and no restarts of nodes, and fail if a node's goroutines, files or memory grow."`
	SQL         string        `name:"sql" placeholder:"STATEMENTS" help:"Run after the install, for instance to break a function and see the check fail."`
}

func (c Config) validate() error {
	const maxMessages, minSoak = 50_000_000, 10 * time.Second
	switch {
	case c.Soak != 0 && c.Soak < minSoak:
		return fmt.Errorf("--soak must be at least %s", minSoak)
	case c.Messages < 1 || c.Messages > maxMessages || c.Rate < 1 || c.Faults < 0 || c.Faults > c.Messages:
		return fmt.Errorf("give a rate above 0, from 1 to %d messages, and no more faults than messages", maxMessages)
	}
	return nil
}

// A run is the state of one call of [Run].
type run struct {
	Config
	*cluster
	ledger      *ledger
	pace        *rate.Limiter
	clients     []*client
	receivers   []*receiver
	liveClients []*liveClient
	began       time.Time
	progress    io.Writer

	// acknowledged counts the messages whose commit a writer has seen.
	acknowledged atomic.Int64
	churned      atomic.Int64
}

// Run returns an error if the run could not be made. Broken promises are in the report.
func Run(ctx context.Context, config Config, progress io.Writer) (_ *Report, err error) {
	if config.Soak > 0 {
		config.Messages = int(config.Soak.Seconds() * float64(config.Rate))
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r := &run{Config: config, ledger: &ledger{}, pace: rate.NewLimiter(rate.Limit(config.Rate), maxBatch), progress: progress}
	if r.cluster, err = startCluster(ctx, config, abort); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.stop()) }()
	report, err := r.observe(ctx)
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	if err != nil || !report.Passed() {
		_, _ = io.WriteString(progress, r.logTails())
	}
	return report, err
}

func (r *run) observe(ctx context.Context) (*Report, error) {
	var listening sync.WaitGroup
	listenCtx, stopListening := context.WithCancel(ctx)
	defer listening.Wait()
	defer stopListening()
	if err := r.startReceivers(listenCtx, &listening); err != nil {
		return nil, err
	}
	if err := r.startClients(listenCtx, &listening); err != nil {
		return nil, err
	}

	r.began = time.Now()
	if err := r.startLiveClients(listenCtx, &listening); err != nil {
		return nil, err
	}
	report := &Report{Config: r.Config, Postgres: r.version, Faults: map[string]int{}}
	if err := r.writeUnderFaults(ctx, report); err != nil {
		return nil, err
	}
	if err := r.settle(ctx); err != nil {
		return nil, err
	}
	if err := r.checkLiveClients(ctx, report); err != nil {
		return nil, err
	}
	stopListening()
	listening.Wait()
	report.Took, report.Churned = time.Since(r.began), r.churned.Load()
	return report, r.check(ctx, report)
}

// writeUnderFaults writes the messages while it injects faults, and returns when both are over.
func (r *run) writeUnderFaults(ctx context.Context, report *Report) error {
	work, ctx := errgroup.WithContext(ctx)
	for i := range writers {
		work.Go(func() error { return r.write(ctx, r.random("writer", i), i < slowWriters) })
	}
	for i := range liveWriters {
		work.Go(func() error { return r.writeAccounts(ctx, r.random("live writer", i)) })
	}
	work.Go(func() error { return r.revokeHalfway(ctx) })
	work.Go(func() error { return r.injectFaults(ctx, report.Faults) })
	if r.Soak > 0 {
		for i := range churners {
			work.Go(func() error { return r.churn(ctx, r.random("churner", i)) })
		}
		work.Go(func() (err error) {
			report.Samples, err = r.sample(ctx)
			return err
		})
	}
	return work.Wait()
}

// settle ends each topic with one more message, and waits for it to get everywhere
// or for deliveries to cease. What is then still missing is lost.
func (r *run) settle(ctx context.Context) error {
	last := make([]number, len(topics))
	for topic := range topics {
		var err error
		if last[topic], err = r.sendUntilCommitted(ctx, topic, 1, 0); err != nil {
			return err
		}
	}
	for seen, since := 0, time.Now(); time.Since(since) < waitTimeout; {
		total, done := 0, true
		for _, w := range r.observers() {
			count, has := w.progress(last)
			total, done = total+count, done && has
		}
		if done {
			return nil
		}
		if total > seen {
			seen, since = total, time.Now()
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) observers() (all []*observer) {
	for _, c := range r.clients {
		all = append(all, &c.observer)
	}
	for _, receiver := range r.receivers {
		all = append(all, &receiver.observer)
	}
	return all
}

// done is how much of the run is over, from 0 to 1.
func (r *run) done() float64 {
	if r.Soak > 0 {
		return float64(time.Since(r.began)) / float64(r.Soak)
	}
	return float64(r.acknowledged.Load()) / float64(r.Messages)
}

func (r *run) awaitShare(ctx context.Context, share float64) error {
	for r.done() < share {
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// random gives each actor a stream of its own, which the others' timing cannot shift.
func (r *run) random(role string, index int) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %s %d", r.Seed, role, index))))
}

func (r *run) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(r.progress, "%6.1fs %s\n", time.Since(r.began).Seconds(), fmt.Sprintf(format, args...))
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func sleep(ctx context.Context, d time.Duration) error {
	wait.Sleep(ctx, d)
	return context.Cause(ctx)
}

// retry repeats an attempt until it succeeds or waitTimeout runs out.
func retry(ctx context.Context, attempt func() error) error {
	for deadline := time.Now().Add(waitTimeout); ; {
		err := attempt()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}
