// Package budget bounds the memory that clients make a node hold.
//
// Each connection has an [Account], and whatever is kept for it is counted there: the connection itself,
// its subscriptions, its presence, the message being read, and what waits to be written or stored.
// Past its own budget an account is refused more. Past the node's, the largest accounts are evicted.
package budget

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/internal/wait"
)

const (
	// An account under evictableBytes is never evicted: a node that is full of those refuses newcomers instead.
	evictableBytes = 128 << 10
	// checkInterval is how often the heap is looked at while the accounts are over the node's budget.
	checkInterval = 10 * time.Millisecond
)

var (
	// ErrSocketFull refuses what would take a connection past its budget.
	ErrSocketFull = errors.New("the connection holds too much of the server's memory")
	// ErrNodeFull refuses what the node has no memory for.
	ErrNodeFull = errors.New("the server is short of memory")
)

// Node is the budget of a node.
type Node struct {
	limit, accountLimit int64
	liveBytes           func() int64
	held                atomic.Int64
	overdrawn           wait.Wakeup

	// evicting lets one round of evictions run at a time.
	evicting sync.Mutex

	// mu may be taken under an account's lock.
	mu        sync.Mutex
	evictable map[*Account]struct{}
}

// New returns a budget that is enforced while [Node.Run] runs. liveBytes measures what the process really holds.
func New(limit, accountLimit int64, liveBytes func() int64) *Node {
	return &Node{limit: limit, accountLimit: accountLimit, liveBytes: liveBytes, overdrawn: wait.NewWakeup(), evictable: map[*Account]struct{}{}}
}

// Held is the sum of all accounts.
func (n *Node) Held() int64 { return n.held.Load() }

// Limit is the node's budget.
func (n *Node) Limit() int64 { return n.limit }

// Run evicts on behalf of [Account.Add], which cannot wait, until ctx ends.
func (n *Node) Run(ctx context.Context) {
	for {
		select {
		case <-n.overdrawn:
		case <-ctx.Done():
			return
		}
		for n.Held() > n.limit && wait.Sleep(ctx, checkInterval) {
			_ = n.MakeSpace()
		}
	}
}

// isOver reports whether the node is past its budget. A frame that is queued for many sockets counts for
// each, so the sum of the accounts can be far too high. The live heap must therefore be over half of the budget too.
// The collector measures it each time it has doubled, so that is noticed before it reaches the whole budget.
func (n *Node) isOver() bool { return n.Held() > n.limit && n.liveBytes() > n.limit/2 }

// MakeSpace evicts the largest accounts while the node is past its budget, and returns [ErrNodeFull] if that
// is not enough. The caller must hold no lock that a [Holder] needs.
func (n *Node) MakeSpace() error {
	if !n.isOver() {
		return nil
	}
	n.evicting.Lock()
	defer n.evicting.Unlock()
	if n.Held() <= n.limit {
		return nil
	}
	for _, account := range n.largestFirst() {
		// The margin keeps the next request from needing another round.
		if n.Held() <= n.limit-n.limit/16 {
			return nil
		}
		if account.Close() {
			account.holder.Evict()
		}
	}
	if n.Held() > n.limit {
		return ErrNodeFull
	}
	return nil
}

func (n *Node) largestFirst() []*Account {
	n.mu.Lock()
	accounts := slices.Collect(maps.Keys(n.evictable))
	n.mu.Unlock()
	sizes := make(map[*Account]int64, len(accounts))
	for _, account := range accounts {
		sizes[account] = account.held.Load()
	}
	slices.SortFunc(accounts, func(a, b *Account) int { return cmp.Compare(sizes[b], sizes[a]) })
	return accounts
}

func (n *Node) setEvictable(account *Account, evictable bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if evictable {
		n.evictable[account] = struct{}{}
	} else {
		delete(n.evictable, account)
	}
}
