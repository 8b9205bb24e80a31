package session

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"pgcast/bridge/hub"
	"pgcast/internal/budget"
)

// Outbox is a connection's queue of frames. Package socket implements it.
type Outbox interface {
	Offer(frame []byte) bool
	Send(frame []byte)
	Cork()
	Uncork()
	WaitForCapacity(ctx context.Context) error
	Account() *budget.Account
	// Guard runs work, and drops the connection if it panics.
	Guard(work func())
}

// Session is one connection and its joins.
type Session struct {
	manager    *Manager
	caller     Caller
	out        Outbox
	connection hub.Connection

	joinRate rate.Limiter
	// sendRates is made for the first message, by the goroutine that reads the connection.
	sendRates *sendRates

	mu sync.Mutex
	// joins is sorted by slot and name. A map would take ten times the memory for the usual single join.
	joins []*Join
	// One timer serves the expiries and the periodic checks of all joins.
	timer     *time.Timer
	wakeAt    time.Time
	recheckAt time.Time
}

// Open starts a session that delivers to out. The caller must Close it.
func (m *Manager) Open(caller Caller, out Outbox) *Session {
	out.Account().Add(sessionBytes + len(caller.headers) + len(caller.Claims))
	return &Session{manager: m, caller: caller, out: out, joinRate: *rate.NewLimiter(rate.Limit(m.config.JoinsPerSecond), 2*m.config.MaxTopics)}
}

// Close leaves every topic.
func (s *Session) Close() {
	for _, join := range s.allJoins() {
		join.Leave()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
}

// Joined returns the join of a topic in slot 0, or nil.
func (s *Session) Joined(name string) *Join { return s.JoinedIn(0, name) }

// JoinedIn returns a join, or nil. A slot has one join for a name, public or private.
func (s *Session) JoinedIn(slot int, name string) *Join {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place, found := s.find(slot, name); found {
		return s.joins[place]
	}
	return nil
}

// find returns where a join is in s.joins, or where it belongs. The caller holds s.mu.
func (s *Session) find(slot int, name string) (place int, found bool) {
	return slices.BinarySearchFunc(s.joins, name, func(j *Join, name string) int {
		return cmp.Or(cmp.Compare(int(j.slot), slot), cmp.Compare(j.topic.Name, name))
	})
}

func (s *Session) allJoins() []*Join {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.joins)
}

func (s *Session) full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.joins) >= s.manager.config.MaxTopics
}

func (s *Session) add(join *Join) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Once a session has several joins, the hub must know that they share a connection. Of the earlier
	// joins only the first needs telling: if there are more, they have all been told.
	if len(s.joins) > 0 {
		s.joins[0].subscription.Share(&s.connection)
		join.subscription.Share(&s.connection)
	}
	place, _ := s.find(int(join.slot), join.topic.Name)
	s.joins = slices.Insert(s.joins, place, join)
}

func (s *Session) remove(join *Join) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place, found := s.find(int(join.slot), join.topic.Name); found && s.joins[place] == join {
		s.joins = slices.Delete(s.joins, place, place+1)
	}
}

// recheckWithin has the session's joins checked again, with jitter, so that a crowd that joined together spreads out.
func (s *Session) recheckWithin(limit time.Duration) {
	at := time.Now().Add(limit - rand.N(limit/5+1))
	s.mu.Lock()
	if s.recheckAt.IsZero() || s.recheckAt.After(at.Add(limit/5)) {
		s.recheckAt = at
	}
	at = s.recheckAt
	s.mu.Unlock()
	s.wakeBy(at)
}

// wakeBy makes the timer fire no later than at, unless that is zero.
func (s *Session) wakeBy(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.IsZero() || len(s.joins) == 0 || (!s.wakeAt.IsZero() && !at.Before(s.wakeAt)) {
		return
	}
	s.wakeAt = at
	if s.timer == nil {
		s.timer = time.AfterFunc(time.Until(at), func() { s.out.Guard(s.wake) })
	} else {
		s.timer.Reset(time.Until(at))
	}
}

func (s *Session) wake() {
	now := time.Now()
	s.mu.Lock()
	recheck := !s.recheckAt.IsZero() && !now.Before(s.recheckAt)
	if recheck {
		s.recheckAt = time.Time{}
	}
	s.wakeAt = time.Time{}
	next := s.recheckAt
	s.mu.Unlock()

	s.wakeBy(next)
	for _, join := range s.allJoins() {
		if join.endIfExpired(now) {
			continue
		}
		if recheck {
			join.periodicCheck()
		}
		join.schedule()
	}
}
