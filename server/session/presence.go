package session

import (
	"context"
	"errors"

	"github.com/google/uuid"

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
		if err := j.checkReads(ctx, nil); err != nil {
			j.End(err)
			return err
		}
	}
	if j.presenceKey == "" {
		j.presenceKey = uuid.NewString()
	}
	size := len(j.presenceKey) + len(state)
	if err := j.session.manager.admitToBus(ctx, j.principal().Sender(), j.topic, size); err != nil {
		return err
	}
	// The entry that is there now stays if the new one is refused, so until then both count.
	account := j.out.Account()
	if err := account.Reserve(memberBytes + size); err != nil {
		return err
	}
	err := j.subscription.Track(j.presenceKey, j.identity.Load().Subject, state)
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
	identity := j.identity.Load()
	// A denial of a token that has been replaced meanwhile says nothing about the new one.
	denied := j.topic.Private && errors.Is(j.requireMembership(ctx), ErrWriteDenied) && identity == j.identity.Load()
	if denied {
		j.Untrack()
	}
	return denied
}

// AnswerWithMembers has [Client.Frame] answer a request. See [hub.Subscription.AnswerWithMembers].
func (j *Join) AnswerWithMembers(request string) { j.subscription.AnswerWithMembers(request) }

// Untrack removes the client's presence.
func (j *Join) Untrack() {
	j.replaceCount(presencePart, 0)
	j.subscription.Untrack()
}
