package metrics

import (
	"errors"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestStatsCoverTheLastHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		n.Latency.Observe(50)
		require.Equal(t, Stats{}, n.Stats())
		n.Stored.Add(4)
		n.Presence.Add(2)
		n.Refused("a")
		n.Refused("b")
		for range 99 {
			n.Latency.Observe(0.003)
		}
		n.Latency.Observe(0.4)
		n.Latency.Observe(0.4)
		time.Sleep(2 * time.Second)

		stats := n.Stats()
		require.Equal(t, []float64{3, 1}, []float64{stats.Messages, stats.Refusals})
		require.InDelta(t, 0.003, *stats.LatencyP50, 0.0001)
		require.InDelta(t, 0.375, *stats.LatencyP99, 0.01)
		for range windowSamples {
			time.Sleep(time.Second)
			stats = n.Stats()
		}
		require.Equal(t, Stats{}, stats)
	})
}

func TestLagRunsThroughSlowAndFailedPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		poll := func(found bool, err error) float64 {
			began := time.Now()
			n.PollBegan(began)
			time.Sleep(time.Second)
			defer n.PollEnded(began, found, err)
			return n.lag()
		}
		down := errors.New("down")
		require.Equal(t, []float64{1, 2, 3, 2, 1}, []float64{poll(false, down), poll(false, down), poll(true, nil), poll(false, nil), poll(true, nil)})
		time.Sleep(time.Second)
		require.Zero(t, n.lag(), "a reader that waits for its bell is not behind")
	})
}

func TestTheManualAndTheAlertsNameTheMetricsThatExist(t *testing.T) {
	db := pgtest.New(t)
	n := New()
	n.Refused("a")
	n.registry.MustRegister(newStatusCollector(db.As(db.NewRole("bridge", "in role pgcast_bridge")).NodePool(1), slog.Default()))
	families, err := n.registry.Gather()
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/monitoring.md")
	require.NoError(t, err)
	var names []string
	for _, family := range families {
		if name, ours := strings.CutPrefix(family.GetName(), "pgcast_"); ours {
			names = append(names, name)
			require.Regexp(t, "`(pgcast_status_)?"+strings.TrimPrefix(name, "status_")+"[`{]", string(manual))
		}
	}
	alerts, err := os.ReadFile("../../examples/prometheus/alerts.yml")
	require.NoError(t, err)
	used := regexp.MustCompile(`pgcast_(\w+[a-z])\b`).FindAllStringSubmatch(strings.ReplaceAll(string(alerts), "_bucket", ""), -1)
	require.NotEmpty(t, used)
	for _, name := range used {
		require.Contains(t, names, name[1])
	}
}
