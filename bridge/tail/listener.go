package tail

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgxlisten"

	"pgcast/internal/database"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	wakeupChannel = "realtime"
	// pgxlisten never pings, so the node notifies itself to learn that notifications still arrive.
	echoChannel  = "pgcast_echo"
	echoInterval = 5 * time.Second
	// An idle node tests less often, since each test takes a transaction id.
	idleEchoInterval = time.Minute
)

var errPooled = errors.New("DATABASE_URL leads to a pooler; set PGCAST_LISTEN_URL to a direct connection for lower latency when idle")

// listener wakes the scheduler when a sender notifies, and hands the notifications of other channels to the forwarder.
type listener struct {
	config *pgxpool.Config
	// direct is true once config is known to keep its session, from the operator or from a trial.
	direct    bool
	pool      *database.Pool
	scheduler *scheduler
	log       *slog.Logger
}

func (l *listener) run(ctx context.Context, forwarder *forwarder) {
	var retry wait.Backoff
	var reported bool
	for {
		err := l.listen(ctx, forwarder)
		if l.scheduler.listening.Swap(false) {
			l.scheduler.wakeup.Notify()
			retry.Reset()
			reported = false
		}
		if ctx.Err() != nil {
			return
		}
		forwarder.setListening(false)
		forwarding := len(forwarder.topics) > 0
		if !reported && forwarding {
			l.log.Error("cannot LISTEN, so nothing is forwarded; retrying", "error", err)
		} else if !reported {
			l.log.Info("polling instead of LISTEN", "reason", err)
		}
		reported = true
		if errors.Is(err, errPooled) && !forwarding {
			return
		}
		retry.Wait(ctx)
	}
}

// listen holds one connection until it fails or falls silent.
func (l *listener) listen(ctx context.Context, forwarder *forwarder) error {
	ctx, stop := context.WithCancelCause(ctx)
	echo := &echoHandler{token: rand.Text(), ready: wait.NewWakeup(), heard: wait.NewWakeup()}
	notifications := pgxlisten.Listener{
		Connect:  l.connect,
		LogError: func(_ context.Context, err error) { stop(err) },
	}
	notifications.Handle(echoChannel, echo)
	notifications.Handle(wakeupChannel, pgxlisten.HandlerFunc(func(context.Context, *pgconn.Notification, *pgx.Conn) error {
		l.scheduler.wakeup.Notify()
		return nil
	}))

	for channel := range forwarder.topics {
		notifications.Handle(channel, forwarder)
	}

	var running sync.WaitGroup
	running.Go(func() { stop(panics.Try("listener", func() error { return notifications.Listen(ctx) })) })
	stop(panics.Try("listener", func() error { return l.watch(ctx, echo, forwarder) }))
	running.Wait()
	return context.Cause(ctx)
}

func (l *listener) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := database.Connect(ctx, l.config)
	if err != nil || l.direct {
		return conn, err
	}
	// Through a pooler, LISTEN would stay behind on a backend that is then lent to somebody else.
	if l.direct, err = database.KeepsSession(ctx, conn, l.pool); !l.direct {
		return nil, errors.Join(cmp.Or(err, errPooled), conn.Close(ctx))
	}
	return conn, nil
}

// checkForwarding refuses to forward through a connection that cannot LISTEN.
func (l *listener) checkForwarding(ctx context.Context) error {
	conn, err := l.connect(ctx)
	if errors.Is(err, errPooled) {
		return errors.New("--forward needs LISTEN, and DATABASE_URL leads to a pooler: set PGCAST_LISTEN_URL to a direct connection")
	} else if err != nil {
		return fmt.Errorf("connect for --forward: %w", err)
	}
	return conn.Close(ctx)
}

// watch sends a test notification now and then, and returns when one does not arrive.
func (l *listener) watch(ctx context.Context, echo *echoHandler, forwarder *forwarder) error {
	select {
	case <-echo.ready:
	case <-time.After(2 * database.ConnectTimeout):
		return errors.New("LISTEN was not answered")
	case <-ctx.Done():
		return nil
	}
	for {
		if err := l.sendEcho(ctx, echo.token); err != nil {
			return fmt.Errorf("send a test notification: %w", err)
		}
		select {
		case <-echo.heard:
			l.scheduler.listening.Store(true)
			forwarder.setListening(true)
		case <-time.After(database.NotifyTimeout):
			return errors.New("notifications do not arrive")
		case <-ctx.Done():
		}
		for waited := time.Duration(0); waited == 0 || (waited < idleEchoInterval && l.scheduler.idle.Load() && len(forwarder.topics) == 0); waited += echoInterval {
			if !wait.Sleep(ctx, echoInterval) {
				return nil
			}
		}
	}
}

func (l *listener) sendEcho(ctx context.Context, token string) error {
	ctx, cancel := context.WithTimeout(ctx, database.QueryTimeout)
	defer cancel()
	_, err := l.pool.Exec(ctx, "select pg_catalog.pg_notify($1, $2)", echoChannel, token)
	return err
}

type echoHandler struct {
	token        string
	ready, heard wait.Wakeup
}

// HandleBacklog is called once LISTEN has been answered.
func (e *echoHandler) HandleBacklog(context.Context, string, *pgx.Conn) error {
	e.ready.Notify()
	return nil
}

// HandleNotification ignores the echoes of other nodes.
func (e *echoHandler) HandleNotification(_ context.Context, n *pgconn.Notification, _ *pgx.Conn) error {
	if n.Payload == e.token {
		e.heard.Notify()
	}
	return nil
}
