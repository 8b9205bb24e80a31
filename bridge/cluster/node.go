package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"pgcast/internal/database"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	heartbeatTimeout = 2 * time.Second
	// A node that is alone and has had nothing new to report for quietAfter sends
	// a heartbeat only every quietInterval. realtime._node_silence allows for that.
	quietAfter    = 10 * time.Second
	quietInterval = 30 * time.Second
)

// Config is what a node needs to join the cluster.
type Config struct {
	// Pool is for heartbeats and realtime.bus.
	Pool *database.Pool
	// NATSURL lists NATS servers, or is empty.
	NATSURL string
	// TableBytesPerSecond is what one sender may keep putting on realtime.bus, through all nodes together.
	TableBytesPerSecond int
	// Version is this program's, for realtime.nodes.
	Version string
	Metrics *metrics.Node
	Log     *slog.Logger
}

// Node is this process as a member of the cluster. It keeps its row in realtime.nodes, and is its end of the bus.
type Node struct {
	bus
	// ID is the node's id in realtime.nodes. It is new at every start.
	ID uuid.UUID

	config        Config
	started       time.Time
	natsTransport *natsTransport
	connected     chan struct{}
	// seq is the newest row number that the tail has seen. A starting node inserts a row,
	// so that a lone node goes back to frequent heartbeats and notices it.
	seq atomic.Int64

	// Only Run's goroutine uses these. reported is the last heartbeat that succeeded.
	reported              report
	reportedAt, changedAt time.Time
}

// report is the node's state at a heartbeat. While it stays the same, a lone node sends heartbeats less often.
type report struct {
	stats        string
	seq          int64
	alone, quiet bool
}

// Open returns a node that the others do not see until it is run. The caller must Close it.
func Open(ctx context.Context, config Config) (*Node, error) {
	var key []byte
	if err := config.Pool.QueryRow(ctx, "select realtime._bus_key()").Scan(&key); err != nil {
		return nil, fmt.Errorf("read the key of the bus: %w", err)
	}
	keys, err := newKeys(key)
	if err != nil {
		return nil, err
	}
	n := &Node{ID: uuid.New(), config: config, started: time.Now(), connected: make(chan struct{})}
	n.quotas = quotas{config.TableBytesPerSecond, fair.NewMeter(peakBurst), fair.NewMeter(tableBurst)}
	n.table = newLink(config, n.ID, keys, &table{pool: config.Pool, node: n.ID, asked: wait.NewWakeup()})
	n.links = []*link{n.table}
	if strings.TrimSpace(config.NATSURL) != "" {
		if n.natsTransport, err = dialNATS(config.NATSURL, n.ID, config.Log); err != nil {
			return nil, err
		}
		n.nats = newLink(config, n.ID, keys, n.natsTransport)
		n.links = append(n.links, n.nats)
	}
	return n, nil
}

// Close ends the connection to NATS, if there is one.
func (n *Node) Close() {
	if n.natsTransport != nil {
		n.natsTransport.conn.Close()
	}
}

// AwaitHandshake returns once the other nodes send to this one, or a few seconds after Run began.
func (n *Node) AwaitHandshake() { <-n.connected }

// Run gives handler what the other nodes send until ctx ends. Then it sends what is left, and leaves the cluster.
func (n *Node) Run(ctx context.Context, handler Handler) {
	for _, l := range n.links {
		l.handler = handler
	}
	heartbeat := func() { _ = panics.Catch("heartbeat", func() { n.heartbeat(ctx) }) }
	// With two heartbeats, at least one of two nodes that start together sees the other and waits for it.
	heartbeat()
	heartbeat()
	var running sync.WaitGroup
	running.Go(func() { n.onEachLink(func(l *link) { l.run(ctx) }) })
	running.Go(func() {
		n.onEachLink(func(l *link) { l.handshake(ctx) })
		close(n.connected)
	})
	for wait.Sleep(ctx, heartbeatInterval) {
		heartbeat()
	}
	running.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeatTimeout)
	defer cancel()
	if _, err := n.config.Pool.Exec(ctx, "select realtime._node_stopped($1)", n.ID); err != nil {
		n.config.Log.Debug("this node's row is left to expire", "error", err)
	}
}

// NoteProgress takes the newest number that the tail has seen.
func (n *Node) NoteProgress(seq int64) { n.seq.Store(seq) }

// heartbeat changes nothing if it fails: a node that cannot see the list keeps the peers that it had.
func (n *Node) heartbeat(ctx context.Context) {
	host, _ := os.Hostname()
	busKind := cmp.Or(n.nats, n.table).transport.name()
	now := report{stats: n.encodeStats(), seq: n.seq.Load()}
	if !n.reported.alone || now.stats != n.reported.stats || now.seq != n.reported.seq {
		n.changedAt = time.Now()
	}
	now.quiet = time.Since(n.changedAt) > quietAfter
	if now.quiet && n.reported.quiet && time.Since(n.reportedAt) < quietInterval {
		return
	}
	var peers []listedNode
	// Stopping does not cancel it. A cancelled statement might still run, and write the row again after its removal.
	err := database.Transact(context.WithoutCancel(ctx), n.config.Pool, heartbeatTimeout, func(batch *pgx.Batch) {
		batch.Queue(`select peer, peer_host, silence, peer_bus operator(pg_catalog.=) 'nats'
			from realtime._heartbeat(node => $1, host => $2, version => $3, uptime => $4, bus => $5, stats => $6, quiet => $7)`,
			n.ID, host, n.config.Version, time.Since(n.started), busKind, now.stats, now.quiet,
		).Query(func(rows pgx.Rows) (err error) {
			peers, err = pgx.CollectRows(rows, pgx.RowToStructByPos[listedNode])
			return err
		})
	})
	if err != nil {
		n.config.Log.Debug("a heartbeat failed", "error", err)
		return
	}
	now.alone = len(peers) == 0
	n.reported, n.reportedAt = now, time.Now()
	n.setPeers(peers)
}

// encodeStats always returns valid JSON, so that a bad statistic cannot stop the heartbeat.
func (n *Node) encodeStats() string {
	encoded, err := json.Marshal(n.config.Metrics.Stats())
	if err != nil {
		n.config.Log.Debug("cannot encode this node's statistics", "error", err)
		return "{}"
	}
	return string(encoded)
}
