package bridge

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	maxQueuedProbes = 50_000
	maxProbeBatch   = 64
	// ProbeTimeout is how long one policy may take.
	ProbeTimeout = 2 * time.Second
	// A batch is sized to take about this long, so that a slow policy holds up few others.
	probeBatchTime = 20 * time.Millisecond
	// cancelled is the SQLSTATE of a timeout.
	cancelled = "57014"
)

// ErrBusy means that a queue is full; a later attempt may succeed.
var ErrBusy = errors.New("too many requests are waiting for the database")

// Probe asks whether the policies on realtime.messages let a client read or write a private topic.
type Probe struct {
	Role, Subject string
	// Claims and Headers are JSON objects.
	Claims, Headers  string
	Topic, Extension string
	Write            bool
}

// PolicyError is a failure inside a policy, as opposed to a denial or a lost connection.
type PolicyError struct{ SQLState, Message string }

func (e *PolicyError) Error() string {
	return fmt.Sprintf("%s (SQLSTATE %s)", e.Message, e.SQLState)
}

// Temporary reports whether the policy was cut short, and so gave no answer.
func (e *PolicyError) Temporary() bool {
	class := e.SQLState[:2]
	return class == "57" || class == "53" || class == "40" || e.SQLState == "55P03" || e.SQLState == readOnly
}

type probeRequest struct {
	Probe
	abandoned <-chan struct{}
	allowed   bool
	result    chan error
}

// prober runs probes in batches on a pool of its own, so that a storm of joins cannot starve delivery.
type prober struct {
	pool  *pgxpool.Pool
	queue chan *probeRequest
}

// Allowed runs a probe. Its error is a *[PolicyError], [ErrBusy], or a failure to reach the database.
func (b *Bridge) Allowed(ctx context.Context, probe Probe) (bool, error) {
	if err := b.Health(); err != nil {
		// Not wrapped: the reader's timeout, as behind a pooler that waits for its server, is not this probe's.
		return false, errors.New(err.Error())
	}
	request := &probeRequest{Probe: probe, abandoned: ctx.Done(), result: make(chan error, 1)}
	select {
	case b.prober.queue <- request:
	default:
		return false, ErrBusy
	}
	select {
	case err := <-request.result:
		return request.allowed, err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// run adds a connection only when a batch is overdue:
// few connections with full batches cost the database least.
func (p *prober) run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	connections := make(chan struct{}, p.pool.Config().MaxConns)
	finished := make(chan time.Duration, cap(connections))
	size := 1
	for {
		batch := p.collect(ctx, size)
		if batch == nil {
			return nil
		}
		connections <- struct{}{}
		workers.Go(func() {
			began := time.Now()
			p.runBatch(ctx, batch)
			<-connections
			select {
			case finished <- time.Since(began) / time.Duration(len(batch)):
			default:
			}
		})
		select {
		case each := <-finished:
			size = int(min(max(probeBatchTime/(each+1), 1), maxProbeBatch))
		case <-time.After(probeBatchTime):
		}
		// In a storm, a moment's wait fills the next batch.
		if len(batch) > 1 && len(p.queue) < size {
			time.Sleep(time.Millisecond)
		}
	}
}

// collect waits for one request and takes what else is there, skipping those that nobody waits for any more.
func (p *prober) collect(ctx context.Context, size int) []*probeRequest {
	var batch []*probeRequest
	for len(batch) == 0 || (len(batch) < size && len(p.queue) > 0) {
		select {
		case request := <-p.queue:
			select {
			case <-request.abandoned:
			default:
				batch = append(batch, request)
			}
		case <-ctx.Done():
			return nil
		}
	}
	return batch
}

func (p *prober) runBatch(ctx context.Context, requests []*probeRequest) {
	for len(requests) > 0 {
		verdicts, err := p.ask(ctx, requests)
		switch {
		case err == nil:
			// The others used up some of the time of one that was cancelled, so it gets another turn.
			if last := len(verdicts) - 1; last > 0 && strings.HasPrefix(verdicts[last], cancelled) {
				verdicts = verdicts[:last]
			}
			for i, verdict := range verdicts {
				p.answer(requests[i], verdict)
			}
			requests = requests[len(verdicts):]
		case SQLState(err) != "" && len(requests) > 1:
			// An error that escapes the function may belong to one probe, which must fail alone.
			p.runBatch(ctx, requests[:len(requests)/2])
			requests = requests[len(requests)/2:]
		default:
			for _, request := range requests {
				request.result <- fmt.Errorf("probe: %w", err)
			}
			return
		}
	}
}

// ask returns the verdicts of at least the first request.
func (p *prober) ask(ctx context.Context, requests []*probeRequest) (verdicts []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var roles, claims, subjects, headers, topics, extensions []string
	var writes []bool
	for _, r := range requests {
		roles, claims, subjects, headers = append(roles, r.Role), append(claims, r.Claims), append(subjects, r.Subject), append(headers, r.Headers)
		topics, extensions, writes = append(topics, r.Topic), append(extensions, r.Extension), append(writes, r.Write)
	}
	var batch pgx.Batch
	batch.Queue("begin isolation level read committed")
	batch.Queue(fmt.Sprintf("set local statement_timeout = %d", ProbeTimeout.Milliseconds()))
	batch.Queue("select realtime._check_policies($1, $2, $3, $4, $5, $6, $7)", roles, claims, subjects, headers, topics, extensions, writes).
		QueryRow(func(row pgx.Row) error { return row.Scan(&verdicts) })
	batch.Queue("rollback")
	err = p.pool.SendBatch(ctx, &batch).Close()
	return verdicts, err
}

func (p *prober) answer(r *probeRequest, verdict string) {
	r.allowed = verdict == "allowed"
	state, message, failed := strings.Cut(verdict, " ")
	if !failed {
		r.result <- nil
		return
	}
	// The function reports this error as a value, so the pool has not seen it.
	if state == readOnly {
		p.pool.Reset()
	}
	r.result <- &PolicyError{SQLState: state, Message: message}
}
