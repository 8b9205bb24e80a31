// Package webhooks sends stored messages to HTTP endpoints, at least once.
//
// One node at a time is the enqueuer: it copies messages into a table of
// deliveries, in the transaction that moves its cursor. Every node has a
// dispatcher, which leases webhooks that have something due, sends outside any
// transaction, and records the attempts in batches. Nothing depends on a
// database session, so a pooler is fine, and a node may die at any point.
package webhooks

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge/feed"
	"pgcast/bridge/tail"
	"pgcast/internal/database"
	"pgcast/internal/metrics"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	// stopGrace is how long a stopping node waits for answers, and then for the database.
	stopGrace = 3 * time.Second
	// Looking for old deliveries reads the whole backlog, so it is done seldom.
	tidyInterval = 5 * time.Minute
	tidyPause    = 50 * time.Millisecond
	tidyTimeout  = time.Minute
)

// Config is the operator's side of webhooks. The endpoints are in the database.
type Config struct {
	Enabled bool          `name:"webhooks" default:"true" negatable:"" help:"Send webhooks. Turn it off on a copy of production that has production's keys."`
	Retries string        `name:"webhook-retries" default:"5s,1m,15m" help:"The pause before each retry of a webhook, or none."`
	Timeout time.Duration `name:"webhook-timeout" default:"15s" help:"Time allowed for each attempt at a webhook."`
	Allow   string        `name:"webhook-allow" placeholder:"CIDRS" help:"Private networks that webhooks may be sent to. dev allows loopback."`
}

// Service is one node's part in sending webhooks.
type Service struct {
	enabled    bool
	pool       *database.Pool
	log        *slog.Logger
	enqueuer   *enqueuer
	dispatcher *dispatcher
}

// New checks the settings. It uses up to three connections: to enqueue, to dispatch and to tidy.
// keys are those that the node accepts from clients, by which a copy of the database is noticed.
// The tail must be given [Service.Reached] as an observer.
func New(config Config, pool *database.Pool, node uuid.UUID, keys []string, counts *metrics.Node, log *slog.Logger) (*Service, error) {
	sender, err := newSender(config)
	if err != nil {
		return nil, err
	}
	d := newDispatcher(pool, node, newIdentity(pool.Address(), keys), sender, counts, log)
	e := &enqueuer{pool: pool, feed: feed.New(pool, feed.PageRows), node: node, changes: wait.NewWakeup(), queued: d.wakeup, log: log, pageRows: firstPageRows}
	return &Service{enabled: config.Enabled, pool: pool, log: log, enqueuer: e, dispatcher: d}, nil
}

// Reached wakes the service when there may be new messages.
func (s *Service) Reached(progress tail.Progress) {
	if progress.Advanced {
		s.enqueuer.changes.Notify()
		s.dispatcher.changedAt.Store(time.Now().UnixNano())
		s.dispatcher.changes.Notify()
	}
}

// Run works until ctx ends, and then finishes or releases what it has claimed.
func (s *Service) Run(ctx context.Context) error {
	if !s.enabled {
		s.log.Info("webhooks are off: none are sent, and messages expire without waiting for them")
		s.repeat(ctx, "select false from realtime._switch_webhooks_off()")
		return nil
	}
	var running sync.WaitGroup
	running.Go(func() { panics.Restart(ctx, "webhooks", s.enqueuer.run) })
	running.Go(func() { panics.Restart(ctx, "webhooks", s.dispatcher.run) })
	running.Go(func() { s.repeat(ctx, "select realtime._tidy_webhooks()") })
	running.Wait()
	s.dispatcher.sender.transport.CloseIdleConnections()
	return nil
}

// repeat runs a statement now and then, and again soon if it returns true.
func (s *Service) repeat(ctx context.Context, statement string) {
	trouble := wait.Trouble{Log: s.log, Message: "upkeep of webhooks failed; retrying"}
	for ctx.Err() == nil {
		var more bool
		err := panics.Try("webhooks", func() error { return database.TransactRow(ctx, s.pool, tidyTimeout, statement).Scan(&more) })
		switch {
		case trouble.Check(ctx, err):
		case more:
			wait.Sleep(ctx, tidyPause)
		default:
			wait.Sleep(ctx, tidyInterval)
		}
	}
}

// listItems splits a setting at commas and white space.
func listItems(setting string) []string {
	return strings.Fields(strings.ReplaceAll(setting, ",", " "))
}
