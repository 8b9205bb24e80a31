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
	"pgcast/internal/panics"
	"pgcast/server"
	"pgcast/server/admin"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/webhooks"
)

// operatorWarning is the SQLSTATE of the SQL package's warnings that belong in the log.
// Other warnings are not logged, since they may come from users' policies and contain private data.
const operatorWarning = "01PC0"

// minConnections leaves one each for LISTEN and the tail, and two to share.
const minConnections = 4

// pools are all of a node's connections to the database, except the one for LISTEN. The tail has
// one to itself. The others are shared, and no kind of work may take all of them.
type pools struct {
	tail, shared                                       *database.Pool
	history, policies, writes, upkeep, webhooks, admin *database.Pool
	changes                                            changes.Pools
}

func (n *nodeSettings) openPools(config *pgxpool.Config) (p pools, err error) {
	if n.MaxConnections < minConnections {
		return p, fmt.Errorf("PGCAST_MAX_CONNECTIONS must be at least %d, not %d", minConnections, n.MaxConnections)
	}
	if p.tail, err = database.NewPool(config, database.PoolOptions{Size: 1, KeptOpen: 1, Prepare: feed.PreparePoll}); err != nil {
		return p, err
	}
	if p.shared, err = database.NewPool(config, database.PoolOptions{Size: n.MaxConnections - 2, KeptOpen: 1}); err != nil {
		p.tail.Close()
		return p, err
	}
	// Work that can take long leaves one connection for heartbeats, the bus and test notifications, which use p.shared itself.
	work := p.shared.Share(p.shared.Size() - 1)
	p.policies = work.Share(work.Size() - 2)
	p.history = work.Share(work.Size() / 2)
	p.writes = work.Share(1)   // Clients' messages, which are stored in order.
	p.upkeep = work.Share(1)   // Upkeep, and reviews of watches.
	p.webhooks = work.Share(3) // To enqueue, to dispatch and to tidy.
	p.admin = work.Share(2)    // The dashboard, and scrapes of /metrics.
	rowChanges := work.Share(work.Size() - 2)
	p.changes = changes.Pools{Plain: rowChanges.Share(1), Filtered: rowChanges.Share(1), Behind: rowChanges.Share(2), Joins: rowChanges.Share(2)}
	return p, nil
}

func (p pools) reset() {
	p.tail.Reset()
	p.shared.Reset()
}

func (p pools) close() {
	p.tail.Close()
	p.shared.Close()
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
	heap.Pace()
	log, counts := n.logger(), metrics.New()
	slog.SetDefault(log) // Panics are logged there.
	if n.SenderDatabasePercent < 1 || n.SenderBusBytesPerSecond < 1 {
		return errors.New("PGCAST_SENDER_DATABASE_PERCENT and PGCAST_SENDER_BUS_BYTES_PER_SECOND must be above 0")
	}
	quotas := fair.NewDatabase(float64(n.SenderDatabasePercent) / 100)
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
		Pool: pools.tail, EchoPool: pools.shared, Listen: listen, ListenIsDirect: n.ListenURL != "",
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
		Pool: pools.shared, NATSURL: n.NATSURL, TableBytesPerSecond: n.SenderBusBytesPerSecond,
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
	authorizer := authz.New(pools.policies, quotas, reader.Health, log)
	watches, err := authz.LoadWatches(ctx, pools.history, reader.Health)
	if err != nil {
		return err
	}
	rowChanges := changes.New(pools.changes, quotas, reader, topics, counts, log)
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
			Bus: node, Quotas: quotas, Health: reader.Health, Metrics: counts, Log: log,
		},
		Memory: memory, Cursors: cursors, Rows: live.NewLoader(pools.policies), Ready: reader.Ready, AdminPool: pools.admin,
		Explain: func(ctx context.Context, tokens *auth.Authenticator, q admin.Question) (any, error) {
			q.PrivateOnly = n.Server.Sessions.PrivateOnly
			return diagnose.Explain(ctx, pools.admin, tokens, q)
		},
	})
	if err != nil {
		return err
	}

	// These outlast the server, so that clients get messages until their sockets are drained.
	delivering, stopDelivering := context.WithCancel(context.WithoutCancel(ctx))
	var delivery sync.WaitGroup
	startJob := func(name string, job func(context.Context)) {
		delivery.Go(func() { panics.Restart(delivering, name, job) })
	}
	delivery.Go(func() { node.Run(delivering, topics.BusHandler()) }) // It handles its own panics.
	startJob("tail", func(ctx context.Context) {
		// Joins and readiness wait for the tail, so starting it after the handshake makes them wait for the other nodes too.
		node.AwaitHandshake()
		reader.Run(ctx, topics, tail.ProgressFunc(rowChanges.Reached), tail.ProgressFunc(hooks.Reached),
			tail.ProgressFunc(func(p tail.Progress) { node.NoteProgress(p.Snapshot.Seq) }))
	})
	startJob("authorizer", authorizer.Run)
	startJob("watches", watches.Run)
	startJob("memory", memory.Run)
	startJob("store", messages.Run)
	startJob("upkeep", func(ctx context.Context) { store.RunUpkeep(ctx, pools.upkeep, log) })
	startJob("watches", func(ctx context.Context) { store.RunWatchReviews(ctx, pools.upkeep, log) })
	startJob("changes", rowChanges.Run)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stopDelivering()
		return srv.Run(ctx)
	})
	group.Go(func() error { return hooks.Run(ctx) })
	if n.MetricsAddr != "" {
		group.Go(func() error { return counts.Serve(delivering, n.MetricsAddr, pools.admin, log) })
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
