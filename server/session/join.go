package session

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/changes"
	"pgcast/bridge/hub"
	"pgcast/server/auth"
)

// This file is the state machine of a join. Only the methods here touch the fields under Join.mu,
// and none of them waits for anything. Package hub states the order of the locks.
//
//	          accept            revoke
//	joining ─────────▶ active ─────────▶ paused
//	   │                  ▲                │ ▲
//	   │                  └─ finishCheck ──┘ │
//	   └───── accept, after a revocation ────┘        any state ── end ──▶ ended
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
	// Broadcasts, and changes of presence, may be delivered without the lock until these
	// epoch milliseconds. Only updateDelivery sets them, from the fields under mu.
	broadcastsUntil, presenceUntil atomic.Int64

	// These never change.
	client         Client
	out            Outbox
	session        *Session
	topic          bridge.Topic
	subscription   *hub.Subscription
	self, resume   bool
	awaitsToken    bool
	slot           uint8
	changesRequest *ChangesRequest
	// presenceKey belongs to [Join.Track], and held to [Join.PublishOrHold].
	presenceKey string
	held        *heldBroadcasts

	// counted has the bytes of each part that are on the connection's account.
	counted [joinParts]atomic.Int32

	// checking lets one check of the read permissions run at a time, from beginCheck to finishCheck.
	checking sync.Mutex

	mu    sync.Mutex
	state joinState
	// wanted are the read permissions to check, and reads those that the last check granted.
	wanted, reads authz.Permission
	// revoked is true if a revocation has come since the last check began.
	revoked bool
	// rechecking is true while a goroutine repeats the check to end a pause.
	rechecking bool
	// tracked is true if the client has a presence entry.
	tracked bool
	// awaitsMembers is true until a client that is due the list of members has it.
	// Changes of presence are dropped meanwhile, because the list will include them.
	awaitsMembers bool
	// identity is whom reads were granted to, and candidate whom the latest check is for.
	identity, candidate *auth.Identity
	// writes is made when first needed, and dropped at each revocation and check.
	writes  *authz.Cache
	changes *changes.Subscription
	// parked has the messages that are not stored and came while delivery was closed.
	parked      []*bridge.Message
	parkedBytes int
	// opened, unless nil, is closed when delivery opens.
	opened chan struct{}
}

// beginCheck returns what to check for an identity, or with nil for the present one.
func (j *Join) beginCheck(identity *auth.Identity) (*auth.Identity, authz.Permission, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended {
		return nil, 0, ErrNotJoined
	}
	j.candidate, j.revoked = cmp.Or(identity, j.identity), false
	return j.candidate, j.wanted, nil
}

// finishCheck adopts the identity that was checked, and what it may read.
// It reports whether the client has gained the permission to see the members.
func (j *Join) finishCheck(reads authz.Permission) (gainedPresence bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	gainedPresence = j.state != joining && reads&^j.reads&authz.ReadPresence != 0
	j.identity, j.reads, j.writes = j.candidate, reads, nil
	j.awaitsMembers = j.awaitsMembers || gainedPresence
	if j.state == paused && !j.revoked {
		j.state = active
	}
	j.updateDelivery()
	return gainedPresence
}

// accept tells the client that it has joined, before any message can reach it.
func (j *Join) accept(start hub.Start, announceChanges func()) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended {
		return errMissed // Nothing else ends a join that its client does not have yet.
	}
	j.session.add(j)
	j.client.Accepted(start)
	announceChanges()
	if j.state = active; j.revoked {
		j.pause()
	}
	j.updateDelivery()
	return nil
}

