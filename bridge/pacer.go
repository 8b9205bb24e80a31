package bridge

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/wait"
)

const (
	// Every period the pacer decides anew whether to be rung, and reads in any case.
	bellPeriod = 250 * time.Millisecond
	bellLease  = 2 * bellPeriod
	// busyMessages in a period make polling cheaper for the database than ringing.
	busyMessages = 20
	// Writers on a very slow disk queue for NOTIFY before they reach that rate.
	// They show as senders that are open at every request; then the bell rests.
	bellRest = 5 * time.Second

	minPollPause = 400 * time.Microsecond
	maxPollPause = 25 * time.Millisecond
	// Each message in a period beyond calmMessages (2,000 a second) makes the pauses
	// longer, so that each read and each socket write carries more.
	calmMessages    = 500
	pausePerMessage = 3 * time.Microsecond
	maxBusyPause    = 50 * time.Millisecond
	// A slow poll is followed by a longer pause, up to this.
	maxSlowPause = bellPeriod
)

// pacer decides when the reader reads next: an idle bridge asks to be rung, and a busy one polls.
type pacer struct {
	pool *pgxpool.Pool
	log  *slog.Logger
	bell wait.Bell
	// listening is true while notifications are known to arrive.
	listening atomic.Bool

	periodEnd    time.Time
	inPeriod     int64
	inLastPeriod int64
	maySleep     bool
	contended    int
	restUntil    time.Time
	bellRefused  bool
	lastFound    time.Time
}

func (p *pacer) ring() { p.bell.Ring() }

// askForBell must come before the read: whatever commits after it rings.
func (p *pacer) askForBell(ctx context.Context) error {
	now := time.Now()
	if now.Before(p.periodEnd) {
		return nil
	}
	messages := p.inPeriod
	p.periodEnd, p.inPeriod, p.inLastPeriod, p.maySleep = now.Add(bellPeriod), 0, messages, false
	if messages >= busyMessages || !p.listening.Load() || (messages > 0 && now.Before(p.restUntil)) {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var maySleep *bool
	if err := p.pool.QueryRow(ctx, "select realtime._request_wakeups($1)", bellLease.Milliseconds()).Scan(&maySleep); err != nil {
		return fmt.Errorf("ask to be rung: %w", err)
	}
	if maySleep == nil && !p.bellRefused {
		p.log.Info("polling instead of NOTIFY: realtime.settings.notify is 'never', " +
			"max_prepared_transactions is above 0, or another listener lets the notification queue fill")
	}
	p.bellRefused = maySleep == nil
	p.maySleep = !p.bellRefused && *maySleep
	if p.maySleep || p.bellRefused || messages == 0 {
		p.contended = 0
	} else if p.contended++; p.contended >= 3 {
		p.restUntil = now.Add(bellRest)
	}
	return nil
}

// wait follows a poll that took so long and saw the sequence advance so far.
func (p *pacer) wait(ctx context.Context, advanced int64, took time.Duration) {
	now := time.Now()
	if advanced != 0 {
		p.inPeriod += advanced
		p.lastFound = now
	}
	busy := p.inPeriod >= busyMessages
	pause := min(max(now.Sub(p.lastFound)/8, minPollPause), maxPollPause)
	if advanced == 0 {
		// As when a huge open transaction has to be stepped over each time.
		pause = max(pause, min(2*took, maxSlowPause))
	} else {
		load := max(p.inPeriod, p.inLastPeriod) - calmMessages
		pause = max(pause, min(time.Duration(load)*pausePerMessage, maxBusyPause))
	}
	if p.maySleep && !busy {
		pause = p.periodEnd.Sub(now)
	}
	bell := p.bell
	if busy && advanced != 0 {
		bell = nil // Ringing outlasts the start of a burst; reading at every ring would only make pages small.
	}

	if pause < time.Millisecond {
		nap(pause)
		return
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-bell:
	case <-timer.C:
	case <-ctx.Done():
	}
}
