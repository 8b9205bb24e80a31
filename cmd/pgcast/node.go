package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"pgcast/bridge/authz"
	"pgcast/bridge/changes"
	"pgcast/bridge/cluster"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
	"pgcast/bridge/hub"
	"pgcast/bridge/live"
	"pgcast/bridge/store"
	"pgcast/bridge/tail"
	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/budget"
	"pgcast/internal/database"
	"pgcast/internal/fair"
	"pgcast/internal/heap"
	"pgcast/internal/metrics"
	"pgcast/server"
	"pgcast/server/admin"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/webhooks"
)

// operatorWarning is the SQLSTATE of the SQL package's warnings that belong in the log.
// Others may come from users' policies, and hold anything.
const operatorWarning = "01PC0"

// pools are all of a node's connections to the database, except the one for LISTEN.
// Each kind of work has its own pool, so that none can starve another.
type pools struct {
	tail, history, policies, writes, bus, webhooks, admin, status *pgxpool.Pool
	changes                                                       changes.Pools

	all []*pgxpool.Pool
}

func (n *nodeSettings) openPools(config *pgxpool.Config) (*pools, error) {
	if n.ProbeConnections < 1 || n.HistoryConnections < 1 {
		return nil, fmt.Errorf("PGCAST_PROBE_CONNECTIONS and PGCAST_HISTORY_CONNECTIONS must be at least 1, not %d and %d",
			n.ProbeConnections, n.HistoryConnections)
	}
	p := &pools{}
	for pool, options := range map[**pgxpool.Pool]database.PoolOptions{
		// Clients wait for these four, so each keeps a connection open.
		&p.tail:     {Size: 1, KeptOpen: 1, Prepare: feed.PreparePoll},
		&p.history:  {Size: n.HistoryConnections, KeptOpen: 1},
		&p.policies: {Size: n.ProbeConnections, KeptOpen: 1},
		&p.writes:   {Size: 3, KeptOpen: 1}, // Clients' messages, upkeep, heartbeats and test notifications.

		&p.bus:              {Size: 2}, // To read and to write.
		&p.changes.Plain:    {Size: 1},
		&p.changes.Filtered: {Size: 1},
		&p.changes.Behind:   {Size: 2},
		&p.changes.Joins:    {Size: 2},
		&p.webhooks:         {Size: 3}, // To enqueue, to dispatch and to tidy.
		&p.admin:            {Size: 2},
		&p.status:           {Size: 1}, // For scrapes of /metrics.
	} {
		var err error
		if *pool, err = database.NewPool(config, options); err != nil {
			p.close()
			return nil, err
		}
		p.all = append(p.all, *pool)
	}
	return p, nil
}

func (p *pools) reset() {
	for _, pool := range p.all {
		pool.Reset()
	}
}

func (p *pools) close() {
	for _, pool := range p.all {
		pool.Close()
	}
}

// parseURLs returns the settings for the pools, and those for LISTEN.
func (n *nodeSettings) parseURLs(log *slog.Logger) (pooled, listen *pgxpool.Config, err error) {
	if pooled, err = database.ParseURL("DATABASE_URL", n.DatabaseURL); err != nil {
		return nil, nil, err
	}
	pooled.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" && notice.Code == operatorWarning {
			log.Warn(notice.Message, "hint", notice.Hint)
		}
	}
	if n.ListenURL == "" {
		return pooled, pooled, nil
	}
	listen, err = database.ParseURL("PGCAST_LISTEN_URL", n.ListenURL)
	return pooled, listen, err
}