// revoke stops delivery until the permissions have been checked again. A nil subject stands for everybody.
func (j *Join) revoke(subject *string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if subject != nil && *subject != j.identity.Subject && *subject != j.candidate.Subject {
		return
	}
	j.revoked, j.writes = true, nil
	if j.state == active {
		j.pause()
		j.updateDelivery()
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

// end reports whether the client had the join until now. The caller must then call release.
func (j *Join) end() (wasJoined bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.endLocked()
}

func (j *Join) endLocked() (wasJoined bool) {
	wasJoined = j.state == active || j.state == paused
	j.state = ended
	j.dropParked()
	j.updateDelivery()
	return wasJoined
}

// openUntil is the epoch millisecond at which delivery closes. The caller holds j.mu.
func (j *Join) openUntil() int64 {
	switch {
	case j.state != active:
		return 0
	case j.identity.Expires.IsZero():
		return math.MaxInt64
	default:
		return j.identity.Expires.UnixMilli()
	}
}

// updateDelivery follows every change to what may be delivered. The caller holds j.mu.
func (j *Join) updateDelivery() {
	var broadcasts, presence int64
	if until := j.openUntil(); time.Now().UnixMilli() < until {
		// The parked messages go first, while new ones still wait for the lock.
		for _, m := range j.parked {
			j.writeIfAllowed(m)
		}
		j.dropParked()
		if j.opened != nil {
			close(j.opened)
			j.opened = nil
		}
		if j.reads&authz.ReadBroadcast != 0 {
			broadcasts = until
		}
		if j.reads&authz.ReadPresence != 0 && !j.awaitsMembers {
			presence = until
		}
	}
	j.broadcastsUntil.Store(broadcasts)
	j.presenceUntil.Store(presence)
}

// deliverOrPark handles a message that cannot go straight to the socket, and reports whether it was taken.
func (j *Join) deliverOrPark(m *bridge.Message, now int64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case now < j.openUntil():
		awaited := j.awaitsMembers
		taken := j.writeIfAllowed(m)
		if awaited != j.awaitsMembers {
			j.updateDelivery()
		}
		return taken
	case isStored(m):
		return false // The hub offers it again.
	case j.state == ended:
	case j.parkedBytes+m.Size() > maxParkedBytes, !j.out.Account().FitsSocket(m.Size()):
		// The join ends at once, so that nothing follows the lost message. The rest needs the hub's locks, which the caller holds.
		if j.endLocked() {
			j.session.inBackground(func() {
				j.release()
				j.client.Ended(j.session.manager.Refuse(errMissed))
			})
		}
	default:
		j.parked = append(j.parked, m)
		j.parkedBytes += m.Size()
		j.out.Account().Add(m.Size())
	}
	return true
}

// dropParked forgets the parked messages. The caller holds j.mu.
func (j *Join) dropParked() {
	if j.parkedBytes > 0 {
		j.out.Account().Add(-j.parkedBytes)
	}
	j.parked, j.parkedBytes = nil, 0
}

// writeIfAllowed drops a message that the client may not read. The caller holds j.mu.
func (j *Join) writeIfAllowed(m *bridge.Message) (taken bool) {
	if m.Presence == nil {
		return j.reads&authz.ReadBroadcast == 0 || j.write(m)
	}
	if j.reads&authz.ReadPresence == 0 || (j.awaitsMembers && !m.Presence.Snapshot) {
		return true
	}
	j.awaitsMembers = false
	return j.write(m)
}

// checkpoint passes a cursor on, unless the join has ended since it was asked for.
func (j *Join) checkpoint(cursor string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state != ended {
		j.client.Checkpoint(cursor)
	}
}

// whenOpen returns nil if delivery is open, or else a channel that is closed when it opens.
func (j *Join) whenOpen() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	if time.Now().UnixMilli() < j.openUntil() {
		return nil
	}
	if j.opened == nil {
		j.opened = make(chan struct{})
	}
	return j.opened
}

// joinView is a copy of a join's state at one moment.
type joinView struct {
	state               joinState
	identity            *auth.Identity
	reads               authz.Permission
	openUntil           int64
	tracked, hasChanges bool
}

func (j *Join) view() joinView {
	j.mu.Lock()
	defer j.mu.Unlock()
	return joinView{j.state, j.identity, j.reads, j.openUntil(), j.tracked, j.changes != nil}
}

// writer returns who the client is and its write permissions, unless the join is over.
func (j *Join) writer() (*auth.Identity, *authz.Cache, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state == ended {
		return nil, nil, ErrNotJoined
	}
	if j.writes == nil {
		j.writes = authz.NewCache(j.session.manager.services.Permissions, j.session.principal(j.identity), j.topic)
	}
	return j.identity, j.writes, checkExpiry(j.identity, time.Now())
}

// want adds a read permission to those that are checked, and reports whether it is new.
func (j *Join) want(read authz.Permission) (added bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	added, j.wanted = j.wanted&read == 0, j.wanted|read
	return added
}

func (j *Join) setTracked(tracked bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tracked = tracked
}

// takeMembers notes that the client is being given the list of members, and reports whether it may see them.
func (j *Join) takeMembers() (mayRead bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// Parked changes of presence are part of that list already.
	j.parked = slices.DeleteFunc(j.parked, func(m *bridge.Message) bool { return m.Presence != nil })
	j.awaitsMembers = false
	j.updateDelivery()
	return j.reads&authz.ReadPresence != 0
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
