package session

import (
	"context"
	"errors"
	"time"

	"pgcast/bridge/authz"
	"pgcast/server/auth"
)

// recheckRetry is how soon a periodic check is repeated if the database did not answer.
const recheckRetry = 30 * time.Second

// checkReads asks the policies what an identity may read, and applies the answer. A nil identity means the latest one.
// A client that gains the permission to see the members gets them, and one that may no longer be a member is removed.
func (j *Join) checkReads(ctx context.Context, identity *auth.Identity) error {
	check, err := j.beginCheck(identity)
	if err != nil {
		return err
	}
	reads, err := j.askPolicies(ctx, check)
	gainedPresence, err := j.finishCheck(check, reads, err)
	if gainedPresence {
		j.subscription.SendMembers()
	}
	if err == nil && j.view().tracked {
		j.untrackIfDenied(ctx)
	}
	return err
}

// askPolicies fails unless at least one of the wanted permissions is granted.
func (j *Join) askPolicies(ctx context.Context, check readCheck) (reads authz.Permission, err error) {
	for _, read := range [...]authz.Permission{authz.ReadBroadcast, authz.ReadPresence} {
		if check.wanted&read == 0 {
			continue
		}
		allowed, err := j.session.manager.services.Permissions.Allowed(ctx, j.session.principal(check.identity), j.topic, read)
		if err != nil {
			return 0, err
		}
		if allowed {
			reads |= read
		}
	}
	if reads == 0 {
		return 0, errReadDenied(j.topic.Name)
	}
	return reads, nil
}

// recheckWhilePaused repeats the check until one has run with no revocation during it.
func (j *Join) recheckWhilePaused() {
	for j.keepRechecking() {
		if err := j.checkReads(context.Background(), nil); err != nil {
			j.End(err)
		}
	}
}

// Refresh changes the join's token. If the new one is invalid or may not read the topic, the join ends.
func (j *Join) Refresh(ctx context.Context, token string) {
	identity, err := j.session.identify(ctx, token)
	switch {
	case err != nil && j.awaitsBetterToken(err):
		return
	case err == nil && *identity == *j.identity.Load():
		return
	case err == nil:
		err = j.switchTo(ctx, identity)
	}
	if err != nil {
		j.End(err)
		return
	}
	j.schedule()
	j.publishHeld(ctx)
}

// switchTo repeats the checks of a join for a new token.
func (j *Join) switchTo(ctx context.Context, identity *auth.Identity) error {
	if !j.session.joinRate.Allow() {
		return errJoinRate
	}
	if err := j.countToken(identity); err != nil {
		return err
	}
	if err := j.checkReads(ctx, identity); err != nil {
		return err
	}
	presenceErr := j.subscription.SetSubject(identity.Subject)
	announce, err := j.followChanges(ctx)
	if err == nil {
		announce()
	}
	return errors.Join(presenceErr, err)
}

// requireWrite returns [ErrWriteDenied] unless a write is allowed.
func requireWrite(ctx context.Context, permissions *authz.Cache, write authz.Permission) error {
	allowed, err := permissions.Allowed(ctx, write)
	if err == nil && !allowed {
		return ErrWriteDenied
	}
	return err
}

// periodicCheck catches changes of permissions that nobody announced with a revocation.
// While the database cannot be reached, the last answer stays in force.
func (j *Join) periodicCheck() {
	if j.resume {
		j.subscription.Checkpoint(j.checkpoint)
	}
	if !j.topic.Private {
		return
	}
	j.session.inBackground(func() {
		switch err := j.checkReads(context.Background(), nil); {
		case err == nil:
		case AsRefusal(err).Temporary():
			j.session.recheckWithin(recheckRetry)
		default:
			j.End(err)
		}
	})
}

// schedule sets the session's timer for this join's expiry and its next periodic check.
func (j *Join) schedule() {
	j.session.wakeBy(j.endsAt(j.identity.Load()))
	if j.topic.Private || j.resume {
		j.session.recheckWithin(j.session.manager.config.RecheckInterval)
	}
}
