package session

import (
	"context"
	"net/http"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/hub"
)

var errPublicHistory = &Refusal{"UnableToReplayMessages", "Only a private topic has a history; add private=true", http.StatusBadRequest}

// RequireRead refuses a caller whose join of the topic would be refused, or would get no messages.
func (m *Manager) RequireRead(ctx context.Context, caller Caller, topic bridge.Topic) error {
	if err := m.checkTopic(topic); err != nil {
		return err
	}
	allowed, err := m.services.Permissions.Allowed(ctx, caller.principal(), topic, authz.ReadBroadcast)
	if err == nil && !allowed {
		return errReadDenied(topic.Name)
	}
	return err
}

// History returns a page of a topic's retained messages to a caller that may read the topic. See [hub.Hub.History].
func (m *Manager) History(ctx context.Context, caller Caller, topic bridge.Topic, before string, wanted hub.Replay) (hub.HistoryPage, error) {
	if !topic.Private {
		return hub.HistoryPage{}, errPublicHistory
	}
	if wanted.Limit < 1 || wanted.Limit > maxReplayMessages {
		return hub.HistoryPage{}, Invalid("limit must be from 1 to %d", maxReplayMessages)
	}
	if err := m.RequireRead(ctx, caller, topic); err != nil {
		return hub.HistoryPage{}, err
	}
	ctx, cancel := context.WithTimeout(m.ForCaller(ctx, caller), databaseTimeout)
	defer cancel()
	return m.services.Hub.History(ctx, topic, caller.principal(), before, wanted)
}
