package session

import (
	"context"
	"math"
	"time"

	"pgcast/bridge"
	"pgcast/server/auth"
)

// recheckRetry is how soon a periodic check is repeated that the database did not answer.
const recheckRetry = 30 * time.Second

func (j *Join) may(read right) bool { return right(j.reads.Load())&read != 0 }

// checkReads probes the read rights of an identity, or with nil of the present
// one, and adopts both. The caller holds j.checking.
func (j *Join) checkReads(ctx context.Context, identity *auth.Identity) error {
	j.mu.Lock()
	if identity == nil {
		identity = j.identity
	}
	j.candidate = identity
	wanted, revocations, ended := j.wanted, j.revocations, j.ended
	j.mu.Unlock()
	if ended {
		return ErrNotJoined
	}

	var reads right
	for _, read := range [...]right{readBroadcast, readPresence} {
		if wanted&read == 0 {
			continue
		}
		allowed, err := j.session.manager.allowed(ctx, Caller{identity, j.session.caller.headers}, j.topic, read)
		if err != nil {
			return err
		}
		if allowed {
			reads |= read
		}
	}
	if reads == 0 {
		return errReadDenied(j.topic.Name)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	j.identity, j.answered, j.known = identity, revocations, 0
	j.reads.Store(uint32(reads))
	if j.answered == j.revocations && !j.ended {
		j.reopen()
	}
	return nil
}

// reopen lets messages flow until the token expires. The caller holds j.mu.
func (j *Join) reopen() {
	until := int64(math.MaxInt64)
	if !j.identity.Expires.IsZero() {
		until = j.identity.Expires.UnixMilli()
	}
	if time.Now().UnixMilli() >= until {
		return
	}
	for _, m := range j.parked {
		j.deliver(m)
	}
	j.parked, j.parkedBytes = nil, 0
	j.openUntil.Store(until)
	if j.reopened != nil {
		close(j.reopened)
		j.reopened = nil
	}
}

// recheck is checkReads for a join that has begun. A client that gains the right to presence gets the members,
// and one that may no longer be a member is removed.
func (j *Join) recheck(ctx context.Context, identity *auth.Identity) error {
	j.checking.Lock()
	defer j.checking.Unlock()
	sawPresence := j.may(readPresence)
	if !sawPresence {
		j.awaitsMembers.Store(true)
	}
	if err := j.checkReads(ctx, identity); err != nil {
		return err
	}
	if !sawPresence && j.may(readPresence) {
		j.subscription.SendPresence()
	}
	if j.tracked.Load() {
		j.untrackIfDenied(ctx)
	}
	return nil
}

// Refresh changes the join's token. If the new one does not hold, the join ends.
func (j *Join) Refresh(ctx context.Context, token string) {
	identity, err := j.session.identify(ctx, token)
	switch {
	case err != nil:
	case *identity == *j.caller().Identity:
		return
	case !j.session.joinRate.Allow():
		err = errJoinRate
	default:
		if err = j.recheck(ctx, identity); err == nil {
			err = j.refreshChanges(ctx)
		}
	}
	if err != nil {
		j.End(err)
		return
	}
	j.schedule()
}

func (j *Join) caller() Caller {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Caller{j.identity, j.session.caller.headers}
}

// require checks a write right. The answer is kept until the read rights are next checked or revoked.
func (j *Join) require(ctx context.Context, write right) error {
	j.mu.Lock()
	identity, revocations, ended := j.identity, j.revocations, j.ended
	known, granted := j.known&write != 0, j.granted&write != 0
	j.mu.Unlock()
	if ended {
		return ErrNotJoined
	}
	if err := checkExpiry(identity, time.Now()); err != nil {
		return err
	}

	if !known {
		var err error
		if granted, err = j.session.manager.allowed(ctx, Caller{identity, j.session.caller.headers}, j.topic, write); err != nil {
			return err
		}
		j.mu.Lock()
		if j.revocations == revocations && j.identity == identity {
			j.known |= write
			if j.granted &^= write; granted {
				j.granted |= write
			}
		}
		j.mu.Unlock()
	}
	if !granted {
		return ErrWriteDenied
	}
	return nil
}

// lookUpChannel keeps its answer as long as require does.
func (j *Join) lookUpChannel(ctx context.Context) (bridge.Channel, error) {
	j.mu.Lock()
	channel, known, revocations := j.channel, j.known&knowsChannel != 0, j.revocations
	j.mu.Unlock()
	if known {
		return channel, nil
	}
	channel, err := j.session.manager.channelOf(ctx, j.topic)
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil && j.revocations == revocations {
		j.channel = channel
		j.known |= knowsChannel
	}
	return channel, err
}

// revoke stops delivery until the rights have been checked again.
func (j *Join) revoke(subject *string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if subject != nil && *subject != j.identity.Subject && (j.candidate == nil || *subject != j.candidate.Subject) {
		return
	}
	j.openUntil.Store(0)
	j.known = 0
	// A check that is under way repeats itself until it has answered every revocation.
	if j.revocations++; j.answering {
		return
	}
	j.answering = true
	j.session.manager.inBackground(j.answerRevocations)
}

func (j *Join) answerRevocations() {
	for again := true; again; {
		if err := j.recheck(context.Background(), nil); err != nil {
			j.End(err)
			return
		}
		j.mu.Lock()
		j.answering = j.answered != j.revocations
		again = j.answering
		j.mu.Unlock()
	}
}

// periodicCheck catches changes that nobody revoked. While the database is away, the rights stand.
func (j *Join) periodicCheck() {
	if j.resume {
		j.subscription.Checkpoint(j.client.Checkpoint)
	}
	if !j.topic.Private {
		return
	}
	j.session.manager.inBackground(func() {
		switch err := j.recheck(context.Background(), nil); {
		case err == nil:
		case AsRefusal(err).Temporary():
			j.session.recheckWithin(recheckRetry)
		default:
			j.End(err)
		}
	})
}

func (j *Join) endIfExpired(now time.Time) bool {
	err := checkExpiry(j.caller().Identity, now)
	if err != nil {
		j.End(err)
	}
	return err != nil
}

// schedule has the session's timer cover this join.
func (j *Join) schedule() {
	j.session.wakeBy(j.caller().Expires)
	if j.topic.Private || j.resume {
		j.session.recheckWithin(j.session.manager.config.RecheckInterval)
	}
}
