package session

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

// Track sets the client's presence to a JSON object. Calls must not overlap.
func (j *Join) Track(ctx context.Context, state []byte) error {
	if err := j.session.admitMessage(len(state)); err != nil {
		return err
	}
	if len(state) > maxPresenceStateBytes {
		return Invalid("Track message size exceeded: the limit is %d bytes", maxPresenceStateBytes)
	}
	if err := j.requireMembership(ctx); err != nil {
		return err
	}
	// A client may track without having asked for the members. It then gets them too, if it may.
	if j.want(authz.ReadPresence) {
		if err := j.recheck(ctx, nil); err != nil {
			j.End(err)
			return err
		}
	}
	if j.presenceKey == "" {
		j.presenceKey = uuid.NewString()
	}
	size := len(j.presenceKey) + len(state)
	if err := j.session.manager.admitToBus(ctx, j.session.principal(j.view().identity).Sender(), j.topic, size); err != nil {
		return err
	}
	// The entry that is there now stays if the new one is refused, so until then both count.
	account := j.out.Account()
	if err := account.Reserve(memberBytes + size); err != nil {
		return err
	}
	j.setTracked(true)
	err := j.subscription.Track(j.presenceKey, j.view().identity.Subject, state)
	if err == nil {
		j.replaceCount(presencePart, memberBytes+size)
	} else {
		account.Add(-memberBytes - size)
	}
	// A revocation may have been handled since the check above, when there was no entry to remove yet.
	if j.untrackIfDenied(ctx) {
		return ErrWriteDenied
	}
	return err
}

func (j *Join) requireMembership(ctx context.Context) error {
	_, permissions, err := j.writer()
	if err != nil {
		return err
	}
	return requireWrite(ctx, permissions, authz.WritePresence)
}

// untrackIfDenied removes the presence of a client that may not be a member, and reports whether that is so.
func (j *Join) untrackIfDenied(ctx context.Context) bool {
	denied := j.topic.Private && errors.Is(j.requireMembership(ctx), ErrWriteDenied)
	if denied {
		j.Untrack()
	}
	return denied
}

// WithMembers calls use, which must not block, with the members that the client
// may see. No change of presence is delivered until it has returned.
func (j *Join) WithMembers(use func([]*bridge.Member)) {
	j.subscription.WithPresence(func(snapshot *bridge.PresenceChange) {
		if j.takeMembers() {
			use(snapshot.Joins)
		} else {
			use(nil)
		}
	})
}

// Untrack removes the client's presence.
func (j *Join) Untrack() {
	j.setTracked(false)
	j.subscription.Untrack()
	j.uncount(presencePart)
}
