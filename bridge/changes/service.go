// Package changes is postgres_changes: it delivers captured rows, each checked for its subscriber.
//
// Triggers store the rows beside the messages. The tail only notes which tables had some. This
// package reads them on connections of its own, so that no check holds up a broadcast.
//
// In the order that things happen:
//
//   - A join's bindings are parsed (binding.go, filter.go) and checked against the database (plan.go).
//   - Its subscription (subscription.go) goes to a worker (worker.go), which reads rows for many subscriptions at once.
//   - Each batch of rows (batch.go, row.go) is paired with bindings through an index (match.go, index.go), checked
//     against policies and filters (visibility.go, check.go), and encoded once for all who see the same (render.go).
//   - A subscription that cannot take a row, or whose rows cannot be checked at present, leaves its worker
//     and catches up from the stored rows (backlog.go).
//   - Slow filters are kept from holding up other senders (quotas.go).
package changes

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"pgcast/bridge/hub"
	"pgcast/bridge/tail"
	"pgcast/internal/database"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const reconcileInterval = 10 * time.Second

// Service has a node's subscriptions to changes.
type Service struct {
	tail   *tail.Tail
	hub    *hub.Hub
	log    *slog.Logger
	quotas *fair.Database
	// Each kind of subscription has a worker of its own, and holds up none of the others.
	workers       map[workerKind]*worker
	behind, joins source
	planning      singleflight.Group
	// catchUpSlots limits how many subscriptions that are catching up hold a page of rows at one time.
	catchUpSlots chan struct{}
}

// workerKind sets apart the subscriptions with a filter that Postgres tests, and those of clients with no subject.
type workerKind struct{ filtered, anonymous bool }

// Pools are the connections of a [Service].
type Pools struct {
	// Plain and Filtered need one connection each. Behind is for subscribers that fell behind, and for anonymous clients' filters.
	Plain, Filtered, Behind, Joins *database.Pool
}

// New returns a service that works while it runs, provided that the tail calls [Service.Reached].
func New(pools Pools, quotas *fair.Database, t *tail.Tail, h *hub.Hub, counts *metrics.Node, log *slog.Logger) *Service {
	s := &Service{
		tail: t, hub: h, log: log, quotas: quotas,
		behind: newSource(pools.Behind, counts, runAlone), joins: newSource(pools.Joins, counts, runAlone),
		catchUpSlots: make(chan struct{}, pools.Behind.Size()),
	}
	s.workers = map[workerKind]*worker{
		{}:                                newWorker(newSource(pools.Plain, counts, s.runTogether), s.catchUp),
		{anonymous: true}:                 newWorker(newSource(pools.Plain, counts, s.runAnonymous), s.catchUp),
		{filtered: true}:                  newWorker(newSource(pools.Filtered, counts, s.runTogether), s.catchUp),
		{filtered: true, anonymous: true}: newWorker(newSource(pools.Behind, counts, s.runAnonymous), s.catchUp),
	}
	return s
}

// Reached takes the tail's progress.
func (s *Service) Reached(progress tail.Progress) {
	for _, w := range s.workers {
		w.reached(progress.Snapshot, progress.Tables)
	}
}

// Run works until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for _, w := range s.workers {
		workers.Go(func() { panics.Restart(ctx, "changes", w.run) })
	}
	panics.Restart(ctx, "changes", s.keepTriggers)
	workers.Wait()
}

// keepTriggers makes triggers follow the publication, and closes pauses, also for tables that no join names.
func (s *Service) keepTriggers(ctx context.Context) {
	// logged keeps a lasting problem from being logged each time.
	logged := map[uint32]string{}
	for wait.Sleep(ctx, reconcileInterval) {
		round, cancel := context.WithTimeout(ctx, reconcileTimeout)
		// If the database is away, the tail reports that.
		tables, _ := s.behind.find(round, wildcard, wildcard, "")
		for _, t := range tables {
			if t.Settled {
				delete(logged, t.Source)
			} else if err := s.behind.reconcile(round, t); err != nil && ctx.Err() == nil && logged[t.Source] != err.Error() {
				logged[t.Source] = err.Error()
				s.log.Warn("a table's triggers do not follow the publication yet", "table", t.Identity, "error", err)
			}
		}
		cancel()
	}
}
