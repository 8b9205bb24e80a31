package bench

import (
	"context"
	"errors"
	"os"
	"regexp"
	"time"
)

// A node takes up to idleSettling to slow its loops down and to close its spare connections.
const idleSettling, idleSpan = 70 * time.Second, time.Minute

var loggedStatement = regexp.MustCompile(`LOG:  (statement|execute [^:]*):`)

// idleNode measures what a node with one client and no messages asks of its database.
func idleNode() scenario {
	run := func(ctx context.Context, t *trial) (_ figures, err error) {
		// Autovacuum would analyze the new cluster's catalogs meanwhile, with a transaction id for each table.
		if err := t.cluster.setAutovacuum(ctx, "off"); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, t.cluster.setAutovacuum(ctx, "on")) }()
		if err := t.exec(ctx, "alter database "+trialDatabase+" set log_statement = 'all'"); err != nil {
			return nil, err
		}
		if _, _, err := t.subscribe(ctx, serverOptions{}, 1, topicNames(1), paceRelaxed); err != nil {
			return nil, err
		}
		if err := sleep(ctx, idleSettling); err != nil {
			return nil, err
		}
		before, beforeErr := t.cluster.activity(ctx)
		err = t.measure(ctx, func() error { return sleep(ctx, idleSpan) })
		after, afterErr := t.cluster.activity(ctx)
		return figures{
			"idle-statements":  (after.statements - before.statements) / idleSpan.Seconds(),
			"idle-xids":        (after.xids - before.xids) / idleSpan.Seconds(),
			"idle-connections": after.connections,
		}, errors.Join(beforeErr, err, afterErr)
	}
	return scenario{
		load:      "one client and no messages, for a minute",
		subject:   contender{"pgcast", pgcastProgram, run},
		baseline:  contender{label: "allowed"},
		published: figures{"idle-statements": 1, "idle-xids": 0.1, "idle-connections": 3},
		rows:      []row{{"idle-statements", "statements/s", atMost(1)}, {"idle-xids", "transaction ids/s", atMost(1)}, {"idle-connections", "connections", atMost(1)}},
	}
}

func (c *cluster) setAutovacuum(ctx context.Context, value string) error {
	_, setErr := c.admin.Exec(ctx, "alter system set autovacuum = "+value)
	_, reloadErr := c.admin.Exec(ctx, "select pg_reload_conf()")
	return errors.Join(setErr, reloadErr)
}

// activity is the statements that a cluster has logged, the transaction ids that it has used, and the nodes' open connections.
type activity struct{ statements, xids, connections float64 }

func (c *cluster) activity(ctx context.Context) (a activity, err error) {
	log, logErr := os.ReadFile(c.server.LogFile())
	backends, backendsErr := c.nodeBackends(ctx)
	a.statements, a.connections = float64(len(loggedStatement.FindAllIndex(log, -1))), float64(len(backends))
	err = c.admin.QueryRow(ctx, "select pg_snapshot_xmax(pg_current_snapshot())::text::float8").Scan(&a.xids)
	return a, errors.Join(logErr, backendsErr, err)
}
