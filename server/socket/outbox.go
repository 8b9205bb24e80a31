package socket

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/internal/budget"
)

const (
	// Past offerLimit the outbox declines what can be read again later. Past
	// queueLimit the peer is evicted. Queued frames are shared, not copied.
	offerLimit = 1 << 20
	queueLimit = 16 << 20
	// Offer alone never takes a queue past maxOfferedBytes. Beyond it, the socket's budget may close the connection too.
	maxOfferedBytes = offerLimit + MaxMessageBytes
	// The number of frames is limited too, because a tiny frame such as a pong takes more memory than its size.
	maxQueuedFrames = queueLimit / 32

	// A goroutine that fills the queue past this writes it out itself. That slows a fast publisher down to the rate of the writes.
	selfFlushBytes = 64 << 10
	maxWriteBytes  = 256 << 10
	// The account is told of the queue in steps of countStepBytes, not for every frame.
	countStepBytes = 8 << 10
	// bytesPerPlace is what a place in a queue takes, apart from its frame.
	bytesPerPlace = 24
)

var (
	writeBuffers = sync.Pool{New: func() any { return new([maxWriteBytes]byte) }}
	frameQueues  = sync.Pool{New: func() any { return new(frameQueue) }}
)

// CloseFrames are the last frames that a protocol sends when the outbox itself closes the connection.
type CloseFrames struct{ TooSlow, NoMemory, Stopping []byte }

// Outbox is a connection's queue of frames. None of its methods waits for the
// peer, and while idle it has no goroutine and no buffer.
type Outbox struct {
	group       *Group
	conn        net.Conn
	socket      *tcpConn
	closeFrames *CloseFrames
	account     *budget.Account

	// flushing keeps writes in the order in which their frames were taken.
	flushing sync.Mutex
	corked   atomic.Bool

	mu     sync.Mutex
	queue  *frameQueue
	queued int
	// counted is what the account has been told of the queue.
	counted   int
	scheduled bool
	closing   bool
	// answered is set once the connection's HTTP request has its response, and drained once a stopping
	// node has come to this connection. The close frame waits for both.
	answered, drained bool
	// hasCapacity, unless nil, is closed when a full queue has become short again.
	hasCapacity chan struct{}
	// readDeadline is when a connection that is closing is dropped, whatever its peer does.
	readDeadline time.Time
}

type frameQueue struct {
	frames [][]byte
	next   int
	// taken is how many bytes of frames[next] have been taken already.
	taken int
}

// Account counts all that the node holds for the connection.
func (o *Outbox) Account() *budget.Account { return o.account }

// Offer queues a frame unless the queue is long. The frame must never change.
func (o *Outbox) Offer(frame []byte) bool {
	o.mu.Lock()
	if o.queued >= offerLimit {
		o.mu.Unlock()
		return false
	}
	o.pushAndUnlock(frame, false)
	return true
}

// Cork keeps the frames that follow until they fill a write, or until Uncork. Otherwise a worker would write the first few alone.
func (o *Outbox) Cork() { o.corked.Store(true) }

// Uncork has the queue written.
func (o *Outbox) Uncork() {
	o.corked.Store(false)
	o.mu.Lock()
	if o.queue == nil {
		o.mu.Unlock()
		return
	}
	// A long queue is left to the workers too, unless they have not got to its last turn yet.
	o.writeAndUnlock(o.scheduled && o.queued >= selfFlushBytes)
}

// Send queues a frame that cannot wait, or evicts a peer that is too far behind to take it.
func (o *Outbox) Send(frame []byte) { o.send(frame, false) }

// SendNow is Send for a reply: it does not wait for the outbox's turn.
func (o *Outbox) SendNow(frame []byte) { o.send(frame, true) }

func (o *Outbox) send(frame []byte, now bool) {
	o.mu.Lock()
	frames := 0
	if q := o.queue; q != nil {
		frames = len(q.frames) - q.next
	}
	if overflows(o.account, o.queued, frames, frame) {
		o.mu.Unlock()
		o.closeSlow(o.group.metrics.TooSlow)
		return
	}
	o.pushAndUnlock(frame, now)
}

// overflows reports whether a queue of so many bytes and frames cannot take another frame.
func overflows(account *budget.Account, bytes, frames int, frame []byte) bool {
	return bytes+len(frame) > queueLimit || frames >= maxQueuedFrames || (bytes > maxOfferedBytes && !account.FitsSocket(len(frame)))
}

func (o *Outbox) pushAndUnlock(frame []byte, now bool) {
	if o.closing {
		o.mu.Unlock()
		return
	}
	o.push(frame)
	if !now && o.corked.Load() && o.queued < maxWriteBytes {
		o.mu.Unlock()
		return
	}
	o.writeAndUnlock(now || o.queued >= selfFlushBytes)
}

