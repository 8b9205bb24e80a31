// Package bridge carries messages from the database to subscribers. It knows no wire protocol.
//
// The table is the truth and NOTIFY only a doorbell: the listener wakes the
// reader, the reader follows a cursor through the feed, and the hub hands each
// row to its topic's subscriptions. A subscription that falls behind reads the
// table for itself until it has caught up.
package bridge

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"pgcast/bridge/bus"
	"pgcast/bridge/cursor"
	"pgcast/internal/metrics"
	"pgcast/internal/wait"
)

// Config says how to reach the database.
type Config struct {
	DatabaseURL        string   `name:"database-url" env:"DATABASE_URL" placeholder:"URL" help:"The primary database, directly or through a pooler."`
	ListenURL          string   `name:"listen-url" placeholder:"URL" help:"A direct connection for LISTEN, if the database URL leads to a pooler. Without one the bridge polls."`
	NATSURL            string   `name:"nats-url" placeholder:"URL" help:"NATS servers, separated by commas, to carry broadcasts and presence between nodes. Without any, the database does."`
	Forward            []string `placeholder:"CHANNEL" help:"A NOTIFY channel to relay to the private topic of that name. May be repeated."`
	ProbeConnections   int32    `default:"8" help:"Connections that check policies, at most."`
	HistoryConnections int32    `default:"4" help:"Connections that read the past for replay, resume and clients that fell behind, at most."`
}

// Bridge is one node's connection to the database.
type Bridge struct {
	// Cursors encodes the cursors that clients hold.
	Cursors *cursor.Codec
	// Metrics is what every part of the node counts in.
	Metrics *metrics.Node

	log      *slog.Logger
	database *pgxpool.Config
	pools    []*pgxpool.Pool
	attached []func(context.Context) error
	chores   *pgxpool.Pool
	hub      hub
	node     *node
	reader   *reader
	listener *listener
	history  *Feed
	prober   *prober
	store    *store
	catchUps sync.WaitGroup
}

// Open connects and checks the installation. The caller must Close the bridge.
func Open(ctx context.Context, config Config, log *slog.Logger) (*Bridge, error) {
	if config.ProbeConnections < 1 || config.HistoryConnections < 1 {
		return nil, fmt.Errorf("PGCAST_PROBE_CONNECTIONS and PGCAST_HISTORY_CONNECTIONS must be at least 1, not %d and %d",
			config.ProbeConnections, config.HistoryConnections)
	}
	database, err := ParseURL("DATABASE_URL", config.DatabaseURL)
	if err != nil {
		return nil, err
	}
	database.ConnConfig.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		if n.SeverityUnlocalized == "WARNING" && n.Code == operatorWarning {
			log.Warn(n.Message, "hint", n.Hint)
		}
	}
	listen := database
	if config.ListenURL != "" {
		if listen, err = ParseURL("PGCAST_LISTEN_URL", config.ListenURL); err != nil {
			return nil, err
		}
	}

	forwarded, err := parseForwards(config.Forward)
	if err != nil {
		return nil, err
	}

	counts := metrics.New()
	b := &Bridge{Metrics: counts, log: log, database: database, hub: hub{rooms: map[Topic]*room{}, metrics: counts}}
	// A pool for each kind of work, so that none can starve another. Clients wait for these, so each keeps a connection.
	for _, pool := range []struct {
		config *pgxpool.Config
		size   int32
	}{{warming(database, preparePoll), 1}, {warming(database, rehearseResume), config.HistoryConnections}, {database, config.ProbeConnections}, {database, 3}} {
		if _, err := b.addPool(pool.config, 1, pool.size); err != nil {
			b.Close()
			return nil, err
		}
	}
	reads, history, probes, chores := b.pools[0], b.pools[1], b.pools[2], b.pools[3]
	key, err := checkInstallation(ctx, reads)
	if err != nil {
		b.Close()
		return nil, err
	}

	pace := &pacer{pool: reads, log: log, bell: wait.NewBell()}
	b.Cursors, b.chores, b.history = cursor.NewCodec(key), chores, NewFeed(history)
	b.reader = &reader{feed: NewFeed(reads), hub: &b.hub, pacer: pace, log: log, started: make(chan struct{})}
	b.reader.feed.pageRows = livePageRows
	b.reader.resetPools = b.resetPools
	b.listener = &listener{config: listen.ConnConfig, direct: config.ListenURL != "", pool: chores, pacer: pace, log: log}
	b.prober = &prober{pool: probes, queue: make(chan *probeRequest, maxQueuedProbes)}
	b.store = &store{pool: chores, pacer: pace, queue: make(chan storeRequest, maxQueuedStores)}
	b.listener.forwarder = newForwarder(forwarded, &b.hub)
	if err = b.listener.checkForwarding(ctx); err == nil {
		err = b.openNode(ctx, config.NATSURL)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// AddPool returns a pool that is reset and closed with the bridge's own. Call it before Run.
func (b *Bridge) AddPool(size int32) (*pgxpool.Pool, error) { return b.addPool(b.database, 0, size) }

func (b *Bridge) addPool(config *pgxpool.Config, keptOpen, size int32) (*pgxpool.Pool, error) {
	pool, err := newPool(config, keptOpen, size)
	if err == nil {
		b.pools = append(b.pools, pool)
	}
	return pool, err
}

// Attach gives Run more work to start and to wait for. Call it before Run.
func (b *Bridge) Attach(run func(context.Context) error) { b.attached = append(b.attached, run) }

// operatorWarning is the SQLSTATE of the SQL package's warnings that belong in the log.
// Others may come from users' policies, and hold anything.
const operatorWarning = "01PC0"

// Run works until ctx ends, reconnecting whenever it has to.
func (b *Bridge) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		// Joins and readiness wait for the reader, and so for whatever else brings messages.
		b.node.awaitGreeting()
		b.listener.forwarder.awaitListening(ctx)
		return b.reader.run(ctx)
	})
	group.Go(func() error { return b.listener.run(ctx) })
	group.Go(func() error { return b.prober.run(ctx) })
	group.Go(func() error { return b.store.run(ctx) })
	group.Go(func() error { return runUpkeep(ctx, b.chores, b.log) })
	group.Go(func() error { return b.node.run(ctx) })
	for _, run := range b.attached {
		group.Go(func() error { return run(ctx) })
	}
	return group.Wait()
}

// Close releases the connections, once Run has returned and every subscription is closed.
func (b *Bridge) Close() {
	b.catchUps.Wait()
	if b.node != nil && b.node.nats != nil {
		b.node.nats.Close()
	}
	for _, pool := range b.pools {
		pool.Close()
	}
}

func (b *Bridge) resetPools() {
	for _, pool := range b.pools {
		pool.Reset()
	}
}

// Health returns why the database cannot be read just now, or nil.
func (b *Bridge) Health() error { return b.reader.health() }

// Ready is like Health, but first waits for the reader to have started.
func (b *Bridge) Ready(ctx context.Context) error {
	if err := b.reader.awaitFirstMark(ctx); err != nil {
		return err
	}
	return b.Health()
}

// Publish delivers a message that is not stored, on every node.
func (b *Bridge) Publish(m *Message) {
	b.hub.bus.Broadcast(bus.Topic(m.Topic), m.encodeForBus)
	b.hub.publish(m)
}
