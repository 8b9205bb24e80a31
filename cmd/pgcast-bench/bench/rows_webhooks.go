package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// webhookLoad has pgcast's default concurrency for its sockets.
var webhookLoad = flood{sockets: 16, topics: 100, senders: 1, batch: 1000, backlog: 5000}

const otherWebhooks = 10_000

func webhookScenarios() []scenario {
	alone := func(name string) contender { return contender{"one webhook", pgcastProgram, sendWebhooks(name, "")} }
	return []scenario{{
		load: fmt.Sprintf("%d topics, %d per commit, to one receiver over %d connections; pgcast's figure includes the sends, order, signing and the log",
			webhookLoad.topics, webhookLoad.batch, webhookLoad.sockets),
		subject:  contender{"pgcast", pgcastProgram, sendWebhooks("webhooks", "")},
		baseline: contender{"plain POST loop", pgcastProgram, postInALoop},
		rows:     []row{{"webhooks", "requests/s", atLeast(0.3)}},
	}, {
		load:     "the same, beside a webhook for the same messages whose endpoint never answers",
		subject:  contender{"pgcast", pgcastProgram, sendWebhooks("hung-webhook", "select realtime.add_webhook('t%', $1 || '/hung')")},
		baseline: alone("hung-webhook"),
		rows:     []row{{"hung-webhook", "requests/s", atLeast(0.9)}},
	}, {
		load: fmt.Sprintf("the same, beside %d webhooks for other topics", otherWebhooks),
		subject: contender{"pgcast", pgcastProgram, sendWebhooks("many-webhooks",
			fmt.Sprintf("select count(realtime.add_webhook('t' || n || ':%%', $1)) from generate_series(1, %d) n", otherWebhooks))},
		baseline: alone("many-webhooks"),
		rows:     []row{{"many-webhooks", "requests/s", atLeast(1 / 1.2)}},
	}}
}

// sendWebhooks measures one webhook, after a statement that may add others with the receiver's URL.
func sendWebhooks(name, addOthers string) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		r := startReceiver(t)
		if err := migratePgcast(ctx, t); err != nil {
			return nil, err
		}
		err := t.exec(ctx, "select realtime.add_webhook('t%', $1)", r.url)
		if addOthers != "" {
			err = errors.Join(err, t.exec(ctx, addOthers, r.url))
		}
		if err != nil {
			return nil, err
		}
		if _, err := servePgcast(ctx, t, "PGCAST_WEBHOOK_ALLOW=127.0.0.1"); err != nil {
			return nil, err
		}
		writers, err := t.writers(ctx, webhookLoad.senders, privateSend)
		if err != nil {
			return nil, err
		}
		return r.measure(ctx, t, name, writers, webhookLoad.batch)
	}
}

// postInALoop sends bodies like pgcast's, with the id that realtime.send adds.
func postInALoop(ctx context.Context, t *trial) (figures, error) {
	r := startReceiver(t)
	transport := &http.Transport{MaxIdleConnsPerHost: webhookLoad.sockets}
	t.onEnd(transport.CloseIdleConnections)
	client := &http.Client{Transport: transport}
	senders := make([]sender, webhookLoad.sockets)
	for i := range senders {
		senders[i] = func(_ context.Context, messages []outgoing) error {
			for _, l := range messages {
				body := slices.Concat(l.payload[:len(l.payload)-1], []byte(`, "id": "00000000-0000-4000-8000-000000000000"}`))
				response, err := client.Post(r.url, "application/json", bytes.NewReader(body))
				if err != nil {
					return err
				}
				_ = response.Body.Close()
			}
			return nil
		}
	}
	return r.measure(ctx, t, "webhooks", senders, 50)
}

// A receiver answers every request at once, but those for /hung.
type receiver struct {
	url string

	mu       sync.Mutex
	received tally
	lastAt   time.Duration
}

func startReceiver(t *trial) *receiver {
	r := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if request.URL.Path == "/hung" {
			<-request.Context().Done()
		} else if s := findStamp(body); s != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.received.add(s)
			r.lastAt = now()
		}
	}))
	t.onEnd(server.Close)
	r.url = server.URL
	return r
}

func (r *receiver) progress() (tally, time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.received, r.lastAt
}

func (r *receiver) awaitBacklog(ctx context.Context, l *ledger, most int) error {
	for began := now(); ; {
		received, lastAt := r.progress()
		if l.sent()-received.count <= most {
			return nil
		}
		if now()-max(began, lastAt) > stallTimeout {
			return fmt.Errorf("the receiver got %d messages of %d sent", received.count, l.sent())
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// measure floods the receiver, and checks that it got each message once.
func (r *receiver) measure(ctx context.Context, t *trial, name string, senders []sender, batch int) (figures, error) {
	l := newLedger(topicNames(webhookLoad.topics))
	next := func(ctx context.Context) ([]outgoing, error) {
		if err := r.awaitBacklog(ctx, l, webhookLoad.backlog); err != nil {
			return nil, err
		}
		return l.next(batch), nil
	}
	var began time.Duration
	var warmUp tally
	err := t.drive(ctx, senders, t.forDuration(next),
		func() { warmUp, began = r.progress() },
		func() error { return r.awaitBacklog(ctx, l, 0) })
	if err != nil {
		return nil, err
	}
	received, ended := r.progress()
	return figures{name: float64(received.count-warmUp.count) / (ended - began).Seconds()}, l.check(l.topics, received)
}
