package phoenix

import (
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
	// maxRefBytes keeps a join from holding, or a reply from repeating, a frame's worth of reference.
	maxRefBytes = 300
)

// push is a frame from a client.
type push struct {
	joinRef, ref ref
	topic, event string
	// payload is that of a text frame; broadcast that of a binary one.
	payload   gjson.Result
	broadcast *session.Broadcast
}

func decodeText(v version, data []byte) (push, error) {
	if err := session.CheckJSON("frame", data); err != nil {
		return push{}, err
	}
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
		joinRef, reference = frame.Get("join_ref"), frame.Get("ref")
		topic, event, payload = frame.Get("topic"), frame.Get("event"), frame.Get("payload")
	}

	switch {
	case topic.Type != gjson.String || event.Type != gjson.String:
		return push{}, session.Invalid("A frame's topic and event must be strings")
	case max(len(joinRef.Raw), len(reference.Raw)) > maxRefBytes:
		return push{}, session.Invalid("A ref is over %d bytes", maxRefBytes)
	}
	return push{joinRef: textRef(joinRef), ref: textRef(reference), topic: topic.Str, event: event.Str, payload: payload}, nil
}

func textRef(value gjson.Result) ref {
	if !value.Exists() {
		return noRef
	}
	return ref(value.Raw)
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
	return push{
		joinRef: binaryRef(fields[0]), ref: binaryRef(fields[1]), topic: fields[2], event: "broadcast",
		broadcast: &session.Broadcast{Event: fields[3], Payload: rest, Binary: data[6] == 0, PersistSeconds: persistSeconds(fields[4])},
	}, nil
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

// textBroadcast reads the payload of a text frame. Dart's client puts the user's
// fields beside "type" and "event", and then the whole is the payload.
func textBroadcast(envelope gjson.Result) (*session.Broadcast, error) {
	if !envelope.IsObject() {
		return nil, session.Invalid("A broadcast's payload must be an object with an event")
	}
	b := &session.Broadcast{Event: envelope.Get("event").String(), Envelope: []byte(envelope.Raw)}
	if b.Payload = b.Envelope; envelope.Get("payload").Exists() {
		b.Payload = []byte(envelope.Get("payload").Raw)
	}
	// supabase-js throws on an event that is no string, and on "ids", which marks a row change.
	// Every member is looked at, since of two with one name JavaScript keeps the last.
	var err error
	envelope.ForEach(func(name, value gjson.Result) bool {
		switch {
		case name.Str == "event" && value.Type != gjson.String && value.Type != gjson.Null:
			err = session.Invalid("A broadcast's event must be a string")
		case name.Str == "ids":
			b.Envelope = nil
		}
		return err == nil
	})
	return b, err
}

// flag is true for true and "true". A mistyped option does not fail a join.
func flag(value gjson.Result) bool { return value.Type == gjson.True || value.Str == "true" }

func integer(value gjson.Result) (int64, bool) {
	const exact = 1 << 53
	return int64(value.Num), value.Type == gjson.Number && value.Num == float64(int64(value.Num)) && max(value.Num, -value.Num) < exact
}
