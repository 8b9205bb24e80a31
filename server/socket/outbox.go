package socket

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// Past offerLimit the outbox declines what can be read again later. Past
	// queueLimit the peer is dismissed. Queued frames are shared, not copied.
	offerLimit = 1 << 20
	queueLimit = 16 << 20
	// A pong has two bytes, and its place in the queue costs many times that.
	maxQueuedFrames = queueLimit / 32

	// Whoever queues past this writes it out too, which holds a publisher to the pace of the writes.
	selfFlushBytes = 64 << 10
	maxWriteBytes  = 256 << 10
	// lingerTime lets the peer read our last words: closing with unread input would reset the connection.
	lingerTime = 2 * time.Second
)

var (
	writeBuffers = sync.Pool{New: func() any { return new([maxWriteBytes]byte) }}
	frameQueues  = sync.Pool{New: func() any { return new(frameQueue) }}
)

// Farewells are a protocol's last frames for the cases that the outbox itself decides.
type Farewells struct{ TooSlow, Stopping []byte }

// Outbox is a connection's queue of frames. None of its methods waits for the
// peer, and while idle it has no goroutine and no buffer.
type Outbox struct {
	group     *Group
	conn      net.Conn
	wire      *wire
	farewells *Farewells

	// flushing keeps writes in the order in which their frames were taken.
	flushing sync.Mutex

	mu        sync.Mutex
	queue     *frameQueue
	queued    int
	scheduled bool
	closing   bool
	// A stopping node's farewell waits until the connection's HTTP request has been answered.
	answered, seenOff bool
	// room is closed when a full queue has room again.
	room chan struct{}
}

type frameQueue struct {
	frames [][]byte
	next   int
	// midFrame is true if only a part of frames[next] is left.
	midFrame bool
}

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

// Send queues a frame that cannot wait, or dismisses a peer that is too far behind to take it.
func (o *Outbox) Send(frame []byte) { o.send(frame, false) }

// SendNow is Send for a reply: it does not wait for the outbox's turn.
func (o *Outbox) SendNow(frame []byte) { o.send(frame, true) }

func (o *Outbox) send(frame []byte, now bool) {
	o.mu.Lock()
	if q := o.queue; o.queued+len(frame) > queueLimit || (q != nil && len(q.frames)-q.next >= maxQueuedFrames) {
		o.mu.Unlock()
		o.dismiss(o.group.metrics.TooSlow)
		return
	}
	o.pushAndUnlock(frame, now)
}

func (o *Outbox) pushAndUnlock(frame []byte, now bool) {
	if o.closing {
		o.mu.Unlock()
		return
	}
	o.push(frame)
	now = now || o.queued >= selfFlushBytes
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
	if o.room == nil {
		o.room = make(chan struct{})
	}
	room := o.room
	o.mu.Unlock()
	select {
	case <-room:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *Outbox) flush() {
	o.flushing.Lock()
	defer o.flushing.Unlock()
	if o.wire.congested.Load() {
		return // No buffer is needed.
	}
	buffer, _ := writeBuffers.Get().(*[maxWriteBytes]byte)
	defer writeBuffers.Put(buffer)

	// A congested wire calls flush when it has drained.
	for more := true; more && !o.wire.congested.Load(); {
		o.mu.Lock()
		n, frames := o.take(buffer[:])
		// While frames are left the outbox stays scheduled: whoever stops here is followed by the wire.
		more = o.queue != nil
		o.scheduled = more
		closing := o.closing
		o.mu.Unlock()

		if n > 0 {
			o.group.metrics.Frames.Add(float64(frames))
			o.group.metrics.Bytes.Add(float64(n))
			if _, err := o.conn.Write(buffer[:n]); err != nil {
				_ = o.wire.Close()
			}
		}
		if closing && !more && !o.wire.congested.Load() {
			o.endOutput()
		}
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
		copied := copy(buffer[n:], frame)
		n += copied
		if q.midFrame = copied < len(frame); q.midFrame {
			q.frames[q.next] = frame[copied:]
		} else {
			q.frames[q.next] = nil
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
	o.announceRoom()
	return n, frames
}

func (o *Outbox) announceRoom() {
	if o.room != nil && o.queued < offerLimit/2 {
		close(o.room)
		o.room = nil
	}
}

// Close ends the connection after what is queued and a last frame.
func (o *Outbox) Close(last []byte) {
	o.mu.Lock()
	if !o.closing {
		o.closing = true
		o.push(last)
	}
	o.mu.Unlock()
	o.flush()
}

// noteAndSeeOff sets answered or seenOff, and closes the connection if both are set.
func (o *Outbox) noteAndSeeOff(fact *bool) {
	o.mu.Lock()
	*fact = true
	due := o.answered && o.seenOff
	o.mu.Unlock()
	if due {
		o.Close(o.farewells.Stopping)
	}
}

// dismiss closes a peer that does not keep up, and drops what it has not begun to receive.
func (o *Outbox) dismiss(drops prometheus.Counter) {
	o.mu.Lock()
	wasOpen := !o.closing
	if wasOpen {
		o.dropQueue()
		o.push(o.farewells.TooSlow)
	}
	o.mu.Unlock()
	if wasOpen {
		drops.Inc()
		o.group.log.Info("closing a socket that does not keep up", "peer", o.wire.RemoteAddr())
		o.flush()
	}
}

// abort closes the connection with no last words.
func (o *Outbox) abort() {
	o.mu.Lock()
	o.dropQueue()
	o.mu.Unlock()
	_ = o.wire.Close()
}

func (o *Outbox) dropQueue() {
	q := o.queue
	o.closing, o.queue, o.queued = true, nil, 0
	if q != nil && q.midFrame {
		o.push(q.frames[q.next])
	}
	o.announceRoom()
}

func (o *Outbox) endOutput() {
	if secure, ok := o.conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	_ = o.wire.CloseWrite()
	_ = o.wire.SetReadDeadline(time.Now().Add(lingerTime))
}

// finish is the last act of the connection's reader. It returns when the peer
// has closed, or has been given its time to.
func (o *Outbox) finish() {
	_, _ = io.Copy(io.Discard, o.conn)
	o.abort()
	o.group.remove(o)
}

// everyPingInterval calls ping until the outbox is closing, after which stop frees the timer.
func (o *Outbox) everyPingInterval(ping func()) (stop func() bool) {
	interval := o.group.config.PingInterval
	o.mu.Lock()
	defer o.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(interval, func() {
		ping()
		o.mu.Lock()
		defer o.mu.Unlock()
		if !o.closing {
			timer.Reset(interval)
		}
	})
	return timer.Stop
}
