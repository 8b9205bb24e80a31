package server_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func forwardingDatabase(t *testing.T) *pgtest.DB {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create policy everybody on realtime.messages for select to authenticated using (true)")
	return db
}

func joinPrivately(t *testing.T, node *apptest.Node, topics ...string) *apptest.Socket {
	s := node.Dial(v2)
	for _, topic := range topics {
		s.Join(topic, apptest.Token(t, "ann"), private)
	}
	return s
}

func TestForwardReachesEachSubscriberOnce(t *testing.T) {
	db := forwardingDatabase(t)
	var sockets []*apptest.Socket
	for range 2 {
		node := apptest.Serve(t, db, "PGCAST_LISTEN_URL="+db.URL, "PGCAST_FORWARD=jobs,jobs")
		s, public := joinPrivately(t, node, "jobs"), node.Dial(v2)
		public.Join("jobs", "", nil)
		defer public.Sync()
		sockets = append(sockets, s)
	}
	long := strings.Repeat("x", 7999)
	for sent, received := range map[string]string{
		`{"id": 1}`: `{"id": 1}`, ` [1] `: `[1]`, `Hello "World"!`: `"Hello \"World\"!"`, ``: `""`, `{"cut":`: `"{\"cut\":"`, long: `"` + long + `"`,
	} {
		db.Exec("select pg_notify('jobs', $1)", sent)
		for _, s := range sockets {
			require.JSONEq(t, received, s.ExpectBroadcast("notify").Payload.Get("payload").Raw)
		}
	}
	sendPrivate(db, "jobs", "last")
	for _, s := range sockets {
		s.ExpectBroadcast("last")
	}
}

func TestForwardTakesNamesAsPeopleTypeThem(t *testing.T) {
	db := forwardingDatabase(t)
	node := apptest.Serve(t, db, "PGCAST_LISTEN_URL="+db.URL, `PGCAST_FORWARD=NewOrder, "Exact" ,'a b-ü';,`)
	s := joinPrivately(t, node, "NewOrder", "Exact", "a b-ü")
	db.Exec(`notify NewOrder; select pg_notify('NewOrder', ''); notify exact; notify "Exact"; notify "a b-ü"`)
	for _, topic := range []string{"NewOrder", "NewOrder", "Exact", "a b-ü"} {
		require.Equal(t, "realtime:"+topic, s.ExpectBroadcast("notify").Topic)
	}

	for name, reason := range map[string]string{strings.Repeat("x", 64): "1 to 63 bytes", `""`: "1 to 63 bytes", "Realtime": "pgcast itself uses"} {
		result := apptest.Run(t, "DATABASE_URL="+db.URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret,
			"serve", "--addr", "127.0.0.1:0", "--forward", "fine", "--forward", name)
		require.NotZero(t, result.Code)
		require.Contains(t, result.Stderr, reason)
	}
}

func TestForwardTellsSubscribersThatLISTENWasLost(t *testing.T) {
	db := forwardingDatabase(t)
	role := db.NewRole("listener", "")
	listenURL := db.As(role).URL
	node := apptest.Serve(t, db, "PGCAST_LISTEN_URL="+listenURL, "PGCAST_FORWARD=jobs")
	s, other := joinPrivately(t, node, "jobs"), joinPrivately(t, node, "other")
	db.Exec("alter role " + role + " nologin")
	db.Exec("select pg_terminate_backend(pid) from pg_stat_activity where usename = $1", role)
	expectRejoin(t, s, "MessagesMissed")

	duringOutage := joinPrivately(t, node, "jobs")
	db.Exec("alter role " + role + " login")
	expectRejoin(t, duringOutage, "MessagesMissed")
	after := joinPrivately(t, node, "jobs")
	db.Exec("notify jobs")
	after.ExpectBroadcast("notify")
	other.Sync()
}
