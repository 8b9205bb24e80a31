package phoenix

import (
	"bytes"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/server/socket"
)

// begin starts a text frame; the payload follows, and then end.
func (v version) begin(joinRef, reference ref, topic, event string, payloadSize int) socket.Frame {
	f := socket.NewFrame(len(joinRef) + len(reference) + len(topic) + len(event) + payloadSize + 50)
	if v == v2 {
		f = appendAll(f, "[", string(joinRef), ",", string(reference), ",")
		return appendAll(gjson.AppendJSONString(f, topic), `,"`, event, `",`)
	}
	f = gjson.AppendJSONString(appendAll(f, `{"ref":`, string(reference), `,"topic":`), topic)
	return appendAll(f, `,"event":"`, event, `","payload":`)
}

func (v version) end(f socket.Frame) []byte {
	if v == v2 {
		return append(f, ']').Text()
	}
	return append(f, '}').Text()
}

// frame returns a text frame. event must need no escaping, and payload must be JSON.
func (v version) frame(joinRef, reference ref, topic, event, payload string) []byte {
	return v.end(append(v.begin(joinRef, reference, topic, event, len(payload)), payload...))
}

func appendAll(to []byte, texts ...string) []byte {
	for _, text := range texts {
		to = append(to, text...)
	}
	return to
}

// object returns the JSON object of names and their string values, given in turn.
func object(namesAndValues ...string) string {
	text := []byte{'{'}
	for i, word := range namesAndValues {
		if i > 0 {
			text = append(text, ",:"[i%2])
		}
		text = gjson.AppendJSONString(text, word)
	}
	return string(append(text, '}'))
}

// format is how one kind of client gets messages.
type format struct {
	version version
	// prefix precedes a topic's name on the wire.
	prefix string
	// cursors is set for clients that resume.
	cursors *cursor.Codec
}

func (f format) resumes() bool { return f.cursors != nil }

// encode returns the frame that all clients of the format share.
func (f format) encode(m *bridge.Message) []byte { return f.encodeFor(noRef, m) }

func (f format) encodeFor(joinRef ref, m *bridge.Message) []byte {
	topic := f.prefix + m.Topic.Name
	if m.Presence != nil {
		return f.version.presence(joinRef, topic, m.Presence)
	}
	var position string
	if f.resumes() && m.Resumable() {
		position = f.cursors.For(m.Topic.Name, m.Topic.Private).Encode(m.Cursor())
	}
	if m.Kind == bridge.KindCommit {
		return f.version.frame(noRef, noRef, topic, "pgcast:commit", object("cursor", position))
	}
	about := m.Meta()
	about.Cursor = position
	meta := about.JSON()
	namesFit := f.version == v2 && max(len(topic), len(m.Event)) <= math.MaxUint8

	switch {
	case m.Binary && !namesFit:
		return nil
	case m.Binary && len(meta) > math.MaxUint8 && position == "":
		return binaryBroadcast(topic, m, shortMeta(m))
	case m.Binary && len(meta) > math.MaxUint8:
		// A long cursor follows in a frame of its own.
		return append(binaryBroadcast(topic, m, shortMeta(m)), f.version.checkpoint(noRef, topic, position)...)
	case m.Binary:
		return binaryBroadcast(topic, m, meta)
	case m.Envelope != nil:
		return f.version.frame(joinRef, noRef, topic, "broadcast", withMeta(m.Envelope, meta))
	case isFlat(m):
		return f.version.frame(joinRef, noRef, topic, "broadcast", flat(m.Payload, meta))
	case namesFit && len(meta) <= math.MaxUint8 && isObject(m.Payload) && !m.Replayed && (m.Resumable() || m.ID == ""):
		return binaryBroadcast(topic, m, meta)
	}
	text := f.version.begin(joinRef, noRef, topic, "broadcast", len(m.Event)+len(m.Payload)+len(meta)+50)
	text = gjson.AppendJSONString(append(text, `{"type":"broadcast","event":`...), m.Event)
	text = append(append(text, `,"payload":`...), m.Payload...)
	if len(meta) > 0 {
		text = append(append(text, `,"meta":`...), meta...)
	}
	return f.version.end(append(text, '}'))
}

// isFlat is [bridge.IsFlat] behind a quick test that rules out most payloads without parsing them.
func isFlat(m *bridge.Message) bool {
	return m.FromClient && bytes.Contains(m.Payload, []byte("broadcast")) && bridge.IsFlat(m.Payload, m.Event)
}

// flat returns a stored envelope with the user's fields at the top, where Dart's client reads them. If it has
// no "payload", the whole envelope is repeated there, since another client may have sent this object as its payload.
func flat(envelope, meta []byte) string {
	text := withMeta(envelope, meta)
	if gjson.GetBytes(envelope, "payload").Exists() {
		return text
	}
	return `{"payload":` + string(envelope) + "," + text[1:]
}

