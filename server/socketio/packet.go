package socketio

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"

	"pgcast/server/session"
)

// Engine.IO's packet types.
const (
	engineClose   = '1'
	enginePing    = '2'
	enginePong    = '3'
	engineMessage = '4'
	engineUpgrade = '5'
	engineNoop    = '6'
)

// Socket.IO's packet types, which follow engineMessage.
const (
	packetConnect     = '0'
	packetDisconnect  = '1'
	packetEvent       = '2'
	packetBinaryEvent = '5'
	packetBinaryAck   = '6'
)

const (
	maxAckDigits      = 18
	maxNamespaceBytes = 1000
)

var errBinary = session.Invalid("Binary data cannot be sent over Socket.IO; send JSON")

// packet is <type>[<attachments>-][/<namespace>,][<ack id>][<JSON>].
type packet struct {
	kind byte
	// namespace is empty for the main one, and ackID if no answer is wanted.
	namespace, ackID string
	data             gjson.Result
}

func decodePacket(text []byte) (packet, error) {
	if len(text) == 0 {
		return packet{}, session.Invalid("A packet must start with its type")
	}
	p, rest := packet{kind: text[0]}, text[1:]
	switch p.kind {
	case packetBinaryAck:
		return packet{}, errBinary
	case packetBinaryEvent: // It is read as far as its ack id, so that the refusal is its answer.
		_, rest, _ = bytes.Cut(rest, []byte("-"))
	}
	if bytes.HasPrefix(rest, []byte("/")) {
		var namespace []byte
		if namespace, rest, _ = bytes.Cut(rest, []byte(",")); len(namespace) > maxNamespaceBytes {
			return packet{}, session.Invalid("The namespace is over %d bytes", maxNamespaceBytes)
		} else if len(namespace) > 1 {
			p.namespace = strings.ToValidUTF8(string(namespace), "\uFFFD")
		}
	}
	digits := len(rest) - len(bytes.TrimLeft(rest, "0123456789"))
	if digits > maxAckDigits {
		return packet{}, session.Invalid("An ack id is over %d digits", maxAckDigits)
	}
	switch p.ackID, rest = string(rest[:digits]), rest[digits:]; {
	case p.kind == packetBinaryEvent:
		return p, errBinary
	case len(rest) == 0:
		return p, nil
	}
	if err := session.CheckJSON("packet", rest); err != nil {
		return p, err
	}
	p.data = gjson.ParseBytes(rest)
	return p, nil
}
