package chaos

import (
	"fmt"
	"math"
	"sort"
	"sync"
)

// A number names a message. Numbers are given out just before the send, so they
// are also the run's clock: a message numbered from n on was sent after time n.
type number = int32

const never number = math.MaxInt32

type topic struct {
	name    string
	private bool
}

// topics includes public topics with the same names as private ones, whose messages must not mix.
var topics = func() (all []topic) {
	for i := range 12 {
		all = append(all, topic{fmt.Sprint("room:", i), true})
	}
	for _, twin := range all[:4] {
		all = append(all, topic{twin.name, false})
	}
	return all
}()

// A batch is the messages of one statement, numbered from first up to end.
type batch struct {
	first, end  number
	topic       int
	transaction *transaction
	// committed is filled in from the database at the end.
	committed bool
}

type transaction struct {
	// acknowledged is when the writer saw the commit succeed, or never.
	acknowledged number
}

// The ledger is every message that a writer tried to send.
type ledger struct {
	mu      sync.Mutex
	batches []*batch
	next    number
}

func (l *ledger) add(t *transaction, topic, size int) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := &batch{first: l.next, end: l.next + number(size), topic: topic, transaction: t}
	l.batches, l.next = append(l.batches, b), b.end
	return b
}

func (l *ledger) now() number {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

// find returns nil for a number that was never given out. The writers must have finished.
func (l *ledger) find(n number) *batch {
	if n < 0 || n >= l.next {
		return nil
	}
	return l.batches[sort.Search(len(l.batches), func(i int) bool { return l.batches[i].end > n })]
}
