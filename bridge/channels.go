package bridge

import (
	"context"
	"fmt"

	"github.com/tidwall/gjson"
)

// Channel is what becomes of the messages that clients send to a topic. Whether they may is up to the policies.
type Channel struct {
	Store           bool
	MaxPayloadBytes int
}

// ChannelOf looks up the channel of a topic. A change to the answer revokes the topic's subscriptions.
func (b *Bridge) ChannelOf(ctx context.Context, topic Topic) (Channel, error) {
	channel := Channel{MaxPayloadBytes: MaxPayloadBytes}
	if !topic.Private {
		return channel, nil
	}
	err := b.prober.pool.QueryRow(ctx,
		"select store_client_messages is true, coalesce(max_payload_bytes, $2) from realtime._channel_of($1)", topic.Name, MaxPayloadBytes,
	).Scan(&channel.Store, &channel.MaxPayloadBytes)
	if err != nil {
		return Channel{}, fmt.Errorf("look up a channel: %w", err)
	}
	return channel, nil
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
