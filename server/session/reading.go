package session

import (
	"context"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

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

// Sync soon tells whether a transaction has ended and the client has been sent all of its messages.
// It makes the node read the database, as a resume does, and so counts as a join.
func (j *Join) Sync(xid int64, tell func(ended bool)) error {
	if !j.session.joinRate.Allow() {
		return errJoinRate
	}
	j.subscription.Sync(xid, tell)
	return nil
}
