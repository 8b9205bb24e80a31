package session

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/changes"
	"pgcast/bridge/hub"
	"pgcast/server/auth"
)

// This file is the state machine of a join. Only the methods here touch the fields under Join.mu, and
// none of them waits for the database or a client. Package hub states the order of the locks.
//
//	          accept            revoke
//	joining ─────────▶ active ─────────▶ paused
//	   │                  ▲                │ ▲
//	   │                  └─ finishCheck ──┘ │
//	   └───── accept, after a revocation ────┘        any state ── end ──▶ ended
//
// Messages do not pass through here. Each change of state tells the hub's subscription what it may deliver.
type joinState uint8

const (
	// joining lasts until the client is told that the join was accepted.
	joining joinState = iota
	// active delivers messages until the token expires.
	active
	// paused lasts from a revocation to the end of a check that began after it.
	paused
	ended
)

// Join is a session's subscription to one topic.
type Join struct {
	// These never change.
	client         Client
	out            Outbox
	session        *Session
	topic          bridge.Topic
	subscription   *hub.Subscription
	changesRequest *ChangesRequest
	self, resume   bool
	awaitsToken    bool
	slot           uint8

	// presenceKey belongs to [Join.Track], and held to [Join.PublishOrHold].
	presenceKey string
	held        *heldBroadcasts

	mu    sync.Mutex
	state joinState
	// wanted are the read permissions to check, and reads those that have been granted.
	wanted, reads authz.Permission
	// rechecking is true while a goroutine repeats the check to end a pause.
	rechecking bool
	// Checks may overlap, and are numbered from 1 as they begin. These are the last that
	// began, the last whose answer was adopted, and the last that began before a revocation.
	lastBegun, lastAdopted, lastRevoked uint32
	// identity is the token that reads was granted to, and may be read without the lock.
	// candidate is the newest token, which checks are made for. It becomes the identity when one of them passes.
	identity  atomic.Pointer[auth.Identity]
	candidate *auth.Identity
	// writes is made when first needed, and dropped at each revocation and check.
	writes  *authz.Cache
	changes *changes.Subscription
	// counted has the bytes of each part that are on the connection's account.
	counted [joinParts]int32
}

// readCheck is one check of the join's read permissions.
type readCheck struct {
	number   uint32
	identity *auth.Identity
	wanted   authz.Permission
}

// beginCheck numbers a new check. If identity is not nil, it becomes the candidate for this check and all later ones.
func (j *Join) beginCheck(identity *auth.Identity) (readCheck, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended {
		return readCheck{}, ErrNotJoined
	}
	j.lastBegun++
	j.candidate = cmp.Or(identity, j.candidate)
	return readCheck{j.lastBegun, j.candidate, j.wanted}, nil
}

// finishCheck adopts the identity that was checked and what it may read, or returns the check's failure. It ignores
// the result if a later check has been adopted already. It reports whether the client has gained the permission to see the members.
func (j *Join) finishCheck(check readCheck, reads authz.Permission, failure error) (gainedPresence bool, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if check.number < j.lastAdopted {
		return false, nil
	} else if failure != nil {
		return false, failure
	}
	if gainedPresence = j.state != joining && reads&^j.reads&authz.ReadPresence != 0; gainedPresence {
		j.subscription.AwaitMembers()
	}
	j.identity.Store(check.identity)
	j.lastAdopted, j.reads, j.writes = check.number, reads, nil
	if j.state == paused && check.number > j.lastRevoked {
		j.state = active
	}
	j.subscription.SetAccess(j.access(), nil)
	return gainedPresence, nil
}

// accept starts delivery. It calls acknowledge first, so that no message comes before the reply to the join.
func (j *Join) accept(acknowledge func()) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended {
		return errMissed // Only missed messages can end a join before it is accepted.
	}
	j.session.add(j)
	j.state = active
	if j.lastAdopted <= j.lastRevoked {
		j.pause()
	}
	j.subscription.SetAccess(j.access(), acknowledge)
	return nil
}

// revoke stops delivery until the permissions have been checked again. A nil subject stands for everybody.
func (j *Join) revoke(subject *string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if subject != nil && *subject != j.identity.Load().Subject && *subject != j.candidate.Subject {
		return
	}
	j.lastRevoked, j.writes = j.lastBegun, nil
	if j.state == active {
		j.pause()
		j.subscription.SetAccess(j.access(), nil)
	}
}

func (j *Join) pause() {
	j.state = paused
	if !j.rechecking {
		j.rechecking = true
		j.session.inBackground(j.recheckWhilePaused)
	}
}

// keepRechecking reports whether the join is still paused. If not, the next pause starts another goroutine.
func (j *Join) keepRechecking() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.rechecking = j.state == paused
	return j.rechecking
}

// end moves the join to its last state. It reports whether it had been accepted and had not ended, and the caller must then call release.
func (j *Join) end() (wasJoined bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	wasJoined, j.state = j.state == active || j.state == paused, ended
	if wasJoined {
		j.subscription.SetAccess(j.access(), nil)
	}
	for part, bytes := range j.counted {
		j.out.Account().Add(-int(bytes))
		j.counted[part] = 0
	}
	return wasJoined
}

// access is what may be delivered in the present state. The caller holds j.mu.
func (j *Join) access() hub.Access {
	switch expires := j.identity.Load().Expires; {
	case j.state != active:
		return hub.Access{Reads: j.reads}
	case expires.IsZero():
		return hub.Access{Reads: j.reads, Until: math.MaxInt64}
	default:
		return hub.Access{Reads: j.reads, Until: expires.UnixMilli()}
	}
}

// checkpoint passes a cursor on, unless the join has ended since it was asked for.
func (j *Join) checkpoint(cursor string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state != ended {
		j.client.Checkpoint(cursor)
	}
}

// joinView is a copy of a join's state at one moment.
type joinView struct {
	reads               authz.Permission
	tracked, hasChanges bool
}

func (j *Join) view() joinView {
	j.mu.Lock()
	defer j.mu.Unlock()
	return joinView{j.reads, j.counted[presencePart] > 0, j.changes != nil}
}

// writer returns the client's identity and write permissions. It fails if the join has ended or the token has expired.
func (j *Join) writer() (*auth.Identity, *authz.Cache, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended {
		return nil, nil, ErrNotJoined
	}
	if j.writes == nil {
		j.writes = authz.NewCache(j.session.manager.services.Permissions, j.principal(), j.topic)
	}
	return j.identity.Load(), j.writes, checkExpiry(j.identity.Load())
}

// want adds a read permission to those that are checked, and reports whether it is new.
func (j *Join) want(read authz.Permission) (added bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	added, j.wanted = j.wanted&read == 0, j.wanted|read
	return added
}

// replaceCount is [Join.count] for bytes that have been reserved already. An ended join releases them.
func (j *Join) replaceCount(part, bytes int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state != ended {
		bytes, j.counted[part] = int(j.counted[part]), int32(bytes)
	}
	j.out.Account().Add(-bytes)
}

// swapChanges sets the subscription to row changes, and returns one that the caller must close, or nil.
func (j *Join) swapChanges(next *changes.Subscription) (unused *changes.Subscription) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended && next != nil {
		return next
	}
	unused, j.changes = j.changes, next
	return unused
}
