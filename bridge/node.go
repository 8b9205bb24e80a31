package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge/bus"
	"pgcast/internal/wait"
)

const (
	heartbeatInterval = time.Second
	heartbeatTimeout  = 2 * time.Second
)

// node keeps this bridge's row in realtime.nodes, and tells the bus which others there are.
type node struct {
	id      uuid.UUID
	started time.Time
	stats   func() any
	pool    *pgxpool.Pool
	log     *slog.Logger
	bus     *bus.Bus
	nats    *bus.NATS
	greeted chan struct{}
}

// SetStats names what each heartbeat stores, as JSON, in realtime.nodes.stats.
// The function must not block. Call it before Run.
func (b *Bridge) SetStats(stats func() any) { b.node.stats = stats }

// NodeID is this node's id in realtime.nodes. It is new at every start.
func (b *Bridge) NodeID() uuid.UUID { return b.node.id }

// Version is the module version or commit that this program was built from.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (b *Bridge) openNode(ctx context.Context, natsURL string) (err error) {
	n := &node{id: uuid.New(), started: time.Now(), pool: b.chores, log: b.log, greeted: make(chan struct{})}
	b.node = n
	var key []byte
	if err := n.pool.QueryRow(ctx, "select realtime._bus_key()").Scan(&key); err != nil {
		return fmt.Errorf("read the key of the bus: %w", err)
	}
	pool, err := b.AddPool(2)
	if err == nil && strings.TrimSpace(natsURL) != "" {
		n.nats, err = bus.DialNATS(natsURL, n.id, b.log)
	}
	if err == nil {
		n.bus, err = bus.New(bus.Config{Node: n.id, Key: key, Pool: pool, NATS: n.nats, Handler: otherNodes{&b.hub}, Metrics: b.Metrics, Log: b.log})
		b.hub.bus = n.bus
	}
	return err
}

func (n *node) run(ctx context.Context) error {
	// Twice: of two nodes that start together, at least one then sees the other and waits for it.
	n.heartbeat(ctx)
	n.heartbeat(ctx)
	var running sync.WaitGroup
	running.Go(func() { n.bus.Run(ctx) })
	running.Go(func() {
		n.bus.Greet(ctx)
		close(n.greeted)
	})
	for wait.Sleep(ctx, heartbeatInterval) {
		n.heartbeat(ctx)
	}
	running.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeatTimeout)
	defer cancel()
	if _, err := n.pool.Exec(ctx, "select realtime._node_stopped($1)", n.id); err != nil {
		n.log.Debug("this node's row is left to expire", "error", err)
	}
	return nil
}

// awaitGreeting returns once the other nodes send to this one, within a few seconds in any case.
func (n *node) awaitGreeting() { <-n.greeted }

// heartbeat changes nothing if it fails: a node that cannot see the list keeps the peers that it had.
func (n *node) heartbeat(ctx context.Context) {
	host, _ := os.Hostname()
	busKind := "postgres"
	if n.nats != nil {
		busKind = "nats"
	}
	var peers []bus.Peer
	// It is not cut short by a stop, or it might write the row again after that was removed.
	err := Transact(context.WithoutCancel(ctx), n.pool, heartbeatTimeout, func(batch *pgx.Batch) {
		batch.Queue("select peer, peer_host, silence, peer_bus = 'nats' from realtime._heartbeat($1, $2, $3, $4, $5, $6)",
			n.id, host, Version(), time.Since(n.started), busKind, n.encodeStats(),
		).Query(func(rows pgx.Rows) (err error) {
			peers, err = pgx.CollectRows(rows, pgx.RowToStructByPos[bus.Peer])
			return err
		})
	})
	if err != nil {
		n.log.Debug("a heartbeat failed", "error", err)
		return
	}
	n.bus.SetPeers(peers)
}

// encodeStats returns something that jsonb takes, whatever the statistics hold: they must not stop the heartbeat.
func (n *node) encodeStats() []byte {
	if n.stats == nil {
		return []byte("{}")
	}
	encoded, err := json.Marshal(n.stats())
	if err != nil {
		n.log.Debug("cannot encode this node's statistics", "error", err)
		return []byte("{}")
	}
	return bytes.ReplaceAll(encoded, []byte(`\u0000`), []byte(`\ufffd`))
}
