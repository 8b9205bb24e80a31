package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// windowSamples is how many heartbeats a rate or a percentile looks back over.
const windowSamples = 5

// Stats is what a heartbeat stores, and realtime.node_status shows.
type Stats struct {
	Sockets    int     `json:"sockets"`
	Messages   float64 `json:"messages_per_second"`
	Broadcasts float64 `json:"broadcasts_per_second"`
	Deliveries float64 `json:"deliveries_per_second"`
	Refusals   float64 `json:"refusals_per_second"`
	Drops      float64 `json:"drops_per_second"`
	// The percentiles are nil while no stored message is delivered.
	LatencyP50 *float64 `json:"latency_p50_seconds"`
	LatencyP99 *float64 `json:"latency_p99_seconds"`
	Lag        float64  `json:"lag_seconds"`
}

type sample struct {
	at                                                time.Time
	messages, broadcasts, deliveries, refusals, drops float64
	latency                                           *dto.Histogram
}

// Stats describes the time since a few calls ago. It reads the counters that Prometheus does. Calls must not overlap.
func (n *Node) Stats() Stats {
	now := sample{time.Now(), total(n.messages), total(n.Broadcasts), total(n.Deliveries), total(n.refusals), total(n.drops), read(n.Latency).GetHistogram()}
	n.recent = append(n.recent[max(0, len(n.recent)-windowSamples):], now)
	then := n.recent[0]
	seconds := max(now.at.Sub(then.at).Seconds(), 0.001)
	return Stats{
		Sockets: int(read(n.Sockets).GetGauge().GetValue()), Lag: n.lag(), Broadcasts: (now.broadcasts - then.broadcasts) / seconds,
		Messages: (now.messages - then.messages) / seconds, Deliveries: (now.deliveries - then.deliveries) / seconds,
		Refusals: (now.refusals - then.refusals) / seconds, Drops: (now.drops - then.drops) / seconds,
		LatencyP50: quantile(0.5, then.latency, now.latency), LatencyP99: quantile(0.99, then.latency, now.latency),
	}
}

func read(metric prometheus.Metric) *dto.Metric {
	var value dto.Metric
	_ = metric.Write(&value) // The library's own metrics cannot fail.
	return &value
}

// total adds up a counter over its labels.
func total(counters prometheus.Collector) (sum float64) {
	each := make(chan prometheus.Metric)
	go func() {
		counters.Collect(each)
		close(each)
	}()
	for counter := range each {
		sum += read(counter).GetCounter().GetValue()
	}
	return sum
}

// quantile interpolates within a bucket, as histogram_quantile does.
func quantile(q float64, then, now *dto.Histogram) *float64 {
	rank := q * float64(now.GetSampleCount()-then.GetSampleCount())
	if rank == 0 {
		return nil
	}
	var lower, below float64
	for i, bucket := range now.GetBucket() {
		count := float64(bucket.GetCumulativeCount() - then.GetBucket()[i].GetCumulativeCount())
		if count >= rank {
			return new(lower + (bucket.GetUpperBound()-lower)*(rank-below)/(count-below))
		}
		lower, below = bucket.GetUpperBound(), count
	}
	return &lower
}
