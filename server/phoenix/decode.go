package phoenix

import (
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"pgcast/server/session"
)

// version is a wire format of the protocol.
type version uint8

const (
	v1 version = iota // JSON objects
	v2                // JSON arrays, and binary frames for broadcasts
)

// ref is a client's reference as JSON, so that it is echoed as it came.
type ref string

const (
	noRef ref = "null"
	// maxRefBytes keeps a join from storing a huge ref, and each reply from repeating it.
	maxRefBytes = 300
)

// address is what a reply repeats. It shares no memory with its frame, which it may outlive.
type address struct {
	joinRef, ref ref
	topic        string
}

// push is a frame from a client.
type push struct {
	address
	event string
	// payload is that of a text frame; broadcast that of a binary one.
	payload   gjson.Result
	broadcast *session.Broadcast
	// fault is set if the frame is invalid, but has an address to which the error can be sent.
	fault error
}

func decodeText(v version, data []byte) (push, error) {
	fault := session.CheckJSON("frame", data)
	p, err := splitText(v, data)
	switch {
	case fault == nil:
		return p, err
	case err == nil && p.joinRef.isValid() && p.ref.isValid() && utf8.ValidString(p.topic):
		return push{address: p.address, event: p.event, fault: fault}, nil
	default:
		return push{}, fault
	}
}

func (r ref) isValid() bool { return session.CheckJSON("ref", []byte(r)) == nil }

// splitText does not recurse, so it can take text that is not valid.
func splitText(v version, data []byte) (push, error) {
	var joinRef, reference, topic, event, payload gjson.Result
	frame := gjson.ParseBytes(data)
	if v == v2 {
		parts := []*gjson.Result{&joinRef, &reference, &topic, &event, &payload}
		count := 0
		frame.ForEach(func(_, part gjson.Result) bool {
			if count < len(parts) {
				*parts[count] = part
			}
			count++
			return count <= len(parts)
		})
		if !frame.IsArray() || count != len(parts) {
			return push{}, session.Invalid("With vsn 2.0.0 a text frame is the array [join_ref, ref, topic, event, payload]")
		}
	} else {
		if !frame.IsObject() {
			return push{}, session.Invalid("With vsn 1.0.0 a frame is an object with topic, event, payload and ref")
		}
		// The fields are read in one pass, because each call of Get could scan the payload again.
		for name, value := range frame.ForEach {
			switch name.Str {
			case "join_ref":
				joinRef = value
			case "ref":
				reference = value
			case "topic":
				topic = value
			case "event":
				event = value
			case "payload":
				payload = value
			}
		}
	}

	switch {
	case topic.Type != gjson.String || event.Type != gjson.String:
		return push{}, session.Invalid("A frame's topic and event must be strings")
	case max(len(joinRef.Raw), len(reference.Raw)) > maxRefBytes:
		return push{}, session.Invalid("A ref is over %d bytes", maxRefBytes)
	}
	return push{address: address{textRef(joinRef), textRef(reference), strings.Clone(topic.Str)}, event: event.Str, payload: payload}, nil
}

func textRef(value gjson.Result) ref {
	if !value.Exists() {
		return noRef
	}
	return ref(strings.Clone(value.Raw))
}

// decodeBinary reads a broadcast: the kind, five lengths and the payload's
// encoding in a byte each, then join_ref, ref, topic, event, meta and payload.
func decodeBinary(v version, data []byte) (push, error) {
	const kindBroadcast, headerSize = 3, 7
	switch {
	case v != v2:
		return push{}, session.Invalid("Binary frames need vsn 2.0.0")
	case len(data) < headerSize || data[0] != kindBroadcast:
		return push{}, session.Invalid("A binary frame must be a broadcast, of kind %d", kindBroadcast)
	}
	var fields [5]string
	rest := data[headerSize:]
	for i := range fields {
		size := int(data[1+i])
		if size > len(rest) || !utf8.Valid(rest[:size]) {
			return push{}, session.Invalid("A binary frame's fields must be UTF-8, and as long as its header says")
		}
		fields[i], rest = string(rest[:size]), rest[size:]
	}
	p := push{address: address{binaryRef(fields[0]), binaryRef(fields[1]), fields[2]}, event: "broadcast"}
	binary := data[6] == 0
	if !binary {
		p.fault = session.CheckJSON("payload", rest)
	}
	if p.fault == nil {
		p.broadcast = &session.Broadcast{Event: fields[3], Payload: rest, Binary: binary, PersistSeconds: persistSeconds(fields[4])}
	}
	return p, nil
}

func binaryRef(text string) ref {
	if text == "" {
		return noRef
	}
	return ref(gjson.AppendJSONString(nil, text))
}

// persistSeconds reads {"persist":true} or {"persist":{"ttl":60}}. A bad ttl comes out negative.
func persistSeconds(meta string) int {
	persist := gjson.Get(meta, "persist")
	ttl := persist.Get("ttl")
	switch {
	case persist.Type != gjson.True && !persist.IsObject():
		return 0
	case ttl.Type == gjson.Null:
		return session.MaxPersistSeconds
	}
	if seconds, ok := integer(ttl); ok && seconds > 0 {
		return int(seconds)
	}
	return -1
}

func (p push) asBroadcast() (*session.Broadcast, error) {
	if p.broadcast != nil || p.fault != nil {
		return p.broadcast, p.fault
	}
	return textBroadcast(p.payload)
}

// textBroadcast reads the payload of a text frame. Dart's client puts the user's
// fields beside "type" and "event", and then the whole is the payload.
func textBroadcast(envelope gjson.Result) (*session.Broadcast, error) {
	if !envelope.IsObject() {
		return nil, session.Invalid("A broadcast's payload must be an object with an event")
	}
	whole := []byte(envelope.Raw)
	b := &session.Broadcast{Envelope: whole, Payload: whole}
	// Of two members with one name the last counts, as in JavaScript.
	for name, value := range envelope.ForEach {
		switch name.Str {
		case "event":
			if value.Type != gjson.String && value.Type != gjson.Null { // supabase-js would throw.
				return nil, session.Invalid("A broadcast's event must be a string")
			}
			b.Event = strings.Clone(value.Str) // The copy keeps a queued message from holding its whole frame.
		case "payload":
			b.Payload = []byte(value.Raw)
		case "ids": // supabase-js would take it for a row change, and throw.
			b.Envelope = nil
		}
	}
	return b, nil
}

// flag is true for true and "true". A mistyped option does not fail a join.
func flag(value gjson.Result) bool { return value.Type == gjson.True || value.Str == "true" }

func integer(value gjson.Result) (int64, bool) {
	const exact = 1 << 53
	return int64(value.Num), value.Type == gjson.Number && value.Num == float64(int64(value.Num)) && max(value.Num, -value.Num) < exact
}
