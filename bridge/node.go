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
	busKind string
	nats    *bus.NATS
	greeted chan struct{}
	// strangers are the nodes on another kind of bus that have been reported.
	strangers map[uuid.UUID]bool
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
	if err := n.pool.QueryRow(ctx, "select realtime.bus_key()").Scan(&key); err != nil {
		return fmt.Errorf("read the key of the bus: %w", err)
	}
	var transport bus.Transport
	if strings.TrimSpace(natsURL) != "" {
		n.nats, err = bus.DialNATS(natsURL, n.id, b.log)
		n.busKind, transport = "nats", n.nats
	} else {
		var pool *pgxpool.Pool
		pool, err = b.AddPool(2)
		n.busKind, transport = "postgres", bus.Postgres(pool, n.id)
	}
	if err == nil {
		n.bus, err = bus.New(n.id, key, transport, otherNodes{&b.hub}, b.log)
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
	for Sleep(ctx, heartbeatInterval) {
		n.heartbeat(ctx)
	}
	running.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeatTimeout)
	defer cancel()
	if _, err := n.pool.Exec(ctx, "select realtime.node_stopped($1)", n.id); err != nil {
		n.log.Debug("this node's row is left to expire", "error", err)
	}
	return nil
}

// awaitGreeting returns once the other nodes send to this one, within a few seconds in any case.
func (n *node) awaitGreeting() { <-n.greeted }

type listedNode struct {
	bus.Peer
	BusKind string
}

// heartbeat changes nothing if it fails: a node that cannot see the list keeps the peers that it had.
func (n *node) heartbeat(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	host, _ := os.Hostname()
	var listed []listedNode
	var batch pgx.Batch
	batch.Queue("begin isolation level read committed")
	batch.Queue("select peer, peer_host, silence, peer_bus from realtime.heartbeat($1, $2, $3, $4, $5, $6)",
		n.id, host, Version(), time.Since(n.started), n.busKind, n.encodeStats(),
	).Query(func(rows pgx.Rows) (err error) {
		listed, err = pgx.CollectRows(rows, pgx.RowToStructByPos[listedNode])
		return err
	})
	batch.Queue("commit")
	if err := n.pool.SendBatch(ctx, &batch).Close(); err != nil {
		n.log.Debug("a heartbeat failed", "error", err)
		return
	}

	var peers []bus.Peer
	strangers := map[uuid.UUID]bool{}
	for _, other := range listed {
		if other.BusKind == n.busKind {
			peers = append(peers, other.Peer)
		} else if strangers[other.ID] = true; !n.strangers[other.ID] {
			n.log.Error("another node uses a different bus, so broadcasts and presence do not reach it; give all nodes the same PGCAST_NATS_URL",
				"node", other.ID, "host", other.Host, "its_bus", other.BusKind, "this_bus", n.busKind)
		}
	}
	n.strangers = strangers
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
