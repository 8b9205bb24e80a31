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
	// Commits that notify take turns, which costs nothing while they come one at a time. Once half of a
	// period's reads, and at least minOverlaps, find the next sender under way already, the node polls for contentionPause.
	minOverlaps     = 3
	contentionPause = time.Second

	// A node that has seen no message for idleAfter reads only once in idlePeriod, in case a notification was lost.
	// Its lease covers two such periods.
	idleAfter  = 10 * time.Second
	idlePeriod = 5 * time.Second
	idleLease  = 2*idlePeriod + time.Second
	// These bound the pause between polls while nobody is subscribed.
	minUnwatchedPause, maxUnwatchedPause = 5 * time.Millisecond, time.Second

	minPollPause = time.Millisecond
	maxPollPause = 25 * time.Millisecond
	// Beyond calmMessages in a period (2,000 a second) a node always polls. Each further
	// message makes the pauses longer, so that each read and each socket write carries more.
	calmMessages    = 500
	pausePerMessage = 3 * time.Microsecond
	maxBusyPause    = 50 * time.Millisecond
	// A slow poll is followed by a longer pause, up to this.
	maxSlowPause = period
)

// scheduler decides when the tail reads next. It has senders wake it with NOTIFY, unless they would queue for that.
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
	// reads counts this period's reads that found rows, and overlaps those of them that were not quiet.
	reads, overlaps int
	pollUntil       time.Time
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
	if s.overlaps >= minOverlaps && 2*s.overlaps >= s.reads {
		s.pollUntil = now.Add(contentionPause)
	}
	messages, wasNotified := s.inPeriod, s.notified && !wasIdle
	s.periodEnd, s.inPeriod, s.inLastPeriod, s.notified, s.reads, s.overlaps = now.Add(period), 0, messages, false, 0, 0
	polling := messages >= calmMessages || !s.listening.Load() || (messages > 0 && now.Before(s.pollUntil))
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
	// If the lease was renewed before it ran out, the transactions that are open have notified too.
	unbroken := wasNotified && time.Now().Before(s.leaseEnd)
	s.notified, s.leaseEnd = !s.refused && !polling && (*notified || unbroken), now.Add(lease)
	if idle && s.notified {
		s.periodEnd = now.Add(idlePeriod)
	}
	return nil
}

// expectSubscriber ends slow polling, and reports whether the tail's last snapshot may be old because of it.
func (s *scheduler) expectSubscriber() (wasSlow bool) {
	s.subscribedAt.Store(time.Now().UnixNano())
	return s.slow.Load()
}

// lastRead is what the scheduler needs to know of a read.
type lastRead struct {
	found int64
	took  time.Duration
	// quiet is true if no sender had begun a newer message, and unwatched if nobody is subscribed.
	quiet, unwatched bool
}

func (s *scheduler) count(read lastRead) {
	if read.found == 0 {
		return
	}
	s.inPeriod, s.reads, s.lastFound = s.inPeriod+read.found, s.reads+1, time.Now()
	if !read.quiet {
		s.overlaps++
	}
}

// wait pauses after a read.
func (s *scheduler) wait(ctx context.Context, read lastRead) {
	s.count(read)
	now := time.Now()
	busy := s.inPeriod >= calmMessages
	pause := min(max(now.Sub(s.lastFound)/8, minPollPause), maxUnwatchedPause)
	if read.unwatched {
		pause = max(pause, minUnwatchedPause)
	}
	// This stores and then loads, and expectSubscriber does the reverse, so one of the two always sees the other.
	s.slow.Store(read.unwatched && !s.notified && pause > maxPollPause)
	if !s.slow.Load() || now.Sub(time.Unix(0, s.subscribedAt.Load())) < maxUnwatchedPause {
		s.slow.Store(false)
		pause = min(pause, maxPollPause)
	}
	if read.found == 0 {
		// An empty poll is slow when it has to skip the rows of a huge open transaction.
		pause = max(pause, min(2*read.took, maxSlowPause))
	} else {
		load := max(s.inPeriod, s.inLastPeriod) - calmMessages
		pause = max(pause, min(time.Duration(load)*pausePerMessage, maxBusyPause))
	}
	if s.idle.Load() && read.found != 0 {
		return // The idle lease has to be cut short.
	} else if s.notified && !busy {
		pause = s.periodEnd.Sub(now)
	}
	wakeup := s.wakeup
	if busy && read.found != 0 {
		wakeup = nil // Senders still notify at the start of a burst. Reading at each wake-up would only make pages small.
	}
	wait.For(ctx, wakeup, pause)
}
