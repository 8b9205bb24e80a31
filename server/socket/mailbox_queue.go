package socket

import "context"

// Offer is like [Outbox.Offer].
func (m *Mailbox) Offer(frame []byte) (taken bool) {
	next := m.locked(func() {
		if taken = m.queued < offerLimit; taken {
			m.push(frame)
		}
	})
	return taken || (next != nil && next.Offer(frame))
}

// Cork and Uncork do nothing, since a poll takes all that is queued.
func (*Mailbox) Cork()   {}
func (*Mailbox) Uncork() {}

// Send is like [Outbox.Send].
func (m *Mailbox) Send(frame []byte) { m.send(frame, false) }

// SendNow is like [Outbox.SendNow].
func (m *Mailbox) SendNow(frame []byte) { m.send(frame, true) }

func (m *Mailbox) send(frame []byte, now bool) {
	next := m.locked(func() {
		if m.closing || !overflows(m.account, m.queued, len(m.frames), frame) {
			m.push(frame)
			return
		}
		m.group.metrics.TooSlow.Inc()
		m.remove(len(m.frames))
		m.push(m.closeFrames.TooSlow)
		m.closing = true
	})
	if next != nil {
		next.send(frame, now)
	}
}

// WaitForCapacity is like [Outbox.WaitForCapacity].
func (m *Mailbox) WaitForCapacity(ctx context.Context) error {
	m.await(ctx, func() bool { return m.queued < offerLimit })
	if next := m.successor.Load(); next != nil {
		return next.WaitForCapacity(ctx)
	}
	return ctx.Err()
}

// await returns when ready, which is called under the lock, is true, or there is a successor, or ctx has ended.
func (m *Mailbox) await(ctx context.Context, ready func() bool) {
	for ctx.Err() == nil {
		var changed chan struct{}
		m.locked(func() {
			if ready() {
				return
			}
			if m.changed == nil {
				m.changed = make(chan struct{})
			}
			changed = m.changed
		})
		if changed == nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// The caller of the methods below holds m.mu.

func (m *Mailbox) push(frame []byte) {
	if !m.closing {
		m.frames, m.queued = append(m.frames, frame), m.queued+len(frame)
		m.account.Add(len(frame) + bytesPerPlace)
		m.announceChange()
	}
}

func (m *Mailbox) remove(count int) {
	size := 0
	for _, frame := range m.frames[:count] {
		size += len(frame)
	}
	m.frames, m.queued = append([][]byte(nil), m.frames[count:]...), m.queued-size
	m.account.Add(-size - count*bytesPerPlace)
	m.announceChange()
}

func (m *Mailbox) announceChange() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}
