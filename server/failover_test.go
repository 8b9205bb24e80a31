package server_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/faultproxy"
	"pgcast/internal/pgtest"
)

// A pair is a primary and its standby behind one name.
type pair struct {
	primary, standby *pgtest.DB
	// name leads to the primary at first, and named is the database as seen through it.
	name  *faultproxy.Proxy
	named *pgtest.DB
	// replication carries the WAL.
	replication *faultproxy.Proxy
}

func startPair(t *testing.T) (p pair) {
	t.Helper()
	t.Parallel()
	p.primary = pgtest.Cluster(t, nil).Install()
	p.name, p.named = apptest.Proxied(t, p.primary)
	replication, source := apptest.Proxied(t, p.primary)
	p.replication, p.standby = replication, source.Standby()
	return p
}

// stopReplication leaves the standby with what has been committed so far.
func (p pair) stopReplication() {
	p.standby.AwaitReplay(p.primary)
	p.replication.Switch(faultproxy.Nowhere)
	p.replication.Cut()
}

func TestAFailoverThatLosesNothingGoesUnnoticed(t *testing.T) {
	p := startPair(t)
	node := apptest.Serve(t, p.named)
	s := node.Dial(v2)
	resume(s, "a", "")
	p.primary.Begin("select realtime.send('{}', 'never committed', 'a')")
	commit := p.primary.Begin("select realtime.send('{}', '2', 'a')")
	sendPrivate(p.primary, "a", "1")
	cursor := s.ExpectBroadcast("1").Get("meta.cursor")

	p.name.Switch(faultproxy.Nowhere)
	p.name.Cut()
	commit()
	sendPrivate(p.primary, "a", "3")
	p.stopReplication()
	require.NoError(t, p.primary.Server.Crash())
	// The name moves before the promotion.
	p.name.Switch(p.standby.Server.Port())
	awaitReadiness(t, node, http.StatusServiceUnavailable, "standby")
	p.standby.Promote()
	sendNumbered(p.standby, "a", 4, 10, 0)

	expectNumbered(s, 2, 10)
	s.Sync()
	resumed, reply := resumeSoon(t, node, "a", cursor)
	require.Equal(t, "false", reply.Get("response.gap"))
	expectNumbered(resumed, 2, 10)
	awaitReadiness(t, node, http.StatusOK, "ok")
}

func TestAFailoverThatLosesCommitsIsReported(t *testing.T) {
	t.Parallel()
	// The new primary's sequence either stays behind the lost rows or passes them before any node looks.
	for _, sentMeanwhile := range []int{0, 500} {
		t.Run(fmt.Sprint(sentMeanwhile), func(t *testing.T) {
			p := startPair(t)
			node := apptest.Serve(t, p.named)
			s, stock := node.Dial(v2), joinAsService(node, "quiet")
			resume(s, "a", "")
			sendPrivate(p.primary, "a", "kept")
			kept := s.ExpectBroadcast("kept").Get("meta.cursor")
			p.stopReplication()
			sendNumbered(p.primary, "a", 1001, 1100, 0)
			lost := expectNumbered(s, 1001, 1100).Get("meta.cursor")

			require.NoError(t, p.primary.Server.Crash())
			p.standby.Promote()
			sendNumbered(p.standby, "a", 1, sentMeanwhile, 0)
			p.name.Switch(p.standby.Server.Port())
			expectRejoin(t, s, "MessagesMissed")
			expectRejoin(t, stock, "MessagesMissed")

			ahead, reply := resumeSoon(t, node, "a", lost)
			require.Equal(t, "true", reply.Get("response.gap"))
			behind, reply := resumeSoon(t, node, "a", kept)
			require.Equal(t, "false", reply.Get("response.gap"))
			sendPrivate(p.standby, "a", "new")
			expectNumbered(behind, 1, sentMeanwhile)
			behind.ExpectBroadcast("new")
			ahead.ExpectBroadcast("new")
		})
	}
}

func TestANodeStartedOnAStandbyIsNotReadyUntilThePromotion(t *testing.T) {
	p := startPair(t)
	node := apptest.Serve(t, p.standby)
	awaitReadiness(t, node, http.StatusServiceUnavailable, "the database is a standby, and pgcast needs the primary")
	requireRefused(t, node.Dial(v2).TryJoin("a", apptest.SecretKey, private), "UnableToConnectToProject")

	p.standby.Promote()
	s, _ := resumeSoon(t, node, "a", "")
	sendPrivate(p.standby, "a", "promoted")
	s.ExpectBroadcast("promoted")
}

func TestOfSeveralHostsInTheURLThePrimaryIsUsed(t *testing.T) {
	p := startPair(t)
	standbyFirst := strings.Replace(p.primary.URL, "@", fmt.Sprintf("@127.0.0.1:%d,", p.standby.Server.Port()), 1)
	node := apptest.Serve(t, p.primary, "DATABASE_URL="+standbyFirst)
	s, _ := resumeSoon(t, node, "a", "")
	sendPrivate(p.primary, "a", "e")
	s.ExpectBroadcast("e")
}

