package webhooks

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	maxRetries    = 100
	maxRetryPause = 7 * 24 * time.Hour
	maxRetryAfter = time.Hour
)

// A schedule is the pause before each retry.
type schedule []time.Duration

func parseSchedule(setting string) (schedule, error) {
	if strings.EqualFold(strings.TrimSpace(setting), "none") {
		return nil, nil
	}
	items := listItems(setting)
	if len(items) == 0 || len(items) > maxRetries {
		return nil, fmt.Errorf("PGCAST_WEBHOOK_RETRIES must be 1 to %d pauses like 5s,1m,15m, or none", maxRetries)
	}
	pauses := make(schedule, len(items))
	for i, item := range items {
		var err error
		if pauses[i], err = time.ParseDuration(item); err != nil || pauses[i] < 0 || pauses[i] > maxRetryPause {
			return nil, fmt.Errorf("PGCAST_WEBHOOK_RETRIES has %q, which is not a pause from 0s to %.0fh: give a list like 5s,1m,15m",
				item, maxRetryPause.Hours())
		}
	}
	return pauses, nil
}

// evaluate decides what follows an attempt. Jitter only lengthens a pause, by up to a fifth.
func (s schedule) evaluate(number int32, status int, retryAfter string) (outcome, time.Duration) {
	switch {
	case status/100 == 2:
		return delivered, 0
	case status == http.StatusGone:
		return gone, 0
	case int(number) > len(s):
		return dead, 0
	}
	pause := max(s[number-1], parseRetryAfter(retryAfter))
	return retry, pause + rand.N(pause/5+1)
}

// parseRetryAfter reads seconds or a date, and gives 0 for anything else.
func parseRetryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	return 0
}
