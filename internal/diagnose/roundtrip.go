package diagnose

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const deliveryTimeout = 5 * time.Second

// roundTrip subscribes at the server as a client does, commits a message, and waits for it.
func (d *doctor) roundTrip(ctx context.Context) ([]Finding, error) {
	if d.Credential == "" {
		return one(warning("No message was tried, for want of a key.").fix("Set PGCAST_SECRET_KEY or PGCAST_JWT_SECRET as the server has it."))
	}
	name := rand.Text()
	stream, stop := context.WithCancel(ctx)
	defer stop()
	request, err := http.NewRequestWithContext(stream, http.MethodGet, d.ServerURL+"/realtime/v1/sse/pgcast:doctor:"+name+"?private=true", nil)
	if err != nil {
		return one(failure("%v", err).fix("Give --addr as host:port or as a URL."))
	}
	request.Header.Set("Apikey", d.Credential)
	request.Close = true
	client := http.Client{
		// A certificate rarely names the loopback address, and the key does not leave the machine.
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: net.ParseIP(request.URL.Hostname()).IsLoopback()}},
		// A redirect would take the key along.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return one(failure("No stream opened at %s: %v", d.ServerURL, err).
			fix("Start `pgcast serve`, or give its address with --addr; a proxy between must not buffer. --no-round-trip checks the database alone."))
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusInternalServerError {
		return one(failure("%s answered %s.", d.ServerURL, response.Status).fix("Check that the proxy there leads to a node, and that node's /readyz."))
	} else if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(response.Body, 300))
		return one(failure("%s refused the subscription: %s", d.ServerURL, cmp.Or(strings.Join(strings.Fields(string(body)), " "), response.Status)).
			fix("Check that this is pgcast's address, and set PGCAST_SECRET_KEY or PGCAST_JWT_SECRET as the server has it."))
	}

	began := time.Now()
	if _, err := d.pool.Exec(ctx, "select realtime.send_test_message($1)", name); err != nil {
		return nil, err
	}
	defer time.AfterFunc(deliveryTimeout, stop).Stop()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && strings.Contains(data, name) {
			return one(fine("A message went from the database through %s in %s.", d.ServerURL, time.Since(began).Round(100*time.Microsecond)))
		} else if ok {
			return one(failure("%s ended the subscription: %s", d.ServerURL, data).fix("Its log and /readyz say why."))
		}
	}
	return one(failure("A committed message did not come through %s within %s.", d.ServerURL, deliveryTimeout).
		fix("Check that the server has the same DATABASE_URL, and that no proxy between buffers. Then read its log."))
}
