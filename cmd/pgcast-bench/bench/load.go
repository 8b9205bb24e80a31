package bench

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// A sender hands messages to the server and returns once they are accepted.
// Each is used by one goroutine.
type sender func(context.Context, []outgoing) error

// writers opens n connections that each commit one call per message, all the
// messages of a batch in one statement.
func (t *trial) writers(ctx context.Context, n int, call func(topic, payload string) string) ([]sender, error) {
	return t.statementWriters(ctx, n, "select "+call("$1::text", "$2::jsonb"), batchSQL(call))
}

func batchSQL(call func(topic, payload string) string) string {
	return "select count(*) from (select " + call("topic", "payload::jsonb") +
		" from unnest($1::text[], $2::text[]) as m (topic, payload)) as sent"
}

// statementWriters run one with a topic and a payload, or many with arrays of them.
func (t *trial) statementWriters(ctx context.Context, n int, one, many string) ([]sender, error) {
	senders := make([]sender, n)
	for i := range senders {
		conn, err := t.connect(ctx)
		if err != nil {
			return nil, err
		}
		senders[i] = statementSender(conn, one, many)
	}
	return senders, nil
}

func statementSender(conn *pgx.Conn, one, many string) sender {
	return func(ctx context.Context, messages []outgoing) error {
		if len(messages) == 1 {
			_, err := conn.Exec(ctx, one, messages[0].topic, messages[0].payload)
			return err
		}
		topics, payloads := make([]string, len(messages)), make([]string, len(messages))
		for i, l := range messages {
			topics[i], payloads[i] = l.topic, string(l.payload)
		}
		_, err := conn.Exec(ctx, many, topics, payloads)
		return err
	}
}

// A source returns the next messages to send, waiting until they are due, or
// nil when there are no more.
type source func(context.Context) ([]outgoing, error)

// forDuration calls next, for one sender at a time, until the warm-up and the
// duration have passed.
func (t *trial) forDuration(next source) source {
	end := now() + t.cfg.WarmUp + t.cfg.Duration
	var turn sync.Mutex
	return func(ctx context.Context) ([]outgoing, error) {
		turn.Lock()
		defer turn.Unlock()
		if now() >= end {
			return nil, nil
		}
		return next(ctx)
	}
}

// drive sends all that next returns. It measures from the end of the warm-up,
// when it calls begin, until sending has stopped and settle returns. No pause
// follows the warm-up, so the server stays in its busy state.
func (t *trial) drive(ctx context.Context, senders []sender, next source, begin func(), settle func() error) error {
	sending, sendCtx := errgroup.WithContext(ctx)
	for _, send := range senders {
		sending.Go(func() error {
			for {
				messages, err := next(sendCtx)
				if messages == nil {
					return err
				}
				if err := send(sendCtx, messages); err != nil {
					return err
				}
			}
		})
	}
	if sleep(sendCtx, t.cfg.WarmUp) != nil {
		return sending.Wait()
	}
	return t.measure(ctx, func() error {
		begin()
		if err := sending.Wait(); err != nil {
			return err
		}
		return settle()
	})
}

// A flood sends as fast as the server delivers: senders wait whenever more
// than backlog messages are still on their way.
type flood struct {
	sockets, topics int
	senders         int
	batch           int // messages per send
	backlog         int
}

type throughput struct {
	deliveries   float64
	perSecond    float64 // deliveries, until the last one arrived
	perCPUSecond float64 // deliveries per second of the server's CPU
}

func (load flood) run(ctx context.Context, t *trial, f *fleet, senders []sender) (throughput, error) {
	var waited time.Duration
	next := func(ctx context.Context) ([]outgoing, error) {
		since := now()
		if err := f.awaitBacklog(ctx, load.backlog); err != nil {
			return nil, err
		}
		waited += now() - since
		return f.ledger.next(load.batch), nil
	}
	var began time.Duration
	var warmUpDeliveries int64
	err := t.drive(ctx, senders, t.forDuration(next),
		func() { began, warmUpDeliveries = now(), f.delivered.Load() },
		func() error { return f.awaitBacklog(ctx, 0) })
	if err != nil {
		return throughput{}, err
	}
	t.outcome.backlogFull = min(1, float64(waited)/float64(t.cfg.WarmUp+t.cfg.Duration))
	deliveries := float64(f.delivered.Load() - warmUpDeliveries)
	return throughput{
		deliveries:   deliveries,
		perSecond:    deliveries / (f.lastArrivedAt() - began).Seconds(),
		perCPUSecond: deliveries / t.outcome.usage.server,
	}, f.finish(ctx)
}

// subscribe starts the server and joins sockets to it, spread over topics.
func (t *trial) subscribe(ctx context.Context, options serverOptions, sockets int, topics []string, pace pace) (server, *fleet, error) {
	s, err := t.serve(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	l := newLedger(topics)
	f, err := t.join(ctx, s, l, l.members(sockets), pace)
	return s, f, err
}
