package socket

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/internal/budget"
	"pgcast/internal/panics"
)

// ErrOverlap refuses a poll while another of the same client is waiting.
var ErrOverlap = errors.New("a client may have one request of each method at a time")

// Mailbox is the [Outbox] of a client that polls over HTTP, with the same limits. It holds
// WebSocket frames, so that they are shared with sockets, and so that a WebSocket can take over.
type Mailbox struct {
	group       *Group
	closeFrames *CloseFrames
	account     *budget.Account
	// successor is the WebSocket that has taken over. All calls are passed on to it.
	successor atomic.Pointer[Outbox]
	// over is closed when the mailbox has been dropped or handed over.
	over chan struct{}

	mu     sync.Mutex
	frames [][]byte
	queued int
	// closing is set once the last frame is queued, and ended together with over.
	polling, closing, ended bool
	// changed, unless nil, is closed when frames are added or removed.
	changed chan struct{}
	// absence drops a client that has stopped polling. It does not run during a poll.
	absence *time.Timer
}

// OpenMailbox admits a client that polls. The caller must call [Mailbox.Serve].
func (g *Group) OpenMailbox(closeFrames *CloseFrames) (*Mailbox, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.admit(); err != nil {
		return nil, err
	}
	// A mailbox costs its client only one request, so mailboxes must not be able to keep all sockets out.
	if 2*len(g.mailboxes) >= g.config.MaxSockets {
		return nil, ErrFull
	}
	m := &Mailbox{group: g, closeFrames: closeFrames, over: make(chan struct{})}
	m.account = g.memory.Open(m)
	m.absence = time.AfterFunc(g.config.StallTimeout, func() {
		g.metrics.Silent.Inc()
		m.Drop()
	})
	m.account.Add(socketBytes)
	g.mailboxes[m] = struct{}{}
	g.readers.Add(1)
	g.metrics.Connections.Inc()
	g.metrics.Sockets.Inc()
	return m, nil
}

// Serve calls ended, in the background, once the mailbox takes no more polls. If it
// was handed over, the caller must close its account when the WebSocket has closed.
func (m *Mailbox) Serve(ended func(handedOver bool)) {
	go func() {
		<-m.over
		handedOver := m.successor.Load() != nil
		m.Guard(func() { ended(handedOver) })
		if !handedOver {
			m.account.Close()
		}
		g := m.group
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.mailboxes, m)
		g.metrics.Sockets.Dec()
		g.readers.Done()
	}()
}

// Account counts all that the node holds for the client, apart from a successor's queue.
func (m *Mailbox) Account() *budget.Account { return m.account }

// locked calls own under the lock, unless there is a successor, which it returns.
func (m *Mailbox) locked(own func()) *Outbox {
	if next := m.successor.Load(); next != nil {
		return next
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.successor.Load()
	if next == nil {
		own()
	}
	return next
}

// Close ends the mailbox once the client has taken what is queued and a last frame.
func (m *Mailbox) Close(last []byte) {
	next := m.locked(func() {
		m.push(last)
		m.closing = true
	})
	if next != nil {
		next.Close(last)
	}
}

// Drop ends the mailbox at once, with whatever it holds. It leaves a successor alone.
func (m *Mailbox) Drop() { m.locked(m.end) }

// Evict drops the client because the node needs its memory.
func (m *Mailbox) Evict() {
	if next := m.locked(m.end); next == nil {
		m.group.metrics.Evicted.Inc()
	} else if next.account.Close() {
		next.Evict()
	}
}

// Guard is like [Outbox.Guard].
func (m *Mailbox) Guard(work func()) {
	if panics.Catch("connection", work) != nil {
		if next := m.locked(m.end); next != nil {
			next.abort()
		}
	}
}

// Poll waits for frames until ctx ends, and calls respond with their texts, of which there may be
// none. The texts are shared, and must not be changed. The end, closed, comes in a poll of its own:
// a client would act on it before it has handled the texts beside it.
func (m *Mailbox) Poll(ctx context.Context, respond func(texts [][]byte, closed bool) error) error {
	overlaps := false
	m.locked(func() {
		overlaps, m.polling = m.polling, true
		m.absence.Stop()
	})
	if overlaps {
		return ErrOverlap
	}
	m.await(ctx, func() bool { return len(m.frames) > 0 || m.closing })

	var texts [][]byte
	var closed bool
	defer m.locked(func() {
		if m.polling = false; closed {
			m.end()
		} else if !m.ended {
			m.absence.Reset(m.group.config.StallTimeout)
		}
	})
	m.locked(func() {
		count, size := 0, 0
		for ; count < len(m.frames) && size < offerLimit; count++ {
			texts, size = appendTexts(texts, m.frames[count]), size+len(m.frames[count])
		}
		m.remove(count)
		closed = m.closing && len(m.frames) == 0 && len(texts) == 0
		m.group.metrics.Frames.Add(float64(count))
		m.group.metrics.Bytes.Add(float64(size))
	})
	// If these frames are lost, no later one may follow them.
	closed = respond(texts, closed) != nil || closed
	return nil
}

// HandOver makes a WebSocket take the mailbox's place, frames and all. It fails if the mailbox has ended.
func (m *Mailbox) HandOver(ws *WebSocket) (done bool) {
	m.locked(func() {
		if done = !m.ended; !done {
			return
		}
		for _, frame := range m.frames {
			ws.Send(frame)
		}
		if m.closing {
			ws.Close(nil)
		}
		m.successor.Store(ws.Outbox)
		m.end()
	})
	return done
}

// end must be called under the lock.
func (m *Mailbox) end() {
	if !m.ended {
		m.closing, m.ended = true, true
		m.absence.Stop()
		m.remove(len(m.frames))
		close(m.over)
	}
}
