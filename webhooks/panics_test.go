package webhooks

import (
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"pgcast/internal/database"
	"pgcast/internal/metrics"
	"pgcast/internal/pgtest"
)

// faultyTransport has a bug that the event "poison" triggers.
type faultyTransport struct{ transport }

func (f faultyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Header.Get("X-Realtime-Event") == "poison" {
		panic("in RoundTrip")
	}
	return f.transport.RoundTrip(request)
}

func TestAPanicFailsOnlyItsAttempt(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	config, err := database.ParseURL("url", db.URL)
	require.NoError(t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: 3})
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	service, err := New(Config{Enabled: true, Retries: "1ms", Timeout: time.Minute, Allow: Loopback}, pool, uuid.New(), nil, metrics.New(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	service.dispatcher.sender.transport = faultyTransport{service.dispatcher.sender.transport}

	r.add(db, "t", "")
	db.Exec("select realtime.send('{}', 'poison', 't')")
	send(db, "t", 1)
	var running sync.WaitGroup
	running.Go(func() { _ = service.Run(t.Context()) })
	t.Cleanup(running.Wait)

	r.expect(1)
	require.Equal(t, "2 internal error; the node's log has the details",
		pgtest.Value[string](db, "select attempts || ' ' || error from realtime.webhook_dead_letters"))
}
