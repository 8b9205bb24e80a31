package authz

import (
	"context"
	"fmt"

	"pgcast/bridge"
)

// Channel is what a row of realtime.channels says about the messages that clients send to a topic.
// Whether they may send at all is up to the policies.
type Channel struct {
	Store           bool
	MaxPayloadBytes int
}

// Channel looks up the channel of a topic. A change to the answer revokes the topic's subscriptions.
func (a *Authorizer) Channel(ctx context.Context, topic bridge.Topic) (Channel, error) {
	channel := Channel{MaxPayloadBytes: bridge.MaxPayloadBytes}
	if !topic.Private {
		return channel, nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err := a.pool.QueryRow(ctx,
		"select store_client_messages is true, coalesce(max_payload_bytes, $2) from realtime._channel_of($1)", topic.Name, bridge.MaxPayloadBytes,
	).Scan(&channel.Store, &channel.MaxPayloadBytes)
	if err != nil {
		return Channel{}, fmt.Errorf("look up a channel: %w", err)
	}
	return channel, nil
}
