package bridge

import (
	"context"
	"encoding/json"
	"os"
	"runtime/debug"
	"time"

	"github.com/google/uuid"
)

const heartbeatInterval = time.Second

// identity is what realtime.nodes says about this node.
type identity struct {
	id    uuid.UUID
	stats func() any
}

// SetStats names what each heartbeat stores, as JSON, in realtime.nodes.stats.
// The function must not block. Call it before Run.
func (b *Bridge) SetStats(stats func() any) { b.hub.node.stats = stats }

// NodeID is this node's id in realtime.nodes. It is new at every start.
func (b *Bridge) NodeID() uuid.UUID { return b.hub.node.id }

// Version is the module version or commit that this program was built from.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// RunHeartbeat keeps this node's row in realtime.nodes fresh, and removes it when ctx ends.
func (b *Bridge) RunHeartbeat(ctx context.Context) error {
	host, _ := os.Hostname()
	started := time.Now()
	exec := func(ctx context.Context, query string, args ...any) {
		ctx, cancel := context.WithTimeout(ctx, 2*heartbeatInterval)
		defer cancel()
		if _, err := b.chores.Exec(ctx, query, args...); err != nil {
			b.log.Debug("a heartbeat failed", "error", err)
		}
	}
	for ok := true; ok; ok = Sleep(ctx, heartbeatInterval) {
		stats := []byte("{}")
		if b.hub.node.stats != nil {
			if encoded, err := json.Marshal(b.hub.node.stats()); err == nil {
				stats = encoded
			}
		}
		exec(ctx, "select from realtime.heartbeat($1, $2, $3, $4, 'postgres', $5)", b.NodeID(), host, Version(), time.Since(started), stats)
	}
	exec(context.WithoutCancel(ctx), "select realtime.node_stopped($1)", b.NodeID())
	return nil
}
