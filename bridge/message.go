package bridge

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"pgcast/bridge/cursor"
)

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
	// Before is set on the first message of a replay that was cut. It is the cursor for the older messages.
	Before string
	// Presence, if set, replaces the event and payload.
	Presence *PresenceChange

	// Kind is empty for a message. A row of realtime.signals has [KindRevoke], [KindChange] or [KindReload].
	Kind string
	// Seq is a stored row's number, and Xid the transaction that inserted it.
	Seq, Xid int64
	// Window is the range of rows that this one was read in, from which its cursor is made.
	Window *cursor.Window

	encoded atomic.Pointer[encodedMessage]
}

// The kinds of stored rows that are meant for the nodes, not for a topic's subscribers.
const (
	// KindRevoke asks for subscribers' permissions to be checked again.
	KindRevoke = "revoke"
	// KindChange is a captured row. The name of its topic is that of its table.
	KindChange = "change"
	// KindReload tells the subscribers of a watch that they have missed changes.
	KindReload = "reload"
	// KindMarker is a row that only moves the sequence.
	KindMarker = "marker"
)

// KindCommit marks a message that the node makes itself. It follows the last message of a read, for subscribers that apply whole transactions.
const KindCommit = "commit"

// KindMembers marks a message that the node makes itself. It lists a topic's members in answer to a client's request, whose id is in ID.
const KindMembers = "members"

// Commit returns the message which says that a topic has been delivered up to a snapshot.
func Commit(topic Topic, at cursor.Snapshot) *Message {
	return &Message{Topic: topic, Kind: KindCommit, Window: &cursor.Window{To: at}}
}

// OriginErased is the origin of a stored message whose payload realtime.forget has erased.
const OriginErased = -1

// Resumable reports whether the message came from the table in order, and so has a cursor.
func (m *Message) Resumable() bool { return m.Window != nil }

// Stored reports whether the message came from the table, and so can be read again.
func (m *Message) Stored() bool { return m.Resumable() || m.Replayed }

// Cursor returns the position just after a resumable message.
func (m *Message) Cursor() cursor.Cursor {
	if m.Kind == KindCommit {
		return cursor.At(m.Window.To)
	}
	return m.Window.After(m.Seq, m.Xid, m.Time.UnixMicro())
}

// CommittedBy reports whether a stored message is visible in a snapshot.
func (m *Message) CommittedBy(s *cursor.Snapshot) bool {
	return m.Seq <= s.Seq && (m.Seq <= s.Floor || !s.Running.Contains(m.Xid))
}

// Size is about how much memory the message holds.
func (m *Message) Size() int {
	size := len(m.Payload) + len(m.Envelope) + len(m.Topic.Name) + len(m.Event) + 256
	if m.Presence != nil {
		for _, member := range slices.Concat(m.Presence.Joins, m.Presence.Leaves) {
			size += member.Size()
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

// Unload frees the payload of a stored message that is not shared. The feed can load it again.
func (m *Message) Unload() {
	m.Payload = nil
	m.encoded.Store(nil)
}

// IsFlat reports whether JSON is a broadcast of the event with the user's fields beside
// "type" and "event", as Dart's client sends them. Such an envelope is stored whole, as the payload.
func IsFlat(text []byte, event string) bool {
	var isBroadcast, isEvent, hasFields bool
	gjson.ParseBytes(text).ForEach(func(name, value gjson.Result) bool {
		switch name.Str {
		case "type":
			isBroadcast = value.Str == "broadcast"
		case "event":
			isEvent = value.Type == gjson.String && value.Str == event
		case "payload", "meta":
		default:
			hasFields = true
		}
		return true
	})
	return isBroadcast && isEvent && hasFields
}

// ValidText replaces the invalid UTF-8 that a SQL_ASCII database lets through. Browsers close a socket that carries any.
func ValidText(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return bytes.ToValidUTF8(text, []byte("\uFFFD"))
}
