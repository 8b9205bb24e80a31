package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgcast/internal/subprocess"
)

// A trial is one run of one contender. It owns the database, processes and
// connections of that run.
type trial struct {
	cfg         Config
	name        string
	program     program
	cluster     *cluster
	databaseURL string
	dir         string
	http        *http.Client
	tls         *tls.Config // set once pgcast is to serve TLS
	// fail ends the run from the background: a server died or a socket broke.
	fail     context.CancelCauseFunc
	cleanups []func()

	processes  []*subprocess.Process
	profileURL string
	outcome    outcome
}

type outcome struct {
	figures     figures
	usage       usage
	backlogFull float64
}

func runTrial(ctx context.Context, cfg Config, db *cluster, name string, c contender) (outcome, error) {
	ctx, fail := context.WithCancelCause(ctx)
	t := &trial{
		cfg: cfg, name: name, program: c.program, cluster: db, fail: fail,
		http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: restSenders}},
	}
	defer func() {
		fail(nil)
		t.http.CloseIdleConnections()
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}()

	var err error
	if t.dir, err = os.MkdirTemp("", "pgcast-bench-"); err != nil {
		return outcome{}, err
	}
	t.onEnd(func() { _ = os.RemoveAll(t.dir) })
	if t.databaseURL, err = db.freshDatabase(ctx); err != nil {
		return outcome{}, err
	}
	t.outcome.figures, err = c.run(ctx, t)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		for _, p := range t.processes {
			err = fmt.Errorf("%w%s", err, logTail(p))
		}
	}
	return t.outcome, err
}

func (t *trial) onEnd(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

// serve starts the contender's server on the trial's database.
func (t *trial) serve(ctx context.Context, options serverOptions) (server, error) {
	return t.program.start(ctx, t, options)
}

// connect opens a database connection that lasts until the trial ends.
func (t *trial) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.Connect(ctx, t.databaseURL)
	if err != nil {
		return nil, err
	}
	t.onEnd(func() { _ = conn.Close(context.WithoutCancel(ctx)) })
	return conn, nil
}

func (t *trial) exec(ctx context.Context, sql string, args ...any) error {
	conn, err := t.connect(ctx)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql, args...)
	return err
}
