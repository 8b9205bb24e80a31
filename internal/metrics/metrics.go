// Package metrics counts what a node does, for Prometheus and for the node's heartbeat.
//
// No label takes its value from a client. Counting is per message or per write,
// never per subscriber, and the counters on those paths have their labels resolved in advance.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"pgcast/internal/panics"
)

const namespace = "pgcast"

// Node is one node's metrics.
type Node struct {
	// Messages that had a subscriber here, by what they are.
	Stored, Ephemeral, Presence prometheus.Counter
	// Broadcasts are the unstored messages that this node accepted, whether or not they had a subscriber.
	Broadcasts                 prometheus.Counter
	Deliveries, CatchUps       prometheus.Counter
	Frames, Bytes, Connections prometheus.Counter
	Sockets                    prometheus.Gauge
	// Drops, by the reason for which a subscriber was cut off from messages.
	TooSlow, Stalled, Silent, Missed, Evicted prometheus.Counter
	Latency                                   prometheus.Histogram
	// What the bus between nodes has dropped, by the reason, and the running nodes that it does not hear.
	BusQueueFull, BusSendFailed, BusInboxFull prometheus.Counter
	UnheardNodes                              prometheus.Gauge

	registry                  *prometheus.Registry
	readFailures              prometheus.Counter
	messages, drops, refusals *prometheus.CounterVec
	webhookAttempts           *prometheus.CounterVec
	webhookDuration           prometheus.Histogram
	// behindSince is the time, in epoch nanoseconds, since which rows may have been waiting for the tail, or 0.
	behindSince atomic.Int64
	// lastPoll is how long the last poll took, if it found rows. Only the tail touches it.
	lastPoll time.Duration
	// recent has the last samples that Stats took.
	recent []sample
}

// New returns metrics that are all zero.
func New() *Node {
	n := &Node{registry: prometheus.NewRegistry()}
	n.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), panics.Count)
	with := promauto.With(n.registry)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help})
	}
	labelled := func(name, label, help string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, []string{label})
	}
	histogram := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: secondsBuckets})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help})
	}

	n.messages = labelled("messages_total", "kind", "Messages that had a subscriber on this node.")
	n.Stored, n.Ephemeral, n.Presence = n.messages.WithLabelValues("stored"), n.messages.WithLabelValues("ephemeral"), n.messages.WithLabelValues("presence")
	n.Broadcasts = counter("broadcasts_total", "Messages that this node accepted from clients or over HTTP and did not store.")
	n.Deliveries = counter("deliveries_total", "Messages times the subscriptions that each was offered to, and row changes delivered.")
	n.CatchUps = counter("catch_ups_total", "Times that a subscription began on a backlog: a resume, a replay or a full queue.")
	n.Frames = counter("sent_frames_total", "Frames written to sockets, replies and pings included.")
	n.Bytes = counter("sent_bytes_total", "Bytes written to sockets.")
	n.Connections = counter("connections_total", "Sockets and event streams accepted.")
	n.drops = labelled("drops_total", "reason", "Sockets and subscriptions that were cut off from messages.")
	n.TooSlow, n.Stalled = n.drops.WithLabelValues("too_slow"), n.drops.WithLabelValues("stalled")
	n.Silent, n.Missed = n.drops.WithLabelValues("silent"), n.drops.WithLabelValues("missed")
	n.Evicted = n.drops.WithLabelValues("memory")
	n.refusals = labelled("refusals_total", "code", "Connections, joins and messages refused, and joins ended, by the code that the client got.")
	n.readFailures = counter("read_failures_total", "Failed attempts to read new messages from the database.")
	n.Latency = histogram("latency_seconds", "Time from a stored message's insert until it is queued for its subscribers.")
	busDrops := labelled("bus_drops_total", "reason", "Broadcasts and presence that this node did not pass on to others, or packets of theirs that it did not take.")
	n.BusQueueFull, n.BusSendFailed = busDrops.WithLabelValues("queue_full"), busDrops.WithLabelValues("send_failed")
	n.BusInboxFull = busDrops.WithLabelValues("inbox_full")
	n.UnheardNodes = gauge("bus_unheard_nodes", "Nodes that are running, but that this one has not heard on the bus for 10 seconds.")
	n.webhookAttempts = labelled("webhook_attempts_total", "outcome", "Webhook requests made by this node.")
	for _, outcome := range []string{"delivered", "retry", "dead", "gone"} {
		n.webhookAttempts.WithLabelValues(outcome)
	}
	n.webhookDuration = histogram("webhook_duration_seconds", "Time that a webhook request took.")
	n.Sockets = gauge("sockets", "Open sockets and event streams.")
	n.gaugeFunc("lag_seconds", "How long committed messages may have been waiting for this node to read them.", n.lag)
	return n
}

var secondsBuckets = []float64{.00025, .0005, .001, .002, .004, .008, .016, .032, .064, .125, .25, .5, 1, 2.5, 5, 10, 30, 60}

// WatchMemory reports how much of the node's memory budget its clients hold.
func (n *Node) WatchMemory(held func() int64, limit int64) {
	n.gaugeFunc("memory_held_bytes", "Memory that is counted for clients. A shared frame counts for each socket that waits for it.",
		func() float64 { return float64(held()) })
	n.gaugeFunc("memory_budget_bytes", "Memory that clients may hold.", func() float64 { return float64(limit) })
}

func (n *Node) gaugeFunc(name, help string, value func() float64) {
	promauto.With(n.registry).NewGaugeFunc(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, value)
}

// Refused counts a refusal. The code becomes a label, so it must never come from a client.
func (n *Node) Refused(code string) { n.refusals.WithLabelValues(code).Inc() }

// WebhookAttempted counts a request to an endpoint.
func (n *Node) WebhookAttempted(outcome string, took time.Duration) {
	n.webhookAttempts.WithLabelValues(outcome).Inc()
	n.webhookDuration.Observe(took.Seconds())
}

// PollBegan starts to measure the lag, unless a failed poll already has.
// The lag includes the last poll, since rows may have been waiting throughout it.
func (n *Node) PollBegan(at time.Time) {
	n.behindSince.CompareAndSwap(0, at.Add(-n.lastPoll).UnixNano())
}

// PollEnded resets the lag, unless the poll failed.
func (n *Node) PollEnded(began time.Time, found bool, err error) {
	if err != nil {
		n.readFailures.Inc()
		return
	}
	n.behindSince.Store(0)
	if n.lastPoll = 0; found {
		n.lastPoll = time.Since(began)
	}
}

func (n *Node) lag() float64 {
	if since := n.behindSince.Load(); since != 0 {
		return max(0, time.Since(time.Unix(0, since)).Seconds())
	}
	return 0
}
