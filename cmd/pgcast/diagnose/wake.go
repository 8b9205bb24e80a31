package diagnose

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/database"
)

const (
	// notifyQueueLimit is the share of the notification queue past which realtime._request_wakeups declines to use NOTIFY.
	notifyQueueLimit = 0.25
	// A queue that is being read holds far less than this.
	stuckQueueBytes = 8 << 20
)

// wake says how an idle node learns of a message. Polling loses nothing, so it is never a failure.
func (d *doctor) wake(ctx context.Context) ([]Finding, error) {
	var mode string
	var prepared bool
	var usage float64
	switch err := d.QueryRow(ctx, `select realtime._notify_mode(), current_setting('max_prepared_transactions') <> '0',
		pg_notification_queue_usage()`).Scan(&mode, &prepared, &usage); {
	case err != nil:
		return nil, err
	case mode == "never":
		return one(fine("Nodes poll, because realtime.settings.notify is 'never'."))
	case mode == "always":
		return one(warning("Every send notifies, so the server's sending transactions commit one at a time.").
			fix("Unless a listener of your own needs that, as the owner: update realtime.settings set notify = 'auto';"))
	case prepared:
		return one(fine("Nodes poll, because max_prepared_transactions is above 0 and a prepared transaction cannot notify."))
	case usage > notifyQueueLimit:
		return one(warning("Nodes poll, because the notification queue is filling.").fix("See the finding on that queue."))
	case d.pooled && d.ListenURL == "":
		return one(warning("Nodes poll, because LISTEN does not work through a pooler. An idle node is up to 25 ms slower.").
			fix("Set PGCAST_LISTEN_URL to a direct connection to the same database."))
	}

	setting := "PGCAST_LISTEN_URL"
	if d.ListenURL == "" {
		setting = "DATABASE_URL"
	}
	config, err := database.ParseURL(setting, cmp.Or(d.ListenURL, d.DatabaseURL))
	if err != nil {
		return one(refusal(err))
	}
	switch err := d.echo(ctx, config); {
	case database.SQLState(err) == database.TooManyConnections:
		refused := ConnectionFailure(err)
		return one(warning("LISTEN could not be tried. %s", refused.Summary).fix("%s", refused.Fix))
	case err != nil:
		return one(warning("Nodes poll, because no notification arrives through %s: %v", setting, err).
			fix("Set PGCAST_LISTEN_URL to a direct connection to the same database on the primary."))
	}
	return one(fine("LISTEN works: a send wakes an idle node, and a busy one polls."))
}

func (d *doctor) echo(ctx context.Context, config *pgxpool.Config) error {
	conn, err := database.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return database.Echo(ctx, conn, d.pool, d.Wait)
}

// notifyQueue looks for a session that listens and does not read. The queue is the whole server's.
func (d *doctor) notifyQueue(ctx context.Context) ([]Finding, error) {
	var usage, capacity float64
	var suspects []int32
	// Before Postgres 17 the queue's size is fixed.
	if err := d.QueryRow(ctx, `
		select pg_notification_queue_usage(),
			coalesce(current_setting('max_notify_queue_pages', true)::float8, 1048576) * current_setting('block_size')::float8,
			array(select pid from pg_stat_activity
				where backend_type = 'client backend' and (wait_event = 'ClientWrite' or state like 'idle in transaction%')
				order by state_change limit 10)`).Scan(&usage, &capacity, &suspects); err != nil {
		return nil, err
	}
	if usage*capacity < stuckQueueBytes && usage <= notifyQueueLimit {
		return one(fine("No session holds up the notification queue."))
	}
	finding := warning("The notification queue is %.1f%% full (%.1f MB): some session listens and does not read. "+
		"Past %.0f%% pgcast polls and sends still commit; at 100%% every NOTIFY on the server fails.", usage*100, usage*capacity/(1<<20), notifyQueueLimit*100).
		fix("Find that session in pg_stat_activity, idle in a transaction or waiting on ClientWrite, and end it with pg_terminate_backend.")
	if len(suspects) > 0 {
		finding = finding.fix("%s Candidates: pid %v.", finding.Fix, suspects)
	}
	return one(finding)
}
