package authz

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/panics"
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

type probeRequest struct {
	Probe
	abandoned <-chan struct{}
	allowed   bool
	// took is this probe's part of its batches' time, which is charged to its user.
	took   time.Duration
	result chan error
}

// Run answers probes until ctx ends. It uses a further connection only when a batch is overdue,
// because few connections with full batches cost the database least.
func (a *Authorizer) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	connections := make(chan struct{}, a.pool.Size())
	finished := make(chan time.Duration, cap(connections))
	size := 1
	for {
		batch := a.collect(ctx, size)
		if batch == nil {
			return
		}
		connections <- struct{}{}
		workers.Go(func() {
			began := time.Now()
			if err := panics.Catch("authorizer", func() { a.runBatch(ctx, batch) }); err != nil {
				failUnanswered(batch, err)
			}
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
		// Under load, a moment's wait fills the next batch.
		if len(batch) > 1 && len(a.queue) < size {
			time.Sleep(time.Millisecond)
		}
	}
}

// failUnanswered gives an error to each request that has no result yet.
func failUnanswered(batch []*probeRequest, err error) {
	for _, request := range batch {
		select {
		case request.result <- err:
		default:
		}
	}
}

// collect waits for one request, and adds those that are already queued. It skips requests whose caller has given up.
func (a *Authorizer) collect(ctx context.Context, size int) []*probeRequest {
	var batch []*probeRequest
	for len(batch) == 0 || (len(batch) < size && len(a.queue) > 0) {
		select {
		case request := <-a.queue:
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

func (a *Authorizer) runBatch(ctx context.Context, requests []*probeRequest) {
	for len(requests) > 0 {
		verdicts, err := a.ask(ctx, requests)
		switch {
		case err == nil:
			// The timeout is for the whole batch, so a probe that timed out behind others is tried again.
			if last := len(verdicts) - 1; last > 0 && strings.HasPrefix(verdicts[last], cancelled) {
				verdicts = verdicts[:last]
			}
			for i, verdict := range verdicts {
				a.answer(requests[i], verdict)
			}
			requests = requests[len(verdicts):]
		case database.SQLState(err) != "" && len(requests) > 1:
			// An error that escapes the function may belong to one probe, which must fail alone.
			a.runBatch(ctx, requests[:len(requests)/2])
			requests = requests[len(requests)/2:]
		default:
			failUnanswered(requests, fmt.Errorf("probe: %w", err))
			return
		}
	}
}

// ask runs the probes in order. It may stop early, but unless it fails it returns at least one verdict.
func (a *Authorizer) ask(ctx context.Context, requests []*probeRequest) (verdicts []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, database.QueryTimeout)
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
	batch.Queue(`select realtime._check_policies(
		roles => $1, claims => $2, subjects => $3, headers => $4, topics => $5, extensions => $6, writes => $7)`,
		roles, claims, subjects, headers, topics, extensions, writes,
	).QueryRow(func(row pgx.Row) error { return row.Scan(&verdicts) })
	// The checks have undone their own work. The commit keeps only the connection's sandboxes, so it need not wait for the disk.
	batch.Queue("set local synchronous_commit = off")
	batch.Queue("commit")
	conn, err := a.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	began := time.Now()
	err = conn.SendBatch(ctx, &batch).Close()
	took := time.Since(began)
	if last := len(verdicts) - 1; last >= 0 && strings.HasPrefix(verdicts[last], cancelled) {
		requests = requests[last : last+1] // Only the probe that timed out is charged for the time.
	}
	for _, r := range requests {
		r.took += took / time.Duration(len(requests))
	}
	return verdicts, err
}

func (a *Authorizer) answer(r *probeRequest, verdict string) {
	r.allowed = verdict == "allowed"
	state, message, failed := strings.Cut(verdict, " ")
	if !failed {
		r.result <- nil
		return
	}
	// The server has become read-only. The SQL function returns that error as a value, so the pool has not seen it.
	if state == database.ReadOnly {
		a.pool.Reset()
		r.result <- fmt.Errorf("check a policy: %s", message)
		return
	}
	r.result <- &bridge.PolicyError{SQLState: state, Message: message}
}
