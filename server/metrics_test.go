package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const withMetrics = "PGCAST_METRICS_ADDR=127.0.0.1:0"

// awaitServed waits until the metrics address serves a path that has these lines.
func awaitServed(t *testing.T, node *apptest.Node, path string, lines ...string) {
	t.Helper()
	url := "http://" + node.AwaitOutput(`"serving metrics","addr":"([^"]+)"`) + path
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		response, err := http.Get(url)
		require.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		for _, line := range lines {
			require.Regexp(t, "(?m)^"+regexp.QuoteMeta(line)+"$", string(text))
		}
	}, pgtest.Patience, 50*time.Millisecond)
}

func TestMetricsCountEachDeliveryAndRefusalOnce(t *testing.T) {
	db, node := start(t, withMetrics, "PGCAST_WEBHOOK_ALLOW=127.0.0.0/8", "PGCAST_ALLOWED_ORIGINS=https://app.example.com")
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer endpoint.Close()
	db.Exec("select realtime.add_webhook('closed', $1)", endpoint.URL)
	sendPrivate(db, "closed", "hooked")

	first, second := node.Dial(v2), node.Dial(v1)
	first.Join("room", "", nil)
	second.Join("room", "", nil)
	sendPublic(db, "room", "stored")
	first.ExpectBroadcast("stored")
	post := func(path, key string) int {
		return node.Request("POST", path, "{}", "Apikey", key, "Content-Type", "application/json").Status
	}
	require.Equal(t, 202, post("/api/broadcast/room/events/passing", apptest.PublishableKey))
	first.ExpectBroadcast("passing")

	requireRefused(t, first.TryJoin("closed", "", private), "Unauthorized")
	require.Equal(t, 403, post("/api/broadcast/closed/events/e?private=true", apptest.PublishableKey))
	require.Equal(t, 403, node.Request("GET", "/sse/closed?private=true", "", "Apikey", apptest.PublishableKey).Status)
	require.Equal(t, 401, post("/api/broadcast", "sb_wrong"))
	require.Equal(t, 422, post("/api/broadcast", apptest.PublishableKey))
	require.Equal(t, 403, node.Request("GET", "/websocket?vsn=9", "").Status)
	require.Equal(t, 403, node.Request("GET", "/websocket", "", "Origin", "https://other.example.com").Status)

	awaitServed(t, node, "/metrics", "pgcast_sockets 2", "pgcast_connections_total 3", "pgcast_deliveries_total 4",
		`pgcast_messages_total{kind="stored"} 1`, `pgcast_messages_total{kind="ephemeral"} 1`, "pgcast_latency_seconds_count 1",
		`pgcast_refusals_total{code="Unauthorized"} 3`, `pgcast_refusals_total{code="InvalidAPIKey"} 1`, `pgcast_refusals_total{code="InvalidRequest"} 1`,
		`pgcast_refusals_total{code="UnsupportedProtocol"} 1`, `pgcast_refusals_total{code="OriginNotAllowed"} 1`,
		`pgcast_webhook_attempts_total{outcome="delivered"} 1`, "pgcast_lag_seconds 0", "pgcast_status_up 1", "pgcast_status_nodes 1")
	awaitServed(t, node, "/debug/pprof/", "<title>/debug/pprof/</title>")
	db.Await("select sockets = 2 from realtime.status")
}

func TestMetricsCountASubscriberThatStopsReading(t *testing.T) {
	db, node := start(t, withMetrics, "PGCAST_STALL_TIMEOUT=400ms")
	node.Dial(v2).Join("room", apptest.SecretKey, private)
	sendNumbered(db, "room", 1, 200, 100_000)
	awaitServed(t, node, "/metrics", `pgcast_drops_total{reason="stalled"} 1`, `pgcast_drops_total{reason="too_slow"} 0`)
}

func TestABadMetricsAddressStopsTheNode(t *testing.T) {
	t.Parallel()
	result := apptest.Run(t, "DATABASE_URL="+pgtest.New(t).URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret,
		"serve", "--addr", "127.0.0.1:0", "--metrics-addr", "127.0.0.1")
	require.Equal(t, 1, result.Code)
	require.Contains(t, result.Stderr, "PGCAST_METRICS_ADDR must be a free host:port")
}

func TestLagGrowsWhileTheDatabaseCannotBeRead(t *testing.T) {
	db, _ := start(t)
	db.Await("select lag is not distinct from '0' from realtime.status")
	commit := db.Begin("lock table realtime.expired")
	db.Await("select lag_seconds > 1 from realtime.node_status")
	commit()
	db.Await("select lag is not distinct from '0' from realtime.status")
}