// While a name points now here and now there, the reader may be on the primary and other connections not.
func TestConnectionsLeftOnAStandbyAreReplaced(t *testing.T) {
	p := startPair(t)
	node := apptest.Serve(t, p.named, onlyURL(p.named)...)
	joinAsService(node, "a")
	p.moveToStandby()
	for range 2 { // The first may only find that its connection is gone.
		requireRefused(t, node.Dial(v2).TryJoin("a", apptest.Token(t, "ann"), private), "UnableToConnectToProject")
	}

	p.name.Switch(p.primary.Server.Port())
	s, _ := resumeSoon(t, node, "a", "")
	sendPrivate(p.primary, "a", "e")
	s.ExpectBroadcast("e")
}

func TestACrashThatReusesTransactionIDsLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil).Install()
	proxy, proxied := apptest.Proxied(t, db)
	node := apptest.Serve(t, proxied)
	s := node.Dial(v2)
	resume(s, "a", "")
	db.Begin("select realtime.send('{}', 'never committed', 'a')")
	sendPrivate(db, "a", "1")
	s.ExpectBroadcast("1")
	// These ids reach no WAL, so they are given out again after the crash.
	db.Exec("do $$ begin for i in 1..100 loop perform pg_current_xact_id(); rollback; end loop; end $$")
	cursor := resume(node.Dial(v2), "a", "").Get("response.cursor")

	proxy.Switch(faultproxy.Nowhere)
	require.NoError(t, db.Server.Crash())
	require.NoError(t, db.Server.Restart(t.Context()))
	for n := 2; n <= 20; n++ {
		sendNumbered(db, "a", n, n, 0)
	}
	proxy.Switch(db.Server.Port())
	expectNumbered(s, 2, 20)
	resumed, _ := resumeSoon(t, node, "a", cursor)
	expectNumbered(resumed, 2, 20)
	s.Sync()
	resumed.Sync()
}

func TestADumpRestoredIntoAFreshCluster(t *testing.T) {
	t.Parallel()
	for _, stale := range []bool{false, true} {
		t.Run(fmt.Sprint("stale=", stale), func(t *testing.T) {
			t.Parallel()
			old, fresh := pgtest.Cluster(t, nil).Install(), pgtest.Cluster(t, nil)
			// The restored rows will have transaction ids that the fresh cluster is yet to give out.
			old.Exec("do $$ begin for i in 1..1000 loop perform pg_current_xact_id(); rollback; end loop; end $$")
			name, named := apptest.Proxied(t, old)
			node := apptest.Serve(t, named)
			s := node.Dial(v2)
			first := resume(s, "a", "").Get("response.cursor")
			sendNumbered(old, "a", 1, 5, 0)
			newest := expectNumbered(s, 1, 5).Get("meta.cursor")
			roles, dump := runClient(t, old, nil, "pg_dumpall", "--roles-only"), runClient(t, old, nil, "pg_dump")
			if stale {
				sendPrivate(old, "a", "not in the dump")
				newest = s.ExpectBroadcast("not in the dump").Get("meta.cursor")
			}
			require.NoError(t, old.Server.Crash())

			// The roles bring the old password along.
			runClient(t, fresh, append(bytes.Replace(roles, []byte("CREATE ROLE postgres;"), nil, 1), dump...), "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1")
			server := fresh.Server
			fresh = old.Via(fmt.Sprint("127.0.0.1:", server.Port()))
			name.Switch(server.Port())
			if stale {
				expectRejoin(t, s, "MessagesMissed")
				s, _ = resumeSoon(t, node, "a", "")
			}
			resumed, reply := resumeSoon(t, node, "a", newest)
			require.Equal(t, fmt.Sprint(stale), reply.Get("response.gap"))
			// One message a transaction, up to and past the restored ids.
			fresh.Exec("do $$ begin for n in 6..1200 loop perform realtime.send('{}', n::text, 'a'); commit; end loop; end $$")
			fromTheStart, _ := resumeSoon(t, node, "a", first)
			expectNumbered(fromTheStart, 1, 5)
			for _, s := range []*apptest.Socket{s, resumed, fromTheStart} {
				expectNumbered(s, 6, 1200)
				s.Sync()
			}
		})
	}
}

// runClient runs one of Postgres's programs on db, and returns its output.
func runClient(t *testing.T, db *pgtest.DB, input []byte, program string, args ...string) []byte {
	t.Helper()
	var complaints bytes.Buffer
	command := exec.Command(db.Server.Program(program), append(args, "--dbname", db.URL)...)
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaints
	output, err := command.Output()
	require.NoError(t, err, "%s", &complaints)
	return output
}
