package cluster

import (
	"context"
	"time"

	"pgcast/internal/fair"
	"pgcast/internal/wait"
)

const (
	// On either transport a sender is held to peakBytesPerSecond, so it never has much more than one large message queued.
	peakBytesPerSecond = 64 << 20
	peakBurst          = 50 * time.Millisecond
	// Packets in realtime.bus stay on disk until they are vacuumed, about a minute later. So the table has a second,
	// lower rate for each sender, which is split among the nodes. A sender may use tableBurst's worth of it at once.
	tableBurst = 48 * time.Second
	// maxQuotaWait is the longest that a sender is made to wait, before it is refused instead.
	maxQuotaWait = time.Second
)

// quotas keep one sender from filling the bus, which would make it drop everybody's messages.
type quotas struct {
	tableBytesPerSecond int
	peak, table         *fair.Meter
}

// Admit waits until a sender may put so many bytes on the bus, and counts them. It reports false
// if the sender has used its quota. On a lone node it returns at once.
func (b *bus) Admit(ctx context.Context, sender fair.Sender, bytes int) bool {
	if !b.Shared() {
		return true
	}
	debt, taken := b.quotas.peak.Take(sender, timeFor(bytes, peakBytesPerSecond), maxQuotaWait)
	if taken && b.table.presentPeers.Load() > 0 {
		var tableDebt time.Duration
		tableDebt, taken = b.quotas.table.Take(sender, b.tableCost(bytes), maxQuotaWait)
		debt = max(debt, tableDebt)
	}
	return taken && (debt == 0 || wait.Sleep(ctx, debt))
}

// Charge counts bytes that the other nodes have put on the bus at a sender's request.
func (b *bus) Charge(sender fair.Sender, bytes int) {
	if b.table.presentPeers.Load() > 0 {
		b.quotas.table.Charge(sender, b.tableCost(bytes))
	}
	b.quotas.peak.Charge(sender, timeFor(bytes, peakBytesPerSecond))
}

// tableCost is at most the size of a bucket, so that even the largest message can be sent by a sender who has been idle.
func (b *bus) tableCost(bytes int) time.Duration {
	nodes := int(b.table.presentPeers.Load()) + 1
	return min(timeFor(bytes*nodes, b.quotas.tableBytesPerSecond), tableBurst)
}

func timeFor(bytes, perSecond int) time.Duration {
	return time.Duration(bytes) * time.Second / time.Duration(perSecond)
}
