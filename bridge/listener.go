package bridge

import (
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

	"pgcast/internal/wait"
)

const (
	bellChannel = "realtime"
	// pgxlisten never pings, so the bridge notifies itself to learn that notifications still arrive.
	echoChannel  = "pgcast_echo"
	echoInterval = 5 * time.Second
	echoTimeout  = 2 * time.Second
)

var errPooled = errors.New("DATABASE_URL leads to a pooler; set PGCAST_LISTEN_URL to a direct connection for lower latency when idle")

// listener turns notifications into rings of the pacer's bell, and hands those of other channels to the forwarder.
type listener struct {
	config *pgx.ConnConfig
	// direct is true if the operator vouches that config keeps its session.
	direct    bool
	pool      *pgxpool.Pool
	pacer     *pacer
	log       *slog.Logger
	forwarder *forwarder
}

func (l *listener) run(ctx context.Context) error {
	var retry wait.Backoff
	var reported bool
	for {
		err := l.listen(ctx)
		if l.pacer.listening.Swap(false) {
			retry.Reset()
			reported = false
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Stopping is no failure.
		}
		l.forwarder.setListening(false)
		forwarding := len(l.forwarder.topics) > 0
		if !reported && forwarding {
			l.log.Error("cannot LISTEN, so nothing is forwarded; retrying", "error", err)
		} else if !reported {
			l.log.Info("polling instead of LISTEN", "reason", err)
		}
		reported = true
		if errors.Is(err, errPooled) && !forwarding {
			return nil
		}
		retry.Wait(ctx)
	}
}

// listen holds one connection until it fails or falls silent.
func (l *listener) listen(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	echo := &echoHandler{token: rand.Text(), ready: wait.NewBell(), heard: wait.NewBell()}
	notifications := pgxlisten.Listener{
		Connect:  l.connect,
		LogError: func(_ context.Context, err error) { stop(err) },
	}
	notifications.Handle(echoChannel, echo)
	notifications.Handle(bellChannel, pgxlisten.HandlerFunc(func(context.Context, *pgconn.Notification, *pgx.Conn) error {
		l.pacer.ring()
		return nil
	}))

	for channel := range l.forwarder.topics {
		notifications.Handle(channel, l.forwarder)
	}

	var running sync.WaitGroup
	running.Go(func() { stop(notifications.Listen(ctx)) })
	stop(l.watch(ctx, echo))
	running.Wait()
	return context.Cause(ctx)
}

func (l *listener) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, l.config)
	if err != nil || l.direct {
		return conn, err
	}
	// Through a pooler, LISTEN would stay behind on a backend that is then lent to somebody else.
	if err := requireOwnBackend(ctx, conn); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	return conn, nil
}

// checkForwarding refuses to forward through a connection that cannot LISTEN.
func (l *listener) checkForwarding(ctx context.Context) error {
	if len(l.forwarder.topics) == 0 {
		return nil
	}
	conn, err := l.connect(ctx)
	if errors.Is(err, errPooled) {
		return errors.New("--forward needs LISTEN, and DATABASE_URL leads to a pooler: set PGCAST_LISTEN_URL to a direct connection")
	} else if err != nil {
		return fmt.Errorf("connect for --forward: %w", err)
	}
	return conn.Close(ctx)
}

// watch returns when an echo stays unheard.
func (l *listener) watch(ctx context.Context, echo *echoHandler) error {
	select {
	case <-echo.ready:
	case <-time.After(2 * connectTimeout):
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
			l.pacer.listening.Store(true)
			l.forwarder.setListening(true)
		case <-time.After(echoTimeout):
			return errors.New("notifications do not arrive")
		case <-ctx.Done():
		}
		if !wait.Sleep(ctx, echoInterval) {
			return nil
		}
	}
}

func (l *listener) sendEcho(ctx context.Context, token string) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err := l.pool.Exec(ctx, "select pg_notify($1, $2)", echoChannel, token)
	return err
}

type echoHandler struct {
	token        string
	ready, heard wait.Bell
}

// HandleBacklog is called once LISTEN has been answered.
func (e *echoHandler) HandleBacklog(context.Context, string, *pgx.Conn) error {
	e.ready.Ring()
	return nil
}

// HandleNotification ignores the echoes of other nodes.
func (e *echoHandler) HandleNotification(_ context.Context, n *pgconn.Notification, _ *pgx.Conn) error {
	if n.Payload == e.token {
		e.heard.Ring()
	}
	return nil
}
