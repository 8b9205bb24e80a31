package session

import (
	"context"
	"time"

	"pgcast/server/auth"
)

// A client that can refresh its token may do so late: supabase-js asks for one every 25 seconds, and
// an issuer's cache can hand it one with less time left than that. So its join outlasts the token by
// [Config.TokenGrace]. Meanwhile delivery is closed, as after a revocation, and nothing is published.

const (
	// maxHeldBytes bounds a join's broadcasts that wait for a fresh token.
	maxHeldBytes = 256 << 10
	// heldBroadcastBytes is about what each takes, apart from the client's own text.
	heldBroadcastBytes = 256
)

// heldBroadcasts were sent while the token was expired. Only the goroutine that reads the connection uses them.
type heldBroadcasts struct {
	subject string
	bytes   int
	waiting []heldBroadcast
}

type heldBroadcast struct {
	Broadcast
	done func(error)
}

// endsAt is when the join ends unless it gets a new token, or zero for never.
func (j *Join) endsAt(identity *auth.Identity) time.Time {
	if j.awaitsToken && !identity.Expires.IsZero() {
		return identity.Expires.Add(j.session.manager.config.TokenGrace)
	}
	return identity.Expires
}

func (j *Join) endIfExpired(now time.Time) bool {
	identity := j.identity.Load()
	end := j.endsAt(identity)
	if end.IsZero() || now.Before(end) {
		return false
	}
	j.End(auth.Expired(identity.Expires, now))
	return true
}

// awaitsBetterToken reports whether the join goes on after a refresh has failed. It does during its grace period,
// because some clients send their expired token again at each heartbeat. That is safe, since nothing is delivered then.
func (j *Join) awaitsBetterToken(failure error) bool {
	return j.awaitsToken && checkExpiry(j.identity.Load()) != nil && !AsRefusal(failure).Temporary()
}

// PublishOrHold is [Join.Publish] for a client that expects no answer, and so would not learn of a refusal.
// While the token is expired, the broadcast waits for [Join.Refresh]. If none comes, done is never called.
func (j *Join) PublishOrHold(ctx context.Context, b Broadcast, done func(error)) {
	identity := j.identity.Load()
	expired := checkExpiry(identity)
	if expired == nil || !j.awaitsToken {
		j.Publish(ctx, b, done)
		return
	}
	if j.held == nil {
		j.held = &heldBroadcasts{subject: identity.Subject}
	}
	bytes := j.held.bytes + heldBroadcastBytes + len(b.Event) + len(b.Payload) + len(b.Envelope)
	if err := j.session.admitMessage(b.size()); err != nil {
		done(err)
	} else if bytes > maxHeldBytes || j.count(heldPart, bytes) != nil {
		done(expired)
	} else {
		j.held.bytes, j.held.waiting = bytes, append(j.held.waiting, heldBroadcast{b, done})
	}
}

// publishHeld sends the held broadcasts under the new token, unless that is another user's.
func (j *Join) publishHeld(ctx context.Context) {
	held := j.held
	if held == nil {
		return
	}
	j.held = nil
	defer j.replaceCount(heldPart, 0)
	for _, b := range held.waiting {
		if held.subject == j.identity.Load().Subject {
			j.publishAdmitted(ctx, b.Broadcast, b.done)
		} else {
			b.done(ErrWriteDenied)
		}
	}
}
