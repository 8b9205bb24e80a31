package diagnose

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	"pgcast/internal/eventstream"
)

// roundTrip subscribes at the server as a client does, commits a message, and waits for it.
func (d *doctor) roundTrip(ctx context.Context) ([]Finding, error) {
	const setKey = "PGCAST_SECRET_KEY or PGCAST_JWT_SECRET as the server has it."
	if d.Credential == "" {
		return one(warning("No message was tried, for want of a key.").fix("Set " + setKey))
	}
	name := rand.Text()
	listening, stop := context.WithCancel(ctx)
	defer stop()
	stream, err := eventstream.Subscription{Server: d.ServerURL, Credential: d.Credential, Topic: "pgcast:doctor:" + name, Private: true}.Open(listening)
	switch answer, answered := errors.AsType[*eventstream.StatusError](err); {
	case answered && answer.Temporary():
		return one(failure("%s answered with status %d.", d.ServerURL, answer.Status).fix("Check that the proxy there leads to a node, and that node's /readyz."))
	case answered && answer.Status == http.StatusForbidden && strings.Contains(answer.Error(), `"Unauthorized"`):
		return one(failure("%s refused the subscription: %v", d.ServerURL, answer).
			fix("The node accepted the key, but a policy failed or a grant is missing. Its log says which."))
	case answered:
		return one(failure("%s refused the subscription: %v", d.ServerURL, answer).fix("Check that this is pgcast's address, and set " + setKey))
	case err != nil:
		return one(failure("No stream opened at %s: %v", d.ServerURL, err).
			fix("Start `pgcast serve`, or give its address with --addr; a proxy between must not buffer. --no-round-trip checks the database alone."))
	}
	defer stream.Close()

	began := time.Now()
	if _, err := d.pool.Exec(ctx, "select realtime._send_test_message($1)", name); err != nil {
		return nil, err
	}
	defer time.AfterFunc(d.Wait, stop).Stop()
	switch event, err := stream.Next(); {
	case err != nil:
		return one(failure("A committed message did not come through %s within %s.", d.ServerURL, d.Wait).
			fix("Check that the server has the same DATABASE_URL, and that no proxy between buffers. Then read its log."))
	case !strings.Contains(event.Data, name):
		return one(failure("%s ended the subscription: %s", d.ServerURL, event.Data).fix("Its log and /readyz say why."))
	}
	return one(fine("A message went from the database through %s in %s.", d.ServerURL, time.Since(began).Round(100*time.Microsecond)))
}
