package fair

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"pgcast/internal/wait"
)

const (
	// databaseBurst is the time that a sender who has been quiet may use at once.
	databaseBurst = 3 * time.Second
	// A sender may run one query of its own at a time, and this many requests that are batched with other senders'.
	batchedSlots = 64
	// maxWaiting bounds the requests that wait for a turn on a node.
	maxWaiting = 50_000
	// maxWait is below the 10 s after which clients give up on a reply.
	maxWait = 8 * time.Second
)

// ErrOverQuota means that a sender's turn did not come in time, because of what it has asked of the database before.
var ErrOverQuota = errors.New("the sender has used its quota of the database's time")

// Database gives each sender a quota of database time. A request gets its turn once the sender's earlier ones have
// ended and the sender is within its quota. It waits before it takes a connection, so that those stay free for others.
type Database struct {
	share            float64
	queries, batched *Slots
	meter            *Meter
	waiting          atomic.Int64
}

// NewDatabase lets each sender keep one connection busy for a share of the time: 0.2 is a fifth.
func NewDatabase(share float64) *Database {
	return &Database{share: share, queries: NewSlots(1), batched: NewSlots(batchedSlots), meter: NewMeter(time.Duration(float64(databaseBurst) / share))}
}

// Do runs a query in the sender's turn, and charges the sender for as long as that takes.
func (d *Database) Do(ctx context.Context, sender Sender, query func() error) error {
	return d.inTurn(ctx, sender, d.queries, func() (time.Duration, error) {
		began := time.Now()
		err := query()
		return time.Since(began), err
	})
}

// DoBatched is Do for work that shares a query with others' work, and returns its own part of the time.
func (d *Database) DoBatched(ctx context.Context, sender Sender, work func() (time.Duration, error)) error {
	return d.inTurn(ctx, sender, d.batched, work)
}

// Charge counts time that was spent for a sender outside its turns.
func (d *Database) Charge(sender Sender, took time.Duration) {
	d.meter.Charge(sender, time.Duration(float64(took)/d.share))
}

// InDebt reports whether the sender is over its quota.
func (d *Database) InDebt(sender Sender) bool { return d.meter.Debt(sender) > 0 }

func (d *Database) inTurn(ctx context.Context, sender Sender, slots *Slots, work func() (time.Duration, error)) error {
	if !sender.Trusted {
		if err := d.awaitTurn(ctx, sender, slots); err != nil {
			return err
		}
		defer slots.Release(sender, 1)
	}
	took, err := work()
	d.Charge(sender, took)
	return err
}

func (d *Database) awaitTurn(ctx context.Context, sender Sender, slots *Slots) error {
	if !d.InDebt(sender) && slots.TryAcquire(sender, 1) {
		return nil
	}
	defer d.waiting.Add(-1)
	if d.waiting.Add(1) > maxWaiting {
		return ErrOverQuota
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if slots.Acquire(ctx, sender, 1) != nil {
		return ErrOverQuota
	}
	if debt := d.meter.Debt(sender); debt > 0 && !wait.Sleep(ctx, debt) {
		slots.Release(sender, 1)
		return ErrOverQuota
	}
	return nil
}