// writeAndUnlock writes the queue now, or makes sure that it has a turn.
func (o *Outbox) writeAndUnlock(now bool) {
	schedule := !o.scheduled
	o.scheduled = true
	o.mu.Unlock()
	if now {
		o.flush()
	} else if schedule {
		o.group.schedule(o)
	}
}

func (o *Outbox) push(frame []byte) {
	if o.queue == nil {
		o.queue, _ = frameQueues.Get().(*frameQueue)
	}
	o.queue.frames = append(o.queue.frames, frame)
	o.queued += len(frame)
}

// WaitForCapacity returns when Offer is worth trying again.
func (o *Outbox) WaitForCapacity(ctx context.Context) error {
	o.mu.Lock()
	if o.queued < offerLimit {
		o.mu.Unlock()
		return nil
	}
	if o.hasCapacity == nil {
		o.hasCapacity = make(chan struct{})
	}
	hasCapacity := o.hasCapacity
	o.mu.Unlock()
	select {
	case <-hasCapacity:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// flush writes what is queued. It runs on many goroutines, none of which may be ended by this connection.
func (o *Outbox) flush() { o.Guard(o.writeQueue) }

func (o *Outbox) writeQueue() {
	o.flushing.Lock()
	defer o.flushing.Unlock()
	if o.socket.congested.Load() {
		o.countQueue()
		return // No buffer is needed.
	}
	buffer, _ := writeBuffers.Get().(*[maxWriteBytes]byte)
	defer writeBuffers.Put(buffer)

	uncounted := false
	// A congested connection calls flush again when it has written its backlog.
	for more := true; more && !o.socket.congested.Load(); {
		var n, frames int
		var closing bool
		func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			n, frames = o.take(buffer[:])
			// While frames are left the outbox stays scheduled, because either this loop or the congested connection goes on with them.
			more = o.queue != nil
			o.scheduled, closing, uncounted = more, o.closing, o.counted != 0 || more
		}()

		if n > 0 {
			o.group.metrics.Frames.Add(float64(frames))
			o.group.metrics.Bytes.Add(float64(n))
			if _, err := o.conn.Write(buffer[:n]); err != nil {
				_ = o.socket.Close()
			}
		}
		if closing && !more && !o.socket.congested.Load() {
			o.endOutput()
		}
	}
	if uncounted {
		o.countQueue()
	}
}

// countQueue brings the account up to date. Only what a flush leaves behind is counted, so a peer that keeps up
// costs no accounting. Less than selfFlushBytes stays uncounted beyond the next turn.
func (o *Outbox) countQueue() {
	o.mu.Lock()
	defer o.mu.Unlock()
	held := 0
	if q := o.queue; q != nil {
		held = o.queued + q.taken + cap(q.frames)*bytesPerPlace
	}
	if change := held - o.counted; change != 0 && (held == 0 || max(change, -change) >= countStepBytes) {
		o.account.Add(change)
		o.counted = held
	}
}

// take moves the start of the queue into buffer, and returns how many bytes and whole frames that was.
func (o *Outbox) take(buffer []byte) (n, frames int) {
	q := o.queue
	if q == nil {
		return 0, 0
	}
	for q.next < len(q.frames) && n < len(buffer) {
		frame := q.frames[q.next]
		copied := copy(buffer[n:], frame[q.taken:])
		n += copied
		if q.taken += copied; q.taken == len(frame) {
			q.frames[q.next], q.taken = nil, 0
			q.next++
			frames++
		}
	}
	switch {
	case q.next == len(q.frames):
		q.frames, q.next = q.frames[:0], 0
		frameQueues.Put(q)
		o.queue = nil
	case q.next > len(q.frames)/2:
		left := copy(q.frames, q.frames[q.next:])
		clear(q.frames[left:])
		q.frames, q.next = q.frames[:left], 0
	}
	o.queued -= n
	o.announceCapacity()
	return n, frames
}

func (o *Outbox) announceCapacity() {
	if o.hasCapacity != nil && o.queued < offerLimit/2 {
		close(o.hasCapacity)
		o.hasCapacity = nil
	}
}

// everyPingInterval calls ping at every ping interval until the outbox is closing. Call stop then, to free the timer.
func (o *Outbox) everyPingInterval(ping func()) (stop func() bool) {
	interval := o.group.config.PingInterval
	o.mu.Lock()
	defer o.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(interval, func() {
		o.Guard(ping)
		o.mu.Lock()
		defer o.mu.Unlock()
		if !o.closing {
			timer.Reset(interval)
		}
	})
	return timer.Stop
}
