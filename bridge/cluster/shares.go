package cluster

import (
	"context"
	"time"

	"pgcast/internal/fair"
	"pgcast/internal/wait"
)

const (
	// A sender fills no bus faster than peakBytesPerSecond, and so has little more than one large message in its queue.
	peakBytesPerSecond = 64 << 20
	peakBurst          = 50 * time.Millisecond
	// What crosses on the table stays on the database's disk until it is vacuumed, about a minute later. So a sender
	// has a lasting rate there, which the nodes divide among them, and a burst of what that rate gives in tableBurst.
	tableBurst = 48 * time.Second
	// maxShareWait is the longest that a sender is made to wait, before it is refused instead.
	maxShareWait = time.Second
)

// shares keeps one sender from filling the bus, which would cost everybody messages.
type shares struct {
	tableBytesPerSecond int
	peak, table         *fair.Meter
}

func newShares(tableBytesPerSecond int) shares {
	return shares{tableBytesPerSecond, fair.NewMeter(peakBurst), fair.NewMeter(tableBurst)}
}

// Admit waits until a sender may put so many bytes on the bus, and counts them. It reports false
// if the sender has used its share. On a lone node it returns at once.
func (b *bus) Admit(ctx context.Context, sender fair.Sender, bytes int) bool {
	if !b.Shared() {
		return true
	}
	debt, taken := b.shares.peak.Take(sender, timeFor(bytes, peakBytesPerSecond), maxShareWait)
	if taken && b.table.presentPeers.Load() > 0 {
		var tableDebt time.Duration
		tableDebt, taken = b.shares.table.Take(sender, b.tableCost(bytes), maxShareWait)
		debt = max(debt, tableDebt)
	}
	return taken && (debt == 0 || wait.Sleep(ctx, debt))
}

// Charge counts bytes that the other nodes have put on the bus at a sender's request.
func (b *bus) Charge(sender fair.Sender, bytes int) {
	if b.table.presentPeers.Load() > 0 {
		b.shares.table.Charge(sender, b.tableCost(bytes))
	}
	b.shares.peak.Charge(sender, timeFor(bytes, peakBytesPerSecond))
}

// tableCost is capped, so that a message of any size passes a bucket that is full.
func (b *bus) tableCost(bytes int) time.Duration {
	nodes := int(b.table.presentPeers.Load()) + 1
	return min(timeFor(bytes*nodes, b.shares.tableBytesPerSecond), tableBurst)
}

func timeFor(bytes, perSecond int) time.Duration {
	return time.Duration(bytes) * time.Second / time.Duration(perSecond)
}
