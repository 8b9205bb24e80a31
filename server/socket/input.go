package socket

import (
	"context"
	"runtime"
	"sync"
	"time"

	"pgcast/internal/budget"
)

const (
	// A socket that has been quiet is read at full speed for what its rate gives in readBurst.
	readBurst = 10 * time.Second
	// A socket that is this far into its burst lets other goroutines run between its messages.
	yieldAfter = time.Millisecond
	// A large message keeps a processor busy for long, and so do medium ones that follow one another within busyGap.
	largeMessageBytes, mediumMessageBytes = 64 << 10, 4 << 10
	busyGap                               = 100 * time.Millisecond
	// A turn is given up after this long for each byte. By then the handler is waiting, not computing.
	turnPerByte = 200 * time.Nanosecond
)

// ReadRate is how fast one socket is read. A client that sends faster is slowed down by TCP, and loses nothing.
type ReadRate struct{ BytesPerSecond, MessagesPerSecond int }

// Throttle slows down the reading of one connection. The zero value has its whole burst left.
type Throttle struct {
	// restedAt is the epoch nanosecond at which the whole burst is left again.
	restedAt int64
}

// SlowDown waits after a message until the connection may be read again.
func (g *Group) SlowDown(t *Throttle, messageBytes int) {
	cost := max(time.Duration(messageBytes)*time.Second/time.Duration(g.readRate.BytesPerSecond),
		time.Second/time.Duration(g.readRate.MessagesPerSecond))
	now := time.Now().UnixNano()
	// The upper bound is for a clock that is set back.
	used := min(max(time.Duration(t.restedAt-now), 0), readBurst) + cost
	t.restedAt = now + int64(used)
	if used > readBurst {
		time.Sleep(used - readBurst)
	} else if used > yieldAfter {
		runtime.Gosched()
	}
}

// InTurn calls handle for a client's message. The costly messages of one sender take turns
// on half of the processors, which leaves the others to everybody else.
func (g *Group) InTurn(t *Throttle, account *budget.Account, messageBytes int, handle func()) {
	if messageBytes >= largeMessageBytes || (messageBytes >= mediumMessageBytes && time.Now().UnixNano() < t.restedAt+int64(busyGap)) {
		sender := account.Sender()
		_ = g.processors.Acquire(context.Background(), sender, 1)
		release := sync.OnceFunc(func() { g.processors.Release(sender, 1) })
		defer release()
		defer time.AfterFunc(time.Duration(messageBytes)*turnPerByte, release).Stop()
	}
	if account.IsOpen() {
		handle()
	}
}