// run wires a node together, and serves until ctx ends. It calls listening once clients can connect.
func (n *nodeSettings) run(ctx context.Context, listening func(net.Addr) error) error {
	heap.SetFloor()
	log, counts := n.logger(), metrics.New()
	slog.SetDefault(log) // Panics are logged there.
	if n.SenderDatabasePercent < 1 || n.SenderBusBytesPerSecond < 1 {
		return errors.New("PGCAST_SENDER_DATABASE_PERCENT and PGCAST_SENDER_BUS_BYTES_PER_SECOND must be above 0")
	}
	shares := fair.NewDatabase(float64(n.SenderDatabasePercent) / 100)
	memory, err := budget.ForProcess(n.Memory)
	if err != nil {
		return err
	}
	counts.WatchMemory(memory.Held, memory.Limit())
	pooled, listen, err := n.parseURLs(log)
	if err != nil {
		return err
	}
	pools, err := n.openPools(pooled)
	if err != nil {
		return err
	}
	defer pools.close()

	reader, err := tail.New(ctx, tail.Config{
		Pool: pools.tail, EchoPool: pools.writes, Listen: listen.ConnConfig, ListenIsDirect: n.ListenURL != "",
		Forward: n.Forward, ResetPools: pools.reset, Metrics: counts, Log: log,
	})
	if err != nil {
		return err
	}
	cursorKey, err := feed.CheckInstallation(ctx, pools.tail)
	if err != nil {
		return err
	}
	node, err := cluster.Open(ctx, cluster.Config{
		Pool: pools.writes, BusPool: pools.bus, NATSURL: n.NATSURL, TableBytesPerSecond: n.SenderBusBytesPerSecond,
		Version: buildVersion(), Metrics: counts, Log: log,
	})
	if err != nil {
		return err
	}
	defer node.Close()

	cursors := cursor.NewCodec(cursorKey)
	topics := hub.New(hub.Config{
		Tail: reader, Bus: node, History: feed.New(pools.history, feed.PageRows), Policies: authz.NewRowFilter(pools.policies),
		Cursors: cursors, Metrics: counts,
	})
	defer topics.Close()
	messages := store.New(pools.writes, reader)
	authorizer := authz.New(pools.policies, shares, reader.Health, log)
	watches, err := authz.LoadWatches(ctx, pools.history, reader.Health)
	if err != nil {
		return err
	}
	rowChanges := changes.New(pools.changes, shares, reader, topics, counts, log)
	hooks, err := webhooks.New(n.Webhooks, pools.webhooks, node.ID, n.Server.Auth.Keys(), counts, log)
	if err != nil {
		return err
	}
	tokens, err := auth.New(n.Server.Auth, log)
	if err != nil {
		return err
	}
	srv, err := server.Listen(ctx, n.Server, server.Services{
		Services: session.Services{
			Auth: tokens, Permissions: authorizer, Watches: watches, Hub: topics, Store: messages, Changes: rowChanges,
			Bus: node, Memory: memory, Shares: shares, Health: reader.Health, Metrics: counts, Log: log,
		},
		Cursors: cursors, Rows: live.NewLoader(pools.policies), Ready: reader.Ready, AdminPool: pools.admin,
		Explain: func(ctx context.Context, q admin.Question) (any, error) {
			return diagnose.Explain(ctx, pools.admin, q.Authenticator, diagnose.Question{
				Credential: q.Credential, Topic: q.Topic, Write: q.Write, Presence: q.Presence, Headers: q.Headers,
				PrivateOnly: n.Server.Sessions.PrivateOnly,
			})
		},
	})
	if err != nil {
		return err
	}

	// These outlast the server, so that clients get messages until they are sent away.
	delivering, stopDelivering := context.WithCancel(context.WithoutCancel(ctx))
	var delivery sync.WaitGroup
	delivery.Go(func() { node.Run(delivering, topics.BusHandler()) })
	delivery.Go(func() {
		// Joins and readiness wait for the tail. This makes them wait for the other nodes too.
		node.AwaitHandshake()
		reader.Run(delivering, topics, tail.ProgressFunc(rowChanges.Reached), tail.ProgressFunc(hooks.Reached))
	})
	delivery.Go(func() { authorizer.Run(delivering) })
	delivery.Go(func() { watches.Run(delivering) })
	delivery.Go(func() { memory.Run(delivering) })
	delivery.Go(func() { messages.Run(delivering) })
	delivery.Go(func() { store.RunUpkeep(delivering, pools.writes, log) })
	delivery.Go(func() { store.RunWatchReviews(delivering, pools.writes, log) })
	delivery.Go(func() { rowChanges.Run(delivering) })

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stopDelivering()
		return srv.Run(ctx)
	})
	group.Go(func() error { return hooks.Run(ctx) })
	if n.MetricsAddr != "" {
		group.Go(func() error { return counts.Serve(delivering, n.MetricsAddr, pools.status, log) })
	}
	group.Go(func() error {
		log.Info("listening", "addr", srv.Addr().String())
		return listening(srv.Addr())
	})
	err = group.Wait()
	delivery.Wait()
	log.Info("stopped")
	return err
}
