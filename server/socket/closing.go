package socket

import (
	"bytes"
	"crypto/tls"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// lingerTime lets the peer read the close frame. Closing with unread input would reset the connection.
	lingerTime = 2 * time.Second
	// maxLingerBytes is the most input that is thrown away meanwhile.
	maxLingerBytes = 2 * MaxMessageBytes
)

// Close ends the connection after what is queued and a last frame. The peer has two stall timeouts to take them.
func (o *Outbox) Close(last []byte) {
	o.mu.Lock()
	if !o.closing {
		o.closing = true
		o.push(last)
	}
	o.mu.Unlock()
	o.dropWithin(2 * o.group.config.StallTimeout)
	o.flush()
}

// closeIfDrained sets answered or drained, and closes the connection if both are set.
func (o *Outbox) closeIfDrained(flag *bool) {
	o.mu.Lock()
	*flag = true
	due := o.answered && o.drained
	o.mu.Unlock()
	if due {
		o.Close(o.closeFrames.Stopping)
	}
}

// closeSlow closes a peer that does not keep up.
func (o *Outbox) closeSlow(drops prometheus.Counter) {
	if o.closeNext(o.closeFrames.TooSlow) {
		drops.Inc()
		o.group.log.Info("closing a socket that does not keep up", "peer", o.socket.RemoteAddr())
	}
}

// Evict closes the connection because the node needs its memory.
func (o *Outbox) Evict() {
	o.group.metrics.Evicted.Inc()
	o.group.log.Info("closing a socket that holds much of the memory", "peer", o.socket.RemoteAddr())
	o.closeNext(o.closeFrames.NoMemory)
	o.mu.Lock()
	behind := o.queued > maxWriteBytes
	o.mu.Unlock()
	if behind {
		o.abort() // The close frame is behind the rest of a large frame, which cannot be kept.
	}
	// This ends the reading goroutine, which frees the session.
	o.dropWithin(0)
}

// closeNext drops what the peer has not begun to receive, and closes the connection with a last frame.
func (o *Outbox) closeNext(last []byte) (wasOpen bool) {
	o.mu.Lock()
	if wasOpen = !o.closing; wasOpen {
		o.dropQueue()
		o.push(last)
	}
	o.mu.Unlock()
	if wasOpen {
		o.flush()
	}
	return wasOpen
}

// abort closes the connection with no close frame.
func (o *Outbox) abort() {
	o.mu.Lock()
	o.dropQueue()
	o.mu.Unlock()
	_ = o.socket.Close()
}

func (o *Outbox) dropQueue() {
	q := o.queue
	o.closing, o.queue, o.queued = true, nil, 0
	if q != nil && q.taken > 0 {
		o.push(bytes.Clone(q.frames[q.next][q.taken:]))
	}
	o.announceCapacity()
}

func (o *Outbox) endOutput() {
	if secure, ok := o.conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	_ = o.socket.CloseWrite()
	o.dropWithin(lingerTime)
}

// dropWithin makes the connection's reader fail after a time. The deadline only ever
// comes closer, or a peer could put it off for ever by having itself closed again.
func (o *Outbox) dropWithin(limit time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if deadline := time.Now().Add(limit); o.readDeadline.IsZero() || deadline.Before(o.readDeadline) {
		o.readDeadline = deadline
		_ = o.socket.SetReadDeadline(deadline)
	}
}

// finish must be the last call of the connection's reading goroutine. It returns
// when the peer has closed its side, or after lingerTime.
func (o *Outbox) finish() {
	if !o.account.IsOpen() {
		_ = o.socket.SetReadDeadline(time.Now().Add(lingerTime))
	}
	_, _ = io.CopyN(io.Discard, o.conn, maxLingerBytes)
	o.abort()
	o.account.Close()
	o.group.remove(o)
}
