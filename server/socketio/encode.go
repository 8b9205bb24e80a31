package socketio

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/server/socket"
)

var (
	shared = &bridge.Encoding{Encode: encode}
	// socket.io-client drops the connection when it gets an event with one of these names.
	clientEvents = []string{"connect", "connect_error", "disconnect", "disconnecting", "newListener", "removeListener"}
)

type object = map[string]any

// meta is what the SDK finds beside a message's own fields.
type meta struct {
	Channel    string `json:"channel"`
	MessageID  string `json:"messageId"`
	SenderType string `json:"senderType"`
	SenderID   string `json:"senderId,omitempty"`
	Timestamp  string `json:"timestamp"`
	// Sender is as in the other protocols: set on every message of a client's, even one with no subject.
	Sender *string `json:"sender,omitempty"`
}

type member struct {
	Type       string `json:"type"`
	PresenceID string `json:"presenceId"`
	JoinedAt   string `json:"joinedAt"`
}

func isReserved(event string) bool {
	return slices.Contains(clientEvents, event) || strings.HasPrefix(event, "presence:") || strings.HasPrefix(event, "realtime:")
}

// frame returns a text frame of the packet's start and a value as JSON.
func frame(start string, value any) []byte {
	return appendJSON(append(socket.NewFrame(128), start...), value).Text()
}

func appendJSON(to socket.Frame, value any) socket.Frame {
	text, _ := json.Marshal(value) // Ours hold only strings, numbers and booleans.
	return append(to, text...)
}

func eventFrame(event string, value any) []byte { return frame("42", []any{event, value}) }

func ackFrame(ackID string, value any) []byte { return frame("43"+ackID, []any{value}) }

func timestamp(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z") }

func systemMeta(channel string) meta {
	return meta{Channel: channel, MessageID: uuid.NewString(), SenderType: "system", Timestamp: timestamp(time.Now())}
}

func memberOf(m *bridge.Member) member {
	if m.IsUser() {
		return member{"user", m.Key, timestamp(m.Since)}
	}
	return member{"anonymous", m.Key, timestamp(m.Since)}
}

func encode(m *bridge.Message) []byte {
	if m.Presence != nil {
		return encodePresence(m.Topic.Name, m.Presence)
	}
	// The SDK's messages have this prefix, though its presence events do not.
	about := systemMeta("realtime:" + m.Topic.Name)
	if m.ID != "" {
		about.MessageID = m.ID
	}
	if !m.Time.IsZero() {
		about.Timestamp = timestamp(m.Time)
	}
	if m.FromClient {
		about.SenderType, about.SenderID, about.Sender = "user", m.Sender, &m.Sender
	}
	event := m.Event
	if isReserved(event) {
		event = "broadcast:" + event
	}

	f := append(socket.NewFrame(len(event)+len(m.Payload)+len(about.Channel)+200), "42["...)
	f = appendFields(append(gjson.AppendJSONString(f, event), ",{"...), m)
	return append(appendJSON(append(f, `"meta":`...), about), "}]"...).Text()
}

// appendFields writes the payload's fields but for "meta", each with a comma after it.
func appendFields(to socket.Frame, m *bridge.Message) socket.Frame {
	if m.Binary {
		return append(base64.StdEncoding.AppendEncode(append(to, `"_binary":"`...), m.Payload), `",`...)
	}
	payload := gjson.ParseBytes(m.Payload)
	if !payload.IsObject() {
		return append(append(append(to, `"_json":`...), m.Payload...), ',')
	}
	payload.ForEach(func(name, value gjson.Result) bool {
		if name.Str != "meta" {
			to = append(append(append(append(to, name.Raw...), ':'), value.Raw...), ',')
		}
		return true
	})
	return to
}

// encodePresence returns a frame for each person who came or went, or nil.
func encodePresence(channel string, change *bridge.PresenceChange) (frames []byte) {
	announce := func(event string, members []*bridge.Member) {
		for _, m := range members {
			frames = append(frames, eventFrame(event, object{"member": memberOf(m), "meta": systemMeta(channel)})...)
		}
	}
	if change.Snapshot {
		announce("presence:join", bridge.People(change.Joins))
	}
	announce("presence:leave", change.Departed)
	announce("presence:join", change.Arrived)
	return frames
}
