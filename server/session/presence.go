package session

import (
	"context"
	"errors"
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
	track := j.subscription.Track
	if j.presenceKey == j.caller().Subject {
		track = j.subscription.TrackUser
	}
	j.tracked.Store(true)
	err := track(j.presenceKey, state)
	// A revocation that was answered since the check above found no entry to remove.
	if j.untrackIfDenied(ctx) {
		return ErrWriteDenied
	}
	return err
}

// untrackIfDenied removes the presence of a client that may not be a member, and reports whether that is so.
func (j *Join) untrackIfDenied(ctx context.Context) bool {
	denied := j.topic.Private && errors.Is(j.require(ctx, writePresence), ErrWriteDenied)
	if denied {
		j.Untrack()
	}
	return denied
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
