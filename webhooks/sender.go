package webhooks

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"pgcast/internal/panics"
)

const (
	// The log keeps the start of a response. More is read only to keep the connection.
	keptResponseBytes = 1024
	maxResponseBytes  = 64 << 10
	maxProblemBytes   = 300
)

// An outcome is what follows from an attempt, as realtime.webhook_log names it.
type outcome string

const (
	delivered outcome = "delivered"
	retry     outcome = "retry"
	dead      outcome = "dead"
	gone      outcome = "gone"
)

// An attempt is one request and what came of it.
type attempt struct {
	deliveryKey
	number int32
	began  time.Time
	took   time.Duration
	// status is 0 if there was no response, and problem then says why.
	status   int
	problem  string
	response []byte
	outcome  outcome
	retryIn  time.Duration
}

type transport interface {
	http.RoundTripper
	CloseIdleConnections()
}

// sender makes attempts. It calls the transport without an http.Client, so it follows no redirect and
// its errors quote no URL. It uses no proxy, which would hide the address from the guard.
type sender struct {
	transport transport
	timeout   time.Duration
	retries   schedule
}

func newSender(config Config) (*sender, error) {
	if config.Timeout <= 0 {
		return nil, fmt.Errorf("PGCAST_WEBHOOK_TIMEOUT must be above 0, not %s", config.Timeout)
	}
	retries, err := parseSchedule(config.Retries)
	if err != nil {
		return nil, err
	}
	guard, err := parseGuard(config.Allow)
	if err != nil {
		return nil, err
	}
	return &sender{timeout: config.Timeout, retries: retries, transport: &http.Transport{
		DialContext:            (&net.Dialer{Control: guard.check, Timeout: config.Timeout}).DialContext,
		TLSHandshakeTimeout:    config.Timeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxIdleConns:           maxEndpoints,
		MaxIdleConnsPerHost:    maxEndpoints,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: maxResponseBytes,
	}}, nil
}

func (s *sender) send(ctx context.Context, t *target, d *delivery) attempt {
	a := attempt{deliveryKey: d.deliveryKey, number: d.attempts + 1, began: time.Now()}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var retryAfter string
	// A panic counts as a failed attempt, so a delivery that always causes one becomes a dead letter.
	err := panics.Try("webhook", func() error {
		request, err := t.request(ctx, d, a.began)
		if err != nil {
			return err
		}
		response, err := s.transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		a.status, retryAfter = response.StatusCode, response.Header.Get("Retry-After")
		a.response = startOf(response)
		return nil
	})
	switch {
	case err == nil:
	case ctx.Err() != nil:
		a.problem = fmt.Sprintf("no response within %s", s.timeout)
	default:
		// An error may quote the peer, in bytes that the database would refuse.
		quoted := strconv.QuoteToASCII(err.Error())
		a.problem = quoted[1:min(len(quoted)-1, maxProblemBytes)]
	}
	a.took = time.Since(a.began)
	retries := s.retries
	if t.retries != nil {
		retries = t.retries
	}
	a.outcome, a.retryIn = retries.evaluate(a.number, a.status, retryAfter)
	return a
}

// startOf returns the start of the body. It ignores a body that fails or never ends, since only the status decides the outcome.
func startOf(response *http.Response) []byte {
	if response.ContentLength == 0 {
		return nil
	}
	start, _ := io.ReadAll(io.LimitReader(response.Body, keptResponseBytes))
	if len(start) < keptResponseBytes {
		return start
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxResponseBytes)
	// The limit may have cut a character in two.
	for cut := range utf8.UTFMax {
		if whole := start[:len(start)-cut]; utf8.Valid(whole) {
			return whole
		}
	}
	return start
}
