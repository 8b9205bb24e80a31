package bridge

import (
	"slices"
	"sync/atomic"
	"time"

	"pgcast/bridge/cursor"
)

// Limits that the SQL package enforces too.
const (
	MaxPayloadBytes = 3_000_000
	MaxNameBytes    = 1000
)

// Topic is what messages are sent to. The public and the private topic of one name are separate.
type Topic struct {
	Name    string
	Private bool
}

// Message is a broadcast or a change of presence. Once published it is shared
// by every subscriber: never modify it.
type Message struct {
	Topic Topic
	Event string
	// Payload is valid JSON unless Binary is set.
	Payload []byte
	Binary  bool
	// ID is set for every stored message, and for others if their sender gave one.
	ID string
	// Envelope is the JSON object in which a client sent the event and payload,
	// for protocols that relay it as it was.
	Envelope []byte
	// FromClient tells a client's message from the database's. Sender is the subject of its token.
	FromClient bool
	Sender     string
	// Origin is the subscription that the message must not be echoed to, or 0.
	Origin int64
	// Time is when a stored message was inserted.
	Time     time.Time
	Replayed bool
	// Presence, if set, replaces the event and payload.
	Presence *PresenceChange

	// signal is the kind of a row that is meant for the bridge itself.
	signal   string
	seq, xid int64
	window   *cursor.Window
	encoded  atomic.Pointer[encodedMessage]
}

// Resumable reports whether the message came from the table in order, and so has a cursor.
func (m *Message) Resumable() bool { return m.window != nil }

// Cursor returns the position just after a resumable message.
func (m *Message) Cursor() cursor.Cursor { return m.window.After(m.seq, m.xid, m.Time.UnixMicro()) }

// CommittedBy reports whether a stored message was there to be read at a mark.
func (m *Message) CommittedBy(mark *cursor.Mark) bool {
	return m.seq <= mark.Seq &&
		(m.seq <= mark.Floor || !slices.ContainsFunc(mark.Running, func(r cursor.Range) bool { return r.First <= m.xid && m.xid < r.End }))
}

// Size is about how much memory the message holds.
func (m *Message) Size() int {
	size := len(m.Payload) + len(m.Envelope) + len(m.Topic.Name) + len(m.Event) + 256
	if m.Presence != nil {
		for _, member := range slices.Concat(m.Presence.Joins, m.Presence.Leaves) {
			size += member.size()
		}
	}
	return size
}

// Encoding is a wire format.
type Encoding struct {
	// Encode returns the bytes for the socket, or nil if the format cannot carry the message.
	Encode func(*Message) []byte
}

type encodedMessage struct {
	encoding *Encoding
	bytes    []byte
	next     *encodedMessage
}

// Encoded returns the message in a wire format, encoding it only the first time.
func (m *Message) Encoded(encoding *Encoding) []byte {
	first := m.encoded.Load()
	for known := first; known != nil; known = known.next {
		if known.encoding == encoding {
			return known.bytes
		}
	}
	// Losing a race here only repeats the work.
	bytes := encoding.Encode(m)
	m.encoded.CompareAndSwap(first, &encodedMessage{encoding, bytes, first})
	return bytes
}
