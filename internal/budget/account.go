package budget

import (
	"context"
	"sync"
	"sync/atomic"

	"pgcast/internal/fair"
)

// maxPaging is how many of a connection's subscriptions may hold pages at once.
const maxPaging = 4

// Holder is the connection that an account belongs to.
type Holder interface {
	// Evict ends the connection, and soon frees what it holds. It must not wait for the peer.
	Evict()
}

// Account counts the bytes that are held for one connection or request.
type Account struct {
	node   *Node
	holder Holder
	// subject is that of the last token with one that the connection has used.
	subject atomic.Pointer[string]

	// held is written under mu.
	held   atomic.Int64
	mu     sync.Mutex
	closed bool
	// paging has an entry for each subscription that holds pages. It is made when first needed.
	paging chan struct{}
}

// Open returns an empty account. The caller must Close it.
func (n *Node) Open(holder Holder) *Account { return &Account{node: n, holder: holder} }

// SetSubject says whose connection this is. The subject must never change.
func (a *Account) SetSubject(subject *string) { a.subject.Store(subject) }

// Sender is whose connection this is, as far as that is known.
func (a *Account) Sender() fair.Sender {
	if subject := a.subject.Load(); subject != nil {
		return fair.Sender{Subject: *subject}
	}
	return fair.Sender{}
}

// Add counts bytes that are held already, or with a negative number releases them. It may be called
// under any lock, and reports whether the account is still open.
func (a *Account) Add(bytes int) (open bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.addLocked(int64(bytes))
	}
	return !a.closed
}

func (a *Account) addLocked(bytes int64) {
	held := a.held.Add(bytes)
	if evictable := held >= evictableBytes; evictable != (held-bytes >= evictableBytes) {
		a.node.setEvictable(a, evictable)
	}
	if a.node.held.Add(bytes) > a.node.limit && bytes > 0 {
		a.node.overdrawn.Notify()
	}
}

// HasSpare reports whether memory is plentiful enough to keep what could also be read again later. It may be called under any lock.
func (a *Account) HasSpare() bool {
	return a.held.Load() < a.node.accountLimit/2 && a.node.Held() < a.node.limit
}

// AwaitPages waits until few enough of the connection's subscriptions hold pages from the database.
// Without it, one that resumes a thousand topics would hold a thousand pages.
func (a *Account) AwaitPages(ctx context.Context) (done func(), err error) {
	a.mu.Lock()
	if a.paging == nil {
		a.paging = make(chan struct{}, maxPaging)
	}
	paging := a.paging
	a.mu.Unlock()
	select {
	case paging <- struct{}{}:
		return func() { <-paging }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// FitsSocket reports whether more bytes are within the account's own budget.
func (a *Account) FitsSocket(bytes int) bool {
	return a.held.Load()+int64(bytes) <= a.node.accountLimit
}

// Reserve counts bytes that are about to be held, or refuses them. It may evict, as [Node.MakeSpace] does.
func (a *Account) Reserve(bytes int) error {
	if bytes <= 0 {
		a.Add(bytes)
		return nil
	}
	if !a.FitsSocket(bytes) {
		return ErrSocketFull
	}
	a.Add(bytes)
	if a.node.MakeSpace() != nil || !a.IsOpen() {
		a.Add(-bytes)
		return ErrNodeFull
	}
	return nil
}

// IsOpen is false once the account has been closed or evicted.
func (a *Account) IsOpen() bool { return a.Add(0) }

// Close releases all that the account holds. Later calls of Add change nothing.
func (a *Account) Close() (wasOpen bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addLocked(-a.held.Load())
	wasOpen, a.closed = !a.closed, true
	return wasOpen
}
