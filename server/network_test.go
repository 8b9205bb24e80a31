package server_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/faultproxy"
	"pgcast/internal/pgtest"
)

// recoveryTime is the promised bound on a pause in delivery when a connection dies silently.
const recoveryTime = 15 * time.Second

const wakeupsAreWanted = "coalesce(pg_sequence_last_value('realtime.ring_until') > extract(epoch from clock_timestamp()) * 1000, false)"

// onlyURL has a node connect just so, whatever route the suite is run on.
func onlyURL(db *pgtest.DB) []string { return []string{"DATABASE_URL=" + db.URL, "PGCAST_LISTEN_URL="} }

// resumeSoon joins as a client does that is refused for a passing reason.
func resumeSoon(t *testing.T, node *apptest.Node, topic, cursor string) (*apptest.Socket, apptest.Frame) {
	t.Helper()
	s := node.Dial(v2)
	for deadline := time.Now().Add(pgtest.Patience); ; {
		reply := s.TryJoin(topic, apptest.SecretKey, resumeAfter(cursor))
		if reply.Get("status") == "ok" {
			return s, reply
		}
		require.Regexp(t, "UnableToConnectToProject|ServerBusy", reply.Get("response.reason"))
		require.True(t, time.Now().Before(deadline), "the join is still refused: %s", reply.Raw)
	}
}

func awaitReadiness(t *testing.T, node *apptest.Node, status int, reason string) {
	t.Helper()
	for deadline := time.Now().Add(pgtest.Patience); ; time.Sleep(20 * time.Millisecond) {
		got := node.Request(http.MethodGet, "/readyz", "")
		if got.Status == status && strings.Contains(got.Body, reason) {
			return
		}
		require.True(t, time.Now().Before(deadline), "/readyz still says %d %s", got.Status, got.Body)
	}
}

func TestDeliveryGoesOnWhenNotificationsAreDiscarded(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	proxy, proxied := apptest.Proxied(t, db)
	node := apptest.Serve(t, proxied, "PGCAST_LISTEN_URL="+proxied.URL)
	s := joinAsService(node, "a")
	db.Await("select " + wakeupsAreWanted)

	proxy.DiscardNotifications(true)
	for n := range 3 {
		sendPrivate(db, "a", strconv.Itoa(n))
		s.ExpectBroadcast(strconv.Itoa(n))
	}
	pgtest.Until(t, "a notification was discarded", func() bool { return proxy.Discarded() > 0 })
	node.AwaitOutput("notifications do not arrive")
	db.Await("select not " + wakeupsAreWanted)
	sendPrivate(db, "a", "polled")
	s.ExpectBroadcast("polled")

	proxy.DiscardNotifications(false)
	db.Await("select " + wakeupsAreWanted)
}

func TestDeliveryGoesOnWhenConnectionsDieSilently(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	near, proxied := apptest.Proxied(t, db)
	swallowed := apptest.Serve(t, proxied, onlyURL(proxied)...)

	// For this node a whole host vanishes, so that even a request to cancel gets no answer.
	first, viaFirst := apptest.Proxied(t, db)
	second, _ := apptest.Proxied(t, db)
	bothHosts := strings.Replace(viaFirst.URL, first.Addr(), first.Addr()+","+second.Addr(), 1) + "&connect_timeout=1"
	stranded := apptest.Serve(t, db, "DATABASE_URL="+bothHosts, "PGCAST_LISTEN_URL=")

	nodes := []*apptest.Node{swallowed, stranded}
	var sockets []*apptest.Socket
	var cursor string
	for _, node := range nodes {
		s := node.Dial(v2)
		cursor = resume(s, "a", resume(node.Dial(v2), "a", "").Get("response.cursor")).Get("response.cursor")
		sockets = append(sockets, s)
	}
	near.Swallow()
	defer first.Stall()()
	began := time.Now()
	sendNumbered(db, "a", 1, 100, 0)
	for _, s := range sockets {
		expectNumbered(s, 1, 100)
	}
	require.Less(t, time.Since(began), recoveryTime)
	for _, node := range nodes {
		s, _ := resumeSoon(t, node, "a", cursor)
		expectNumbered(s, 1, 100)
	}
}

func TestAStrangerWhoListensAndNeverReadsFailsNoSend(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil).Install()
	// The queue holds 8 GB, and only Postgres 17 can shrink it. So its real usage is scaled to 8 MB.
	db.Exec(`alter function pg_notification_queue_usage rename to real_queue_usage;
		create function pg_catalog.pg_notification_queue_usage() returns float8 language sql return real_queue_usage() * 1024`)
	node := apptest.Serve(t, db, "PGCAST_LISTEN_URL="+db.URL)
	s := joinAsService(node, "a")
	db.Await("select " + wakeupsAreWanted)

	stranger := db.Conn()
	_, err := stranger.Exec(t.Context(), "listen realtime; listen other")
	require.NoError(t, err)
	// The sockets' buffers fill first.
	db.Await("select count(pg_notify('other', n || repeat('x', 7000))) > 0 and pg_notification_queue_usage() > 0.5 from generate_series(1, 100) n")
	node.AwaitOutput("polling instead of NOTIFY")
	db.Await("select not " + wakeupsAreWanted)
	sendNumbered(db, "a", 1, 10, 0)
	expectNumbered(s, 1, 10)

	require.NoError(t, stranger.PgConn().Conn().Close())
	db.Await("select " + wakeupsAreWanted)
}

func TestAClientThatIsCatchingUpOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	proxy, proxied := apptest.Proxied(t, db)
	node := apptest.Serve(t, proxied, onlyURL(proxied)...)
	behind, marker := joinAsService(node, "a"), joinAsService(node, "marker")
	const messages = 400
	sendNumbered(db, "a", 1, messages, 100_000)
	sendPrivate(db, "marker", "read")
	marker.ExpectBroadcast("read")

	// One outage finds it about to go to the table, and one in the middle of a page.
	for _, first := range []int{1, messages/2 + 1} {
		proxy.Switch(faultproxy.Nowhere)
		proxy.Cut()
		time.AfterFunc(time.Second, func() { proxy.Switch(db.Server.Port()) })
		expectNumbered(behind, first, first+messages/2-1)
	}
	behind.Sync()
}
