package session

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"pgcast/bridge"
)

// Track sets the client's presence to a JSON object.
func (j *Join) Track(ctx context.Context, state []byte) error {
	if !j.session.messageRate.Allow() {
		return ErrMessageRate
	}
	if len(state) > maxPresenceStateBytes {
		return Invalid("Track message size exceeded: the limit is %d bytes", maxPresenceStateBytes)
	}
	if err := j.require(ctx, writePresence); err != nil {
		return err
	}
	if err := j.wantPresence(ctx); err != nil {
		return err
	}
	if j.presenceKey == "" {
		j.presenceKey = uuid.NewString()
	}
	j.tracked.Store(true)
	if j.presenceKey == j.caller().Subject {
		return j.subscription.TrackUser(j.presenceKey, state)
	}
	return j.subscription.Track(j.presenceKey, state)
}

// wantPresence checks the right to read presence, for a client that tracks without having asked for it.
func (j *Join) wantPresence(ctx context.Context) error {
	j.mu.Lock()
	wanted := j.wanted&readPresence != 0
	j.wanted |= readPresence
	j.mu.Unlock()
	if wanted {
		return nil
	}
	err := j.recheck(ctx, nil)
	if err != nil {
		j.End(err)
	}
	return err
}

// WithMembers calls use, which must not block, with the members that the client
// may see. No change of presence is delivered until it has returned.
func (j *Join) WithMembers(use func([]*bridge.Member)) {
	j.subscription.WithPresence(func(snapshot *bridge.PresenceChange) {
		// Changes that wait for a check of the rights are part of this list already.
		j.mu.Lock()
		j.parked = slices.DeleteFunc(j.parked, func(m *bridge.Message) bool { return m.Presence != nil })
		j.mu.Unlock()
		j.awaitsMembers.Store(false)
		if j.may(readPresence) {
			use(snapshot.Joins)
		} else {
			use(nil)
		}
	})
}

// Untrack removes the client's presence.
func (j *Join) Untrack() {
	j.tracked.Store(false)
	j.subscription.Untrack()
}
