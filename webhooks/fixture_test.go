package webhooks

import (
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) {
	// Many of these tests wait for a lease or a timeout, so more of them than cores can run at once.
	_ = flag.Set("test.parallel", "5")
	os.Exit(apptest.Main(m))
}

// serve starts a node that may send to loopback and retries quickly.
func serve(t *testing.T, db *pgtest.DB, settings ...string) *apptest.Node {
	t.Helper()
	return apptest.Serve(t, db, append([]string{"PGCAST_WEBHOOK_ALLOW=" + Loopback, "PGCAST_WEBHOOK_RETRIES=20ms,20ms,20ms"}, settings...)...)
}

// A call is a request that a receiver got.
type call struct {
	*http.Request
	body []byte
	at   time.Time
}

func (c call) n() int64      { return gjson.GetBytes(c.body, "n").Int() }
func (c call) id() string    { return c.Header.Get("Webhook-Id") }
func (c call) topic() string { return c.Header.Get("X-Realtime-Channel") }

func (c call) verify(secret string) error {
	verifier, err := standard.NewWebhook(secret)
	if err != nil {
		return err
	}
	return verifier.Verify(c.body, c.Header)
}

// hang returns when the node gives up the request.
func (c call) hang() { <-c.Context().Done() }

type receiver struct {
	t     *testing.T
	url   string
	calls chan call

	mu           sync.Mutex
	active, peak int
}

// receive starts an endpoint that answers 200 unless respond does otherwise. Start it before
// the nodes, so that they stop first.
func receive(t *testing.T, respond func(http.ResponseWriter, call)) *receiver {
	r := &receiver{t: t, calls: make(chan call, 20_000)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		c := call{request, body, time.Now()}
		r.count(1)
		defer r.count(-1)
		r.calls <- c
		if respond != nil {
			respond(w, c)
		}
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *receiver) count(change int) (peak int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active += change
	r.peak = max(r.peak, r.active)
	return r.peak
}

// add makes a webhook to the receiver, and returns its secret. Options are further arguments, each after a comma.
func (r *receiver) add(db *pgtest.DB, channel, options string) string {
	return pgtest.Value[string](db, "select realtime.add_webhook($1, $2"+options+")", channel, r.url)
}

func (r *receiver) next() call {
	r.t.Helper()
	select {
	case c := <-r.calls:
		return c
	case <-time.After(pgtest.Patience):
		require.FailNow(r.t, "no request came")
		return call{}
	}
}

// expect requires the next requests to have these numbers.
func (r *receiver) expect(numbers ...int64) {
	r.t.Helper()
	for _, n := range numbers {
		require.Equal(r.t, n, r.next().n())
	}
}

// expectInOrder requires each of the numbers from 1 to total once, rising within each topic.
func (r *receiver) expectInOrder(total int) {
	r.t.Helper()
	last := map[string]int64{}
	for range total {
		c := r.next()
		require.Greater(r.t, c.n(), last[c.topic()], "topic %s", c.topic())
		require.LessOrEqual(r.t, c.n(), int64(total))
		last[c.topic()] = c.n()
	}
}

// expectNoMore waits for everything to be enqueued and sent, and requires that nothing else came.
func (r *receiver) expectNoMore(db *pgtest.DB) {
	r.t.Helper()
	awaitEnqueued(db)
	db.Await("select not exists (select from realtime.webhook_stats where pending <> 0 and state = 'active')")
	require.Empty(r.t, r.calls)
}

func awaitEnqueued(db *pgtest.DB) {
	db.Await("select mark_seq >= (select coalesce(max(seq), 0) from realtime.messages) from realtime.webhook_enqueuer")
}

// send commits messages numbered n, one after the other.
func send(db *pgtest.DB, topic string, numbers ...int) {
	db.Exec("select realtime.send(jsonb_build_object('n', n), 'e', $1) from unnest($2::int[]) n", topic, numbers)
}

// sendMany commits the numbers from first to last, spread over topics t0, t1 and so on.
func sendMany(db *pgtest.DB, first, last, topics int) {
	db.Exec("select realtime.send(jsonb_build_object('n', n), 'e', 't' || n % $3) from generate_series($1::int, $2::int) n", first, last, topics)
}

func outcomes(db *pgtest.DB, messageID string) []string {
	return pgtest.Value[[]string](db, `select array_agg(concat_ws(' ', attempt, outcome, status, error) order by attempted_at)
		from realtime.webhook_log where message_id = $1`, messageID)
}
