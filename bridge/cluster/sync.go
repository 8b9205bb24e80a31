package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
)

const (
	syncTimeout      = 2 * time.Second
	handshakeTimeout = 5 * time.Second
	// A handshake is repeated, since a node takes none from one that it has yet to see in the list.
	handshakeInterval = 100 * time.Millisecond
)

// A syncWaiter is a request to all peers, which each answers once it has handled what came before.
type syncWaiter struct {
	number   uint64
	answered chan struct{}
}

func (l *link) handshake(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	waiter := l.startSync()
	defer l.endSync(waiter)
	for waiting := true; waiting; {
		select {
		case <-waiter.answered:
			waiting = false
		case <-ctx.Done():
			waiting = false
		case <-time.After(handshakeInterval):
			l.heartbeatNow()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inHandshake = false
	close(l.handshakeDone)
}

func (l *link) sync() {
	waiter := l.startSync()
	select {
	case <-waiter.answered:
	case <-time.After(syncTimeout):
		l.endSync(waiter)
	}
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

// endSync keeps requests from piling up behind a peer that is heard but does not hear.
func (l *link) endSync(waiter syncWaiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.syncs, waiter); i >= 0 {
		l.syncs = slices.Delete(l.syncs, i, i+1)
	}
}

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

func (l *link) heartbeatNow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heartbeat()
}
