package metrics

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"pgcast/internal/database"
)

const statusTimeout = 3 * time.Second

// statusGauges are expressions over realtime.status. They are the same on every node.
var statusGauges = []struct{ name, expression, help string }{
	{"nodes", "nodes", "Nodes with a recent heartbeat."},
	{"paused", "paused::int", "1 while all sending is paused."},
	{"stored_bytes", "stored_bytes", "Size of the stored messages and row changes, with their indexes."},
	{"partitions_ahead", "partitions_ahead::int", "1 if a day to come has its partition."},
	{"retention_overdue", "retention_overdue::int", "1 if rows have outstayed their retention by over 25 hours."},
	{"notify_queue_ratio", "notify_queue_usage", "How full the NOTIFY queue is."},
	{"webhook_pending", "webhook_pending", "Webhook deliveries that are still to be made."},
	{"webhook_overdue_seconds", "extract(epoch from webhook_overdue)", "How long the most overdue delivery has been due."},
	{"webhook_enqueue_lag_seconds", "extract(epoch from webhook_enqueue_lag)", "Age of the oldest message not yet compared with the webhooks."},
	{"webhook_dead_letters", "webhook_dead_letters", "Dead letters, counted up to 100,000."},
	{"webhook_expired", "webhook_expired", "Deliveries and dead letters of existing webhooks that were removed for their age."},
	{"webhooks_disabled", "webhooks_disabled", "Webhooks that an answer of 410 has stopped."},
	{"webhooks_held", "webhooks_held::int", "1 while a node sends no webhooks because the database looks like a copy."},
}

// statusCollector reads realtime.status at each scrape.
type statusCollector struct {
	pool   *database.Pool
	log    *slog.Logger
	query  string
	up     *prometheus.Desc
	gauges []*prometheus.Desc
}

func newStatusCollector(pool *database.Pool, log *slog.Logger) *statusCollector {
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(prometheus.BuildFQName(namespace, "status", name), help, nil, nil)
	}
	c := &statusCollector{pool: pool, log: log, up: describe("up", "1 if realtime.status could be read.")}
	var expressions []string
	for _, gauge := range statusGauges {
		c.gauges = append(c.gauges, describe(gauge.name, gauge.help))
		expressions = append(expressions, gauge.expression)
	}
	c.query = "select array[" + strings.Join(expressions, ", ") + "]::pg_catalog.float8[] from realtime.status"
	return c
}

func (c *statusCollector) Describe(out chan<- *prometheus.Desc) {
	out <- c.up
	for _, gauge := range c.gauges {
		out <- gauge
	}
}

func (c *statusCollector) Collect(out chan<- prometheus.Metric) {
	var values []float64
	// A serializable read of the newest messages could make Postgres abort senders.
	err := database.TransactRow(context.Background(), c.pool, statusTimeout, c.query).Scan(&values)
	if err != nil {
		c.log.Warn("cannot read realtime.status for the metrics", "error", err)
		out <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, 0)
		return
	}
	out <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, 1)
	for i, value := range values {
		out <- prometheus.MustNewConstMetric(c.gauges[i], prometheus.GaugeValue, value)
	}
}
