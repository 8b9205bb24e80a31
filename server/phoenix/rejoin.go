package phoenix

import (
	"hash/maphash"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"pgcast/server/session"
	"pgcast/server/socket"
)

// After a temporary failure a client should join again, but not every library does. Swift's and C#'s
// do not act on phx_error, Kotlin's gives up at the fifth, and several never repeat a join that was
// refused. All of them subscribe again when they reconnect. So the socket is closed if no join comes
// in time. A client that rejoins, or leaves the topic, keeps its socket and its other topics.

// maxAwaitedRejoins bounds the memory. Of more topics than that, only the first are watched.
const maxAwaitedRejoins = 2048

var (
	noRejoinFrame = socket.CloseFrame(websocket.CloseServiceRestart, "a topic was not joined again after an error")
	topicSeed     = maphash.MakeSeed()
)

// rejoins are the joins that a socket's client is expected to repeat.
type rejoins struct {
	mu sync.Mutex
	// deadlines are keyed by a hash of the topic, so that long names cost no memory.
	deadlines map[uint64]time.Time
	// timer runs while there are deadlines.
	timer *time.Timer
}

// helpedByReconnecting is false for the limits on what one socket may hold, which a new socket would reach too.
func helpedByReconnecting(refusal *session.Refusal) bool {
	return refusal.Status == http.StatusServiceUnavailable || refusal.Code == "ClientJoinRateLimitReached"
}

// awaitRejoin must come before the frame that tells the client, so that its answer cannot come first.
func (c *connection) awaitRejoin(topic string) {
	r, timeout := &c.rejoins, c.handler.rejoinTimeout
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer == nil {
		r.deadlines = map[uint64]time.Time{}
		r.timer = time.AfterFunc(timeout, func() { c.out.Guard(c.closeIfRejoinIsLate) })
	}
	if len(r.deadlines) < maxAwaitedRejoins {
		r.deadlines[maphash.String(topicSeed, topic)] = time.Now().Add(timeout)
	}
}

// forget stops waiting for a topic, because the client has joined or left it.
func (r *rejoins) forget(topic string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.deadlines, maphash.String(topicSeed, topic))
}

func (c *connection) closeIfRejoinIsLate() {
	if c.rejoins.anyIsLate() && c.out.Account().IsOpen() {
		c.handler.sessions.Warn("closing a socket whose client did not join again after an error")
		c.out.Close(noRejoinFrame)
	}
}

// anyIsLate reports whether a deadline has passed. If none has, it sets the timer for the next one.
func (r *rejoins) anyIsLate() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.deadlines) == 0 {
		r.deadlines, r.timer = nil, nil
		return false
	}
	left := time.Until(slices.MinFunc(slices.Collect(maps.Values(r.deadlines)), time.Time.Compare))
	if left > 0 {
		r.timer.Reset(left)
	}
	return left <= 0
}
