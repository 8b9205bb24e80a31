package tail

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	// In every period the scheduler decides anew whether to ask for wake-ups, and reads at least once.
	period = 250 * time.Millisecond
	// wakeupLease is how long senders go on notifying after a request.
	wakeupLease = 2 * period
	// From busyMessages in a period on, polling costs the database less than NOTIFY does.
	busyMessages = 20
	// On a very slow disk, senders queue for NOTIFY's lock before they reach that rate. The sign is
	// that several requests in a row find a sender's transaction open. Then the node polls for this long.
	contentionPause = 5 * time.Second

	// A node that has seen no message for idleAfter reads only once in idlePeriod, in case a notification was lost.
	// Its lease covers two such periods.
	idleAfter  = 10 * time.Second
	idlePeriod = 5 * time.Second
	idleLease  = 2*idlePeriod + time.Second
	// maxUnwatchedPause bounds the pause between polls while nobody is subscribed.
	maxUnwatchedPause = time.Second

	minPollPause = 400 * time.Microsecond
	maxPollPause = 25 * time.Millisecond
	// Each message in a period beyond calmMessages (2,000 a second) makes the pauses
	// longer, so that each read and each socket write carries more.
	calmMessages    = 500
	pausePerMessage = 3 * time.Microsecond
	maxBusyPause    = 50 * time.Millisecond
	// A slow poll is followed by a longer pause, up to this.
	maxSlowPause = period
)

// scheduler decides when the tail reads next. An idle node asks senders to wake it with NOTIFY, and a busy one polls.
type scheduler struct {
	pool   *database.Pool
	log    *slog.Logger
	wakeup wait.Wakeup
	// listening is true while notifications are known to arrive.
	listening atomic.Bool
	// idle is true while the node has an idle lease.
	idle atomic.Bool
	// slow is true from the start of a long pause with no subscriber until the end of the next poll.
	slow atomic.Bool
	// subscribedAt is when a subscription last began, in epoch nanoseconds.
	subscribedAt atomic.Int64

	periodEnd, leaseEnd time.Time
	// inPeriod and inLastPeriod count messages.
	inPeriod, inLastPeriod int64
	// notified is true if every commit in this period will notify, so that the tail may sleep.
	notified bool
	// contended counts the requests in a row that found a sender's transaction open.
	contended int
	pollUntil time.Time
	// refused is true while the database declines to notify.
	refused   bool
	lastFound time.Time
}

// requestWakeups must come before the read, so that whatever the read misses will notify.
func (s *scheduler) requestWakeups(ctx context.Context) error {
	now := time.Now()
	wasIdle, idle := s.idle.Load(), s.notified && s.listening.Load() && now.Sub(s.lastFound) > idleAfter
	// An idle lease is cut short at once: for as long as it lasts, a burst of senders would commit one at a time.
	wokeUp := wasIdle && !idle
	if now.Before(s.periodEnd) && !wokeUp {
		return nil
	}
	if wasIdle && idle && s.leaseEnd.After(now.Add(idlePeriod)) {
		s.periodEnd = now.Add(idlePeriod)
		return nil
	}
	messages := s.inPeriod
	s.periodEnd, s.inPeriod, s.inLastPeriod, s.notified = now.Add(period), 0, messages, false
	polling := messages >= busyMessages || !s.listening.Load() || (messages > 0 && now.Before(s.pollUntil))
	s.idle.Store(idle)
	if polling && (!wokeUp || messages == 0) {
		return nil
	}
	lease := wakeupLease
	if idle {
		lease = idleLease
	}

	ctx, cancel := context.WithTimeout(ctx, database.QueryTimeout)
	defer cancel()
	var notified *bool
	if err := s.pool.QueryRow(ctx, "select realtime._request_wakeups($1)", lease.Milliseconds()).Scan(&notified); err != nil {
		return fmt.Errorf("ask for wake-ups: %w", err)
	}
	if notified == nil && !s.refused {
		s.log.Info("polling instead of NOTIFY: realtime.settings.notify is 'never', " +
			"max_prepared_transactions is above 0, or another listener lets the notification queue fill")
	}
	s.refused = notified == nil
	s.notified, s.leaseEnd = !s.refused && !polling && *notified, now.Add(lease)
	if idle && s.notified {
		s.periodEnd = now.Add(idlePeriod)
	}
	if s.notified || s.refused || messages == 0 {
		s.contended = 0
	} else if s.contended++; s.contended >= 3 {
		s.pollUntil = now.Add(contentionPause)
	}
	return nil
}

// expectSubscriber ends slow polling, and reports whether the tail's last snapshot may be old because of it.
func (s *scheduler) expectSubscriber() (wasSlow bool) {
	s.subscribedAt.Store(time.Now().UnixNano())
	return s.slow.Load()
}

// wait pauses after a poll, given how many rows that found, how long it took, and whether nobody is subscribed.
func (s *scheduler) wait(ctx context.Context, advanced int64, took time.Duration, unwatched bool) {
	now := time.Now()
	if advanced != 0 {
		s.inPeriod += advanced
		s.lastFound = now
	}
	busy := s.inPeriod >= busyMessages
	pause := min(max(now.Sub(s.lastFound)/8, minPollPause), maxUnwatchedPause)
	// This stores and then loads, and expectSubscriber does the reverse, so one of the two always sees the other.
	s.slow.Store(unwatched && !s.notified && pause > maxPollPause)
	if !s.slow.Load() || now.Sub(time.Unix(0, s.subscribedAt.Load())) < maxUnwatchedPause {
		s.slow.Store(false)
		pause = min(pause, maxPollPause)
	}
	if advanced == 0 {
		// An empty poll is slow when it has to skip the rows of a huge open transaction.
		pause = max(pause, min(2*took, maxSlowPause))
	} else {
		load := max(s.inPeriod, s.inLastPeriod) - calmMessages
		pause = max(pause, min(time.Duration(load)*pausePerMessage, maxBusyPause))
	}
	if s.idle.Load() && advanced != 0 {
		return // The idle lease has to be cut short.
	} else if s.notified && !busy {
		pause = s.periodEnd.Sub(now)
	}
	wakeup := s.wakeup
	if busy && advanced != 0 {
		wakeup = nil // Senders still notify at the start of a burst. Reading at each wake-up would only make pages small.
	}

	if pause < time.Millisecond {
		nap(pause)
		return
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-wakeup:
	case <-timer.C:
	case <-ctx.Done():
	}
}
