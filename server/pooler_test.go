//go:build pgbouncer

package server_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// sessionState is all that one client of a pooler could leave behind for the next.
const sessionState = `select concat_ws(E'\n', pg_backend_pid(), current_user,
	(select string_agg(name || '=' || setting, ' ' order by name) from pg_settings where source <> 'default'),
	(select string_agg(coalesce(current_setting(name, true), ''), '') from unnest(array[
		'role', 'request.jwt.claims', 'request.jwt.claim.sub', 'request.jwt.claim.role', 'request.headers', 'realtime.topic', 'realtime.announced']) name),
	(select count(*) from pg_listening_channels()), (select count(*) from pg_prepared_statements), (select count(*) from pg_cursors where name <> ''),
	(select count(*) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory'),
	-- The sandboxes of checks stay, and nothing else that is temporary.
	(select count(*) from pg_class where relnamespace = pg_my_temp_schema()),
	(select count(*) from pg_proc where pronamespace = pg_my_temp_schema() and not (prosecdef and proname ~ '^pgcast_')))`

func TestNodesShareOneBackendWithAnotherClientAndLeaveNothingOnIt(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast", "write persistence")
	pooled := db.Pooled(1)
	before := pgtest.Value[string](pooled, sessionState)
	nodes := []*apptest.Node{apptest.Serve(t, db, onlyURL(pooled)...), apptest.Serve(t, db, onlyURL(pooled)...)}

	cursor := resume(nodes[0].Dial(v2), "a", "").Get("response.cursor")
	for i, node := range nodes {
		node.AwaitOutput("leads to a pooler")
		ann := node.Dial(v2, "X-Tenant", "acme")
		// A resuming join starts at a new mark, so the other node's message cannot still be on its way.
		ann.Join("a", apptest.Token(t, "ann"), object{"private": true, "broadcast": object{"ack": true, "resume": true}})
		require.Equal(t, "ok", ann.Reply(ann.BroadcastFrame("a", strconv.Itoa(i+1), `{"persist":true}`, []byte("{}"), true)).Get("status"))
		requireRefused(t, node.Dial(v2).TryJoin("a", apptest.Token(t, "eve"), private), denied)
		require.Equal(t, before, pgtest.Value[string](pooled, sessionState))
	}
	sendNumbered(pooled, "a", 3, 10, 5000)
	for _, node := range nodes {
		resumed, replayed := node.Dial(v2), node.Dial(v2)
		resume(resumed, "a", cursor)
		replayed.Join("a", apptest.SecretKey, replaying(object{"since": 0}))
		expectNumbered(resumed, 1, 10)
		expectNumbered(replayed, 1, 10)
	}
	require.Equal(t, before, pgtest.Value[string](pooled, sessionState))
}

func TestLateAndPreparedCommitsArriveThroughAPoolerThatLosesItsBackends(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, map[string]string{"max_prepared_transactions": "1"}).Install()
	node := apptest.Serve(t, db, onlyURL(db.Pooled(5))...)
	live := node.Dial(v2)
	resume(live, "a", "")
	commit := db.Begin("select realtime.send('{}', '2', 'a')")
	db.Exec("begin; select realtime.send('{}', '3', 'a'); prepare transaction 'p'")
	sendPrivate(db, "a", "1")
	cursor := live.ExpectBroadcast("1").Get("meta.cursor")

	db.Exec("select pg_terminate_backend(pid, 5000) " + ofTheNode)
	commit()
	db.Exec("commit prepared 'p'")
	expectNumbered(live, 2, 3)
	resumed, _ := resumeSoon(t, node, "a", cursor)
	expectNumbered(resumed, 2, 3)
}

func TestAListenURLBringsTheBellBackBehindAPooler(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	node := apptest.Serve(t, db, "DATABASE_URL="+db.Pooled(5).URL, "PGCAST_LISTEN_URL="+db.URL)
	s := joinAsService(node, "a")
	db.Await("select " + wakeupsAreWanted)
	sendPrivate(db, "a", "e")
	s.ExpectBroadcast("e")
	require.NotContains(t, node.Output(), "polling instead")
}

func TestAPoolerInFrontOfAStandbyIsNotReady(t *testing.T) {
	p := startPair(t)
	node := apptest.Serve(t, p.standby, onlyURL(p.standby.Pooled(5))...)
	awaitReadiness(t, node, http.StatusServiceUnavailable, "standby")
	p.standby.Promote()
	awaitReadiness(t, node, http.StatusOK, "ok")
}

func TestANodeListensThroughAProxyThatKeepsSessions(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	proxied := db.Proxied()
	s := joinAsService(apptest.Serve(t, db, append(onlyURL(proxied), "PGCAST_FORWARD=jobs")...), "jobs")
	db.Exec("notify jobs")
	s.ExpectBroadcast("notify")
	require.Contains(t, apptest.Run(t, "DATABASE_URL="+proxied.URL, "doctor", "--no-round-trip").Stdout, "LISTEN works")
}

func TestANodeBehindAPoolerPollsSlowlyUntilSomebodySubscribes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	node := apptest.Serve(t, db, onlyURL(db.Pooled(5))...)
	db.Await(`select max(query_start) < now() - interval '400 ms' from pg_stat_activity where datname = current_database() and application_name = 'pgcast'`)
	sendPublic(db, "a", "before")
	s := node.Dial(v2)
	s.Join("a", "", nil)
	sendPublic(db, "a", "after")
	s.ExpectBroadcast("after")
}
