package server_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestACursorFromSQLGivesExactlyWhatItsStatementDidNotSee(t *testing.T) {
	db, node := start(t)
	const topic = "größe:1"
	send := func(event string) string { return fmt.Sprintf("select realtime.send('{}', '%s', '%s');", event, topic) }
	db.Exec(send("seen"))

	// The reader has an id of its own, and older and newer transactions are open while it reads.
	commitOlder := db.Begin(send("older"))
	reader := db.Conn()
	_, err := reader.Exec(t.Context(), "begin; select realtime.cursor('other');"+send("own, seen"))
	require.NoError(t, err)
	commitNewer := db.Begin(send("newer"))
	_, err = reader.Exec(t.Context(), send("own, also seen"))
	require.NoError(t, err)
	var cursor string
	require.NoError(t, reader.QueryRow(t.Context(), "select realtime.cursor($1)", topic).Scan(&cursor))
	_, err = reader.Exec(t.Context(), send("own, later")+"commit")
	require.NoError(t, err)
	commitOlder()
	commitNewer()

	s := node.Dial(v2)
	require.Equal(t, "false", resume(s, topic, cursor).Get("response.gap"))
	sendPrivate(db, topic, "live")
	for _, event := range []string{"older", "newer", "own, later", "live"} {
		s.ExpectBroadcast(event)
	}
}

func TestACursorOpensOnlyTheTopicThatItWasMadeFor(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	foreign := []string{
		resumePublic(s, "a", "").Get("response.cursor"), resume(s, "b", "").Get("response.cursor"),
		pgtest.Value[string](db, "select realtime.cursor('a', false)"), pgtest.Value[string](db, "select realtime.cursor('b')"),
	}
	sendPrivate(db, "a", "past")
	for _, cursor := range foreign {
		s := node.Dial(v2)
		require.Equal(t, "true", resume(s, "a", cursor).Get("response.gap"))
		sendPrivate(db, "a", "present")
		s.ExpectBroadcast("present")
	}
	require.Equal(t, "false", resumePublic(node.Dial(v2), "a", foreign[2]).Get("response.gap"))
}

func TestACursorTakesTheRightToSend(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role := db.NewRole("app", "")
	app := db.As(role)
	require.ErrorContains(t, app.Try("select realtime.cursor('a')"), "may not make a cursor")
	require.ErrorContains(t, app.Try("select realtime._cursor(null, 'a', true)"), "may not make a cursor")
	require.ErrorContains(t, app.Try("select realtime._cursor('service_role', 'a', true)"), "is_the_current_user")

	db.Exec("create policy some_topics on realtime.messages for insert to authenticated with check (topic = 'b')")
	require.ErrorContains(t, db.Try("set local role authenticated; select realtime.cursor('a')"), "may not make a cursor")
	db.Exec("create function position_of(topic text) returns text security definer return realtime.cursor(topic)")
	require.NoError(t, app.Try("select position_of('a')"))

	db.Exec("select realtime.allow_send($1)", role)
	require.NoError(t, app.Try("set transaction read only; select realtime.cursor('a')"))
	require.ErrorContains(t, app.Try("select realtime.cursor(null)"), "not NULL")
}

func TestAStandbyMakesNoCursor(t *testing.T) {
	t.Parallel()
	require.ErrorContains(t, pgtest.Cluster(t, nil).Install().Standby().Try("select realtime.cursor('a')"), "needs the primary")
}

func resumeWithCommits(s *apptest.Socket, topic, cursor string) {
	s.Join(topic, apptest.SecretKey, object{"private": true, "broadcast": object{"resume": object{"after": cursor, "commits": true}}})
}

func TestACommitFollowsWholeTransactionsOnly(t *testing.T) {
	db, node := start(t)
	s, plain := node.Dial(v2), node.Dial(v2)
	resume(plain, "a", "")
	resumeWithCommits(s, "a", "")
	first := s.Expect("pgcast:commit").Get("cursor")

	// This is more than a page, and more than can be held for a client that is behind.
	sendNumbered(db, "a", 1, 4100, 300)
	xid := pgtest.Value[string](db, "select max(xid)::text from realtime.messages")
	require.Equal(t, xid, expectNumbered(s, 1, 4100).Get("meta.xid"))
	last := s.Expect("pgcast:commit").Get("cursor")
	expectNumbered(plain, 1, 4100)
	plain.Sync()

	late := node.Dial(v2)
	resumeWithCommits(late, "a", first)
	expectNumbered(late, 1, 4100)
	late.Expect("pgcast:commit")
	resumeWithCommits(late, "a", last)
	late.Expect("pgcast:commit")
}

func TestSyncSaysWhetherATransactionHasBeenDelivered(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	resume(s, "a", "")
	writer := db.Conn()
	results, err := writer.PgConn().Exec(t.Context(), "begin; select pg_current_xact_id(), realtime.send('{}', 'e', 'a')").ReadAll()
	require.NoError(t, err)
	question := object{"xid": string(results[1].Rows[0][0])}
	require.Equal(t, "false", s.Reply(s.Push("a", "pgcast:sync", question)).Get("response.ended"))

	_, err = writer.Exec(t.Context(), "commit")
	require.NoError(t, err)
	ref := s.Push("a", "pgcast:sync", question)
	s.ExpectBroadcast("e")
	require.Equal(t, "true", s.Reply(ref).Get("response.ended"))
	requireRefused(t, s.Reply(s.Push("a", "pgcast:sync", object{"xid": "soon"})), "must be a transaction id")
}

func TestASocketCanJoinATopicAgainInASlot(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	join := func(topic, config string) apptest.Frame {
		s.SendText(`["9","9","` + topic + `","phx_join",{"config":` + config + `}]`)
		return s.Reply("9")
	}
	const resuming = `{"broadcast":{"resume":{}}}`
	s.Join("a:1", "", nil)
	require.Equal(t, "ok", join("pgcast:31:a:1", resuming).Get("status"))
	for _, size := range []int{1, 100_000} {
		db.Exec("select realtime.send(jsonb_build_object('pad', repeat('x', $1)), 'e', 'a:1', false)", size)
		require.ElementsMatch(t, []string{"realtime:a:1", "pgcast:31:a:1"}, []string{s.ExpectBroadcast("e").Topic, s.ExpectBroadcast("e").Topic})
	}

	tooMany := join("pgcast:32:a:1", resuming)
	requireRefused(t, tooMany, "32 subscriptions")
	require.Equal(t, "422", tooMany.Get("response.status"))
	requireRefused(t, join("pgcast:1:a:1", "{}"), "must resume")
	for _, topic := range []string{"pgcast:0:a", "pgcast:-1:a", "pgcast:01:a", "pgcast:a", "1:a"} {
		requireRefused(t, join(topic, resuming), "unmatched topic")
	}
}