// withMeta returns an envelope with our meta, if there is any, in place of its own. Of several
// events it keeps the last, which is the one that was checked: some parsers would take the first.
func withMeta(envelope, meta []byte) string {
	kept, event := append(make([]byte, 0, len(envelope)+len(meta)+10), '{'), ""
	gjson.ParseBytes(envelope).ForEach(func(name, value gjson.Result) bool {
		switch name.Str {
		case "meta", "ids": // supabase-js takes "ids" for a row change, and throws.
		case "event":
			event = value.Raw
		default:
			kept = appendAll(kept, name.Raw, ":", value.Raw, ",")
		}
		return true
	})
	if event != "" {
		kept = appendAll(kept, `"event":`, event, ",")
	}
	if len(meta) > 0 {
		kept = append(append(kept, `"meta":`...), meta...)
	}
	return string(bytes.TrimSuffix(kept, []byte(","))) + "}"
}

// isObject matters because Swift's client takes only objects in a binary frame.
func isObject(payload []byte) bool { return len(payload) > 0 && payload[0] == '{' }

// shortMeta returns a meta that fits the 255 bytes of a binary frame's field, by leaving out the cursors. A subject
// that is still too long is emptied, never shortened, since part of one subject could be another.
func shortMeta(m *bridge.Message) []byte {
	meta := m.Meta()
	meta.Before = ""
	if len(meta.JSON()) > math.MaxUint8 {
		meta.Sender = ""
	}
	return meta.JSON()
}

// binaryBroadcast is the kind, three lengths and the payload's encoding in a byte each, then topic, event, meta and payload.
func binaryBroadcast(topic string, m *bridge.Message, meta []byte) []byte {
	const kindBroadcast = 4
	var isJSON byte
	if !m.Binary {
		isJSON = 1
	}
	f := socket.NewFrame(5 + len(topic) + len(m.Event) + len(meta) + len(m.Payload))
	f = append(f, kindBroadcast, byte(len(topic)), byte(len(m.Event)), byte(len(meta)), isJSON)
	f = append(appendAll(f, topic, m.Event), meta...)
	return append(f, m.Payload...).Binary()
}

func (v version) checkpoint(joinRef ref, topic, position string) []byte {
	return v.frame(joinRef, noRef, topic, "pgcast:cursor", object("cursor", position))
}

func (v version) presence(joinRef ref, topic string, change *bridge.PresenceChange) []byte {
	if change.Snapshot {
		size := 0
		for _, member := range change.Joins {
			size += len(member.Key) + len(member.Subject) + len(member.State) + len(member.Ref) + len(member.PreviousRef) + 75
		}
		return v.end(appendMembers(v.begin(joinRef, noRef, topic, "presence_state", size), change.Joins))
	}
	f := v.begin(joinRef, noRef, topic, "presence_diff", 256)
	f = appendMembers(append(f, `{"joins":`...), change.Joins)
	f = appendMembers(append(f, `,"leaves":`...), change.Leaves)
	return v.end(append(f, '}'))
}

// appendMembers writes {"<key>":{"metas":[…]},…}.
func appendMembers(to []byte, members []*bridge.Member) []byte {
	// Each member points to the next with its key, and each key to its first.
	next, first := make([]int, len(members)), make(map[string]int, len(members))
	for i, member := range slices.Backward(members) {
		next[i], first[member.Key] = first[member.Key], i
	}
	to = append(to, '{')
	for i, member := range members {
		if first[member.Key] != i {
			continue
		}
		to = appendMeta(append(gjson.AppendJSONString(to, member.Key), `:{"metas":[`...), member)
		for same := next[i]; same != 0; same = next[same] {
			to = appendMeta(append(to, ','), members[same])
		}
		to = append(to, "]},"...)
	}
	return append(bytes.TrimSuffix(to, []byte(",")), '}')
}

// appendMeta writes the member's state with our refs and subject in place of any that it has.
func appendMeta(to []byte, member *bridge.Member) []byte {
	to = appendAll(to, `{"phx_ref":"`, member.Ref, `"`)
	if member.PreviousRef != "" {
		to = appendAll(to, `,"phx_ref_prev":"`, member.PreviousRef, `"`)
	}
	if member.Subject != "" {
		to = gjson.AppendJSONString(append(to, `,"presence_subject":`...), member.Subject)
	}
	has := func(text string) bool { return bytes.Contains(member.State, []byte(text)) }
	if bytes.HasPrefix(member.State, []byte(`{"`)) && !has("phx_ref") && !has("presence_subject") && !has(`\u`) {
		return append(append(to, ','), member.State[1:]...)
	}
	gjson.ParseBytes(member.State).ForEach(func(name, value gjson.Result) bool {
		if name.Str != "phx_ref" && name.Str != "phx_ref_prev" && name.Str != "presence_subject" {
			to = appendAll(to, ",", name.Raw, ":", value.Raw)
		}
		return true
	})
	return append(to, '}')
}
