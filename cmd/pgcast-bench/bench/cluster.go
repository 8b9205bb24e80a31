package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"pgcast/internal/localpg"
)

const trialDatabase = "bench"

// A cluster is the one Postgres that every run uses.
type cluster struct {
	server     *localpg.Server
	admin      *pgx.Conn
	version    string
	postmaster int
}

func startCluster(ctx context.Context, binDir string) (*cluster, error) {
	server, err := localpg.Start(ctx, localpg.Options{BinDir: binDir, Settings: map[string]string{
		"fsync":              "on",
		"synchronous_commit": "on",
		"full_page_writes":   "on",
		"max_connections":    "200",
		"shared_buffers":     "512MB",
		// Checkpoints happen between runs, when the database is dropped.
		"min_wal_size":       "512MB",
		"max_wal_size":       "8GB",
		"checkpoint_timeout": "1h",
	}})
	if err != nil {
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	c := &cluster{server: server}
	if err := c.inspect(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("inspect Postgres: %w", err), server.Stop())
	}
	if err := c.stockWAL(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("make WAL files: %w", err), server.Stop())
	}
	return c, nil
}

// stockWAL gives the cluster the recycled WAL files that any has once it has been
// in use. In a new one, writers stop to fill each file with zeros first.
func (c *cluster) stockWAL(ctx context.Context) error {
	const files = 32
	for range files {
		if _, err := c.admin.Exec(ctx, "select pg_logical_emit_message(false, '', ''), pg_switch_wal()"); err != nil {
			return err
		}
	}
	_, err := c.admin.Exec(ctx, "checkpoint")
	return err
}

func (c *cluster) inspect(ctx context.Context) (err error) {
	if c.admin, err = pgx.Connect(ctx, c.server.URL("postgres")); err != nil {
		return err
	}
	var fsync bool
	if err := c.admin.QueryRow(ctx, "select current_setting('fsync')::boolean").Scan(&fsync); err != nil {
		return err
	}
	if !fsync {
		return errors.New("fsync is off")
	}
	c.version = c.admin.PgConn().ParameterStatus("server_version")
	backend, err := processStat(int(c.admin.PgConn().PID()))
	c.postmaster = backend.PPID
	return err
}

// freshDatabase replaces the last run's database and returns its URL.
func (c *cluster) freshDatabase(ctx context.Context) (string, error) {
	for _, statement := range []string{
		"drop database if exists " + trialDatabase + " with (force)",
		"create database " + trialDatabase,
	} {
		if _, err := c.admin.Exec(ctx, statement); err != nil {
			return "", fmt.Errorf("%s: %w", statement, err)
		}
	}
	return c.server.URL(trialDatabase), nil
}

// cpuSeconds covers the postmaster and its children, living or gone.
func (c *cluster) cpuSeconds() (float64, error) {
	processes, err := procfs.AllProcs()
	if err != nil {
		return 0, err
	}
	const ticksPerSecond = 100
	var seconds float64
	for _, p := range processes {
		// A process that cannot be read has just exited.
		if stat, err := p.Stat(); err == nil && (stat.PID == c.postmaster || stat.PPID == c.postmaster) {
			seconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
		}
	}
	return seconds, nil
}

// nodeBackends gives the CPU seconds of each connection that pgcast has open, by process id.
func (c *cluster) nodeBackends(ctx context.Context) (map[int]float64, error) {
	rows, _ := c.admin.Query(ctx, "select pid from pg_stat_activity where application_name = 'pgcast'")
	pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
	seconds := map[int]float64{}
	for _, pid := range pids {
		if stat, err := processStat(pid); err == nil {
			seconds[pid] = stat.CPUTime()
		}
	}
	return seconds, err
}

func (c *cluster) stop() error {
	return errors.Join(c.admin.Close(context.Background()), c.server.Stop())
}
