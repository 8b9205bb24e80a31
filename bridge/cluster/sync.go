package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"pgcast/internal/wait"
)

const (
	syncTimeout      = 2 * time.Second
	handshakeTimeout = 5 * time.Second
	// A handshake is repeated, since the other nodes ignore this one until they have seen its row in realtime.nodes.
	handshakeInterval = 100 * time.Millisecond
)

// A syncWaiter is a request to all peers, which each answers once it has handled what came before.
type syncWaiter struct {
	number   uint64
	answered chan struct{}
}

// handshake follows the first call of setPeers, and returns once those nodes have answered. From then
// on they send to this one. If a node answers too late, a gap shows in its stream instead.
func (l *link) handshake(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	waiter := l.startSync()
	defer l.endSync(waiter)
	for pending := true; pending; {
		pending = wait.For(ctx, waiter.answered, handshakeInterval) && l.repeatSync(waiter)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inHandshake = false
	close(l.handshakeDone)
}

func (l *link) sync() {
	waiter := l.startSync()
	defer l.endSync(waiter)
	wait.For(context.Background(), waiter.answered, syncTimeout)
}

func (l *link) startSync() syncWaiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiter := syncWaiter{l.next(), make(chan struct{})}
	l.syncs = append(l.syncs, waiter)
	if l.settleSyncs(); len(l.syncs) > 0 {
		l.out.add(control(kindSync, uuid.Nil, waiter.number))
	}
	return waiter
}

// endSync forgets a request, so that none pile up when a peer keeps sending but never receives.
func (l *link) endSync(waiter syncWaiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncs = slices.DeleteFunc(l.syncs, func(other syncWaiter) bool { return other == waiter })
}

// settleSyncs completes the requests that every peer has answered, apart from peers that have left or are slow.
func (l *link) settleSyncs() {
	answered := l.counter
	for _, p := range l.peers {
		lastSign := p.heardAt
		if l.inHandshake {
			lastSign = p.listedAt
		}
		if !p.left && time.Since(lastSign) < slowAfter {
			answered = min(answered, p.synced)
		}
	}
	for len(l.syncs) > 0 && l.syncs[0].number <= answered {
		close(l.syncs[0].answered)
		l.syncs = l.syncs[1:]
	}
}

// repeatSync sends the request again, and reports true, unless it has been answered.
func (l *link) repeatSync(waiter syncWaiter) (pending bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if pending = slices.Contains(l.syncs, waiter); pending {
		l.heartbeat()
	}
	return pending
}
