package server_test

import (
	"flag"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

type object = apptest.Object

const v1, v2 = apptest.V1, apptest.V2

var private = object{"private": true}

func TestMain(m *testing.M) {
	// Many of these tests wait for a timeout, so more of them than cores can run at once.
	_ = flag.Set("test.parallel", "4")
	os.Exit(apptest.Main(m))
}

// start gives a parallel test a database and a node of its own.
func start(t *testing.T, settings ...string) (*pgtest.DB, *apptest.Node) {
	t.Helper()
	t.Parallel()
	db := pgtest.New(t)
	return db, apptest.Serve(t, db, settings...)
}

// grantByTable makes rights depend on the rows of a table grants(subject, topic, action), where
// action is an extension with "read " or "write " before it.
func grantByTable(db *pgtest.DB) {
	db.Exec(`create table grants (subject text, topic text, action text);
		grant select on grants to authenticated;
		create policy reads on realtime.messages for select to authenticated using (exists (
			select from grants g where (g.subject, g.topic, g.action) = (realtime.subject(), realtime.topic(), 'read ' || extension)));
		create policy writes on realtime.messages for insert to authenticated with check (exists (
			select from grants g where (g.subject, g.topic, g.action) = (realtime.subject(), realtime.topic(), 'write ' || extension)))`)
}

func grant(db *pgtest.DB, subject, topic string, actions ...string) {
	db.Exec("insert into grants select $1, $2, unnest($3::text[])", subject, topic, actions)
}

// briefToken returns a token that expires soon. The node's start takes none of its time.
func briefToken(t *testing.T, node *apptest.Node, subject string) string {
	t.Helper()
	joinAsService(node, "started")
	return apptest.Token(t, subject, object{"exp": time.Now().Unix() + 8})
}

func sendPublic(db *pgtest.DB, topic, event string) {
	db.Exec("select realtime.send('{}', $1, $2, false)", event, topic)
}

func sendPrivate(db *pgtest.DB, topic, event string) {
	db.Exec("select realtime.send('{}', $1, $2)", event, topic)
}

// sendNumbered sends private messages of about size bytes in one statement, with their numbers as events.
func sendNumbered(db *pgtest.DB, topic string, first, last, size int) {
	db.Exec("select count(realtime.send(jsonb_build_object('pad', repeat('x', $4)), n::text, $1)) from generate_series($2::int, $3::int) n",
		topic, first, last, size)
}

func expectNumbered(s *apptest.Socket, first, last int) (frame apptest.Frame) {
	for n := first; n <= last; n++ {
		frame = s.ExpectBroadcast(strconv.Itoa(n))
	}
	return frame
}

func requireRefused(t *testing.T, reply apptest.Frame, reason string) {
	t.Helper()
	require.Equal(t, "error", reply.Get("status"), "%s", reply.Raw)
	require.Contains(t, reply.Get("response"), reason)
}

// expectClosed requires the frames after which a client does not rejoin.
func expectClosed(t *testing.T, s *apptest.Socket, reason string) {
	t.Helper()
	system := s.Expect("system")
	require.Equal(t, "error", system.Get("status"))
	require.Contains(t, system.Get("message"), reason)
	s.Expect("phx_close")
}

// expectRejoin requires the frame after which a client does.
func expectRejoin(t *testing.T, s *apptest.Socket, code string) {
	t.Helper()
	require.Equal(t, code, s.Expect("phx_error").Get("error"))
}
