package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/faultproxy"
	"pgcast/internal/localpg"
)

const nodeCount = 3

// schema is the application. The table committed is the checker's truth: every
// statement that sends adds a row to it, which stands or falls with the messages.
const schema = `
	create table committed (first integer primary key);
	create table members (subject text, topic text, primary key (subject, topic));
	grant select on members to authenticated;
	create policy members on realtime.messages to authenticated using (exists (
		select from members m where (m.subject, m.topic) = (realtime.subject(), realtime.topic())))`

// A cluster is Postgres and the nodes.
type cluster struct {
	postgres *localpg.Server
	// crashing is held while Postgres is down on purpose.
	crashing sync.Mutex
	// pool is the application's, and passes through no proxy.
	pool    *pgxpool.Pool
	version string
	nodes   []*node

	jwtSecret, publishableKey string
}

// startCluster calls abort if a node ever exits unasked.
func startCluster(ctx context.Context, config Config, abort func(error)) (*cluster, error) {
	postgres, err := localpg.Start(ctx, localpg.Options{BinDir: config.PostgresBin, Settings: map[string]string{
		"max_connections": "300",
		"max_wal_size":    "128MB", // Keeps recovery short.
	}})
	if err != nil {
		return nil, err
	}
	c := &cluster{postgres: postgres, jwtSecret: rand.Text() + rand.Text(), publishableKey: "sb_publishable_" + rand.Text()}
	if err = c.install(ctx, config); err == nil {
		err = c.startNodes(ctx, config, abort)
	}
	if err != nil {
		return nil, errors.Join(err, c.stop())
	}
	return c, nil
}

func (c *cluster) install(ctx context.Context, config Config) (err error) {
	direct := c.postgres.URL("postgres")
	migrate := exec.CommandContext(ctx, config.Pgcast, "migrate")
	migrate.Env = []string{"DATABASE_URL=" + direct}
	if output, err := migrate.CombinedOutput(); err != nil {
		return fmt.Errorf("pgcast migrate: %w: %s", err, output)
	}
	if c.pool, err = pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", direct, writers+liveWriters+4)); err != nil {
		return err
	}
	// Nodes would refuse a function that config.SQL has broken on purpose, unless it is recorded as the right one.
	const record = "\n;select realtime._record_install(realtime._recorded_install() ->> 'build', array(select name from realtime._inventory() where item like 'function %' and name <> '_recorded_install'))"
	if _, err := c.pool.Exec(ctx, schema+";"+liveSchema+";"+config.SQL+record); err != nil {
		return fmt.Errorf("set up the database: %w", err)
	}
	return c.pool.QueryRow(ctx, "select split_part(current_setting('server_version'), ' ', 1)").Scan(&c.version)
}

func (c *cluster) startNodes(ctx context.Context, config Config, abort func(error)) error {
	database, err := url.Parse(c.postgres.URL("postgres"))
	if err != nil {
		return err
	}
	for i := range nodeCount {
		n := &node{name: fmt.Sprint("node ", i+1), program: config.Pgcast, abort: abort}
		if n.back, err = faultproxy.Start(faultproxy.Postgres, c.postgres.Port()); err != nil {
			return err
		}
		if n.front, err = faultproxy.Start(faultproxy.TCP, faultproxy.Nowhere); err != nil {
			n.back.Close()
			return err
		}
		c.nodes = append(c.nodes, n)
		database.Host = n.back.Addr()
		n.env = []string{
			"DATABASE_URL=" + database.String(), "PGCAST_ADDR=127.0.0.1:0",
			"PGCAST_JWT_SECRET=" + c.jwtSecret, "PGCAST_PUBLISHABLE_KEY=" + c.publishableKey,
			"PGCAST_STALL_TIMEOUT=" + stallTimeout.String(),
			"PGCAST_WEBHOOK_ALLOW=127.0.0.1/32", "PGCAST_WEBHOOK_RETRIES=20ms,100ms,500ms,1s,2s,5s",
		}
		if config.Soak > 0 {
			n.env = append(n.env, metricsSetting)
		}
		if err := n.start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// logTails is the end of every node's log.
func (c *cluster) logTails() string {
	var text strings.Builder
	for _, n := range c.nodes {
		fmt.Fprintf(&text, "the log of %s ends:\n%s\n", n.name, n.logTail())
	}
	return text.String()
}

func (c *cluster) stop() error {
	var err error
	for _, n := range c.nodes {
		err = errors.Join(err, n.stop())
		n.front.Close()
		n.back.Close()
	}
	if c.pool != nil {
		c.pool.Close()
	}
	return errors.Join(err, c.postgres.Stop())
}
