package server_test

import (
	"encoding/base64"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func resumeAfter(cursor string) object {
	var after any
	if cursor != "" {
		after = cursor
	}
	return object{"private": true, "broadcast": object{"resume": object{"after": after}}}
}

func resume(s *apptest.Socket, topic, cursor string) apptest.Frame {
	return s.Join(topic, apptest.SecretKey, resumeAfter(cursor))
}

func resumePublic(s *apptest.Socket, topic, cursor string) apptest.Frame {
	config := resumeAfter(cursor)
	config["private"] = false
	return s.Join(topic, "", config)
}

func replaying(replay object) object {
	return object{"private": true, "broadcast": object{"replay": replay}}
}

func insertAged(db *pgtest.DB, event, age string, private bool) {
	db.Exec(`insert into realtime.messages (topic, extension, event, payload, private, inserted_at)
		values ('a', 'broadcast', $1, '{}', $3, now() - $2::text::interval)`, event, age, private)
}

func TestReplay(t *testing.T) {
	db, node := start(t)
	insertAged(db, "old", "2 hours", true)
	sendNumbered(db, "a", 1, 30, 0)
	db.Exec("select realtime.send_binary('x', '31', 'a'), realtime.send('{}', 'public', 'a', false), realtime.send('{}', 'other', 'b')")
	hourAgo := time.Now().Add(-time.Hour).UnixMilli()

	for _, c := range []struct {
		replay object
		first  int
	}{{object{"since": 0}, 7}, {object{"since": hourAgo, "limit": 5000}, 1}, {object{"since": 0, "limit": 2}, 30}} {
		s := node.Dial(v2)
		reply := s.Join("a", apptest.SecretKey, replaying(c.replay))
		json := expectNumbered(s, c.first, 30)
		require.Equal(t, []any{false, reply.JoinRef, "true"}, []any{json.Binary, json.JoinRef, json.Get("meta.replayed")})
		require.Equal(t, "true", s.ExpectBroadcast("31").Get("meta.replayed"))
		s.Sync()
	}

	s := node.Dial(v1)
	for _, replay := range []object{{}, {"since": "yesterday"}, {"since": 1.5}, {"since": 0, "limit": "x"}} {
		requireRefused(t, node.Dial(v1).TryJoin("a", apptest.SecretKey, replaying(replay)), "UnableToReplayMessages: Replay params are not valid")
	}
	requireRefused(t, s.TryJoin("a", "", object{"broadcast": object{"replay": object{"since": 0}}}), "not allowed for public channels")
	requireRefused(t, s.TryJoin("b", apptest.Token(t, "eve"), replaying(object{"since": 0})), denied)
}

func TestReplayAndResumeMeetTheLiveFeedWithNoGapOrDuplicate(t *testing.T) {
	db, node := start(t)
	const last = 600
	cursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
	var sockets []*apptest.Socket
	for n := 1; n <= last; n++ {
		sendPrivate(db, "a", strconv.Itoa(n))
		if config, ok := map[int]object{1: replaying(object{"since": 0, "limit": 1000}), 16: resumeAfter(cursor)}[n%30]; ok {
			s := node.Dial(v2)
			s.Push("a", "phx_join", object{"access_token": apptest.SecretKey, "config": config})
			sockets = append(sockets, s)
		}
	}
	for _, s := range sockets {
		s.Expect("phx_reply")
		expectNumbered(s, 1, last)
		s.Sync()
	}
}

func TestPersist(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast", "write persistence")
	grant(db, "bob", "a", "read broadcast", "write broadcast")
	ann, bob := node.Dial(v2), node.Dial(v2)
	ann.Join("a", apptest.Token(t, "ann"), privateWithAck)
	bob.Join("a", apptest.Token(t, "bob"), privateWithAck)
	persist := func(s *apptest.Socket, event, meta, payload string) string {
		return s.Reply(s.BroadcastFrame("a", event, meta, []byte(payload), true)).Get("response.error")
	}

	require.Empty(t, persist(ann, "kept", `{"persist":true}`, `{"n":1}`))
	require.Equal(t, "ann", pgtest.Value[string](db, "select sender from realtime.messages"), "the ack follows the commit")
	require.NotEmpty(t, bob.ExpectBroadcast("kept").Get("meta.id"))
	require.Empty(t, persist(ann, "brief", `{"persist":{"ttl":1}}`, `{}`))
	bob.ExpectBroadcast("brief")
	for _, ttl := range []string{"0", "259201", `"x"`, "1.5"} {
		require.Equal(t, "invalid_persist_ttl", persist(ann, "not delivered", `{"persist":{"ttl":`+ttl+`}}`, `{}`))
	}
	for _, unstorable := range []string{`{"nul":"\u0000"}`, `{"huge":[1e999999,1e999999,1e999999,1e999999]}`, `{"long":1e131000}`} {
		require.Equal(t, "persistence_failed", persist(ann, "not stored", `{"persist":true}`, unstorable))
		bob.ExpectBroadcast("not stored")
	}
	require.Equal(t, "persistence_unauthorized", persist(bob, "not his to store", `{"persist":true}`, `{}`))
	ann.ExpectBroadcast("not his to store")

	db.Await("select expires_at < now() from realtime.messages where event = 'brief'")
	late := node.Dial(v2)
	late.Join("a", apptest.SecretKey, replaying(object{"since": 0}))
	sendPrivate(db, "a", "live")
	late.ExpectBroadcast("kept")
	late.ExpectBroadcast("live")
}

func TestResumeAfterARestartAndAHundredThousandMessages(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v1)
	sendPrivate(db, "a", "before the join")
	resume(s, "a", "")
	sendPrivate(db, "a", "seen")
	cursor := s.ExpectBroadcast("seen").Get("meta.cursor")
	node.Kill()

	const missed = 100_000
	sendNumbered(db, "a", 1, missed, 0)
	sendPublic(db, "a", "public")
	sendPrivate(db, "b", "other")
	node.Restart()
	s = node.Dial(v2)
	reply := resume(s, "a", cursor)
	require.Equal(t, []string{"false", cursor}, []string{reply.Get("response.gap"), reply.Get("response.cursor")})
	sendPrivate(db, "a", "live")
	expectNumbered(s, 1, missed)
	s.ExpectBroadcast("live")
}

func TestACursorGivesOnlyWhatTheJoinMayRead(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "eve", "a", "read presence")
	cursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
	sendPrivate(db, "a", "secret")

	requireRefused(t, node.Dial(v2).TryJoin("a", "", resumeAfter(cursor)), denied)
	public, otherTopic, presenceOnly := node.Dial(v2), node.Dial(v2), node.Dial(v2)
	resumePublic(public, "a", cursor)
	resume(otherTopic, "b", cursor)
	config := resumeAfter(cursor)
	config["presence"] = object{"enabled": true}
	presenceOnly.Join("a", apptest.Token(t, "eve"), config)
	presenceOnly.Expect("presence_state")

	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	require.NoError(t, err)
	raw[len(raw)-1]++
	forger := node.Dial(v2)
	require.Equal(t, "true", resume(forger, "a", base64.RawURLEncoding.EncodeToString(raw)).Get("response.gap"))
	requireRefused(t, node.Dial(v2).TryJoin("a", apptest.SecretKey, resumeAfter("no cursor")), "InvalidCursor")

	db.Exec("select realtime.send('{}', 'end', 'a'), realtime.send('{}', 'end', 'a', false), realtime.send('{}', 'end', 'b')")
	for _, s := range []*apptest.Socket{forger, public, otherTopic} {
		s.ExpectBroadcast("end")
	}
	presenceOnly.Sync()

	// Nor can a sender hand its own cursor to those who resume.
	sender := node.Dial(v2)
	sender.Join("a", "", nil)
	sender.Push("a", "broadcast", object{"event": "e", "meta": object{"cursor": cursor}})
	require.JSONEq(t, `{"sender":""}`, public.ExpectBroadcast("e").Get("meta"))
}

func TestPublicTopicsResumeOnlyFiveMinutes(t *testing.T) {
	db, node := start(t)
	expect := func(cursor string, gap bool, events ...string) string {
		t.Helper()
		s := node.Dial(v2)
		require.Equal(t, strconv.FormatBool(gap), resumePublic(s, "a", cursor).Get("response.gap"))
		for _, event := range events {
			cursor = s.ExpectBroadcast(event).Get("meta.cursor")
		}
		s.Sync()
		return cursor
	}
	first := resumePublic(node.Dial(v2), "a", "").Get("response.cursor")
	insertAged(db, "old but private", "6 minutes", true)
	insertAged(db, "recent", "4 minutes", false)
	second := expect(first, false, "recent")

	insertAged(db, "old", "6 minutes", false)
	commit := db.Begin("insert into realtime.messages (topic, extension, event, payload, inserted_at) values ('a', 'broadcast', 'old and late', '{}', now() - interval '6 minutes')")
	sendPublic(db, "a", "new")
	third := expect(second, true, "new")
	commit()
	sendPublic(db, "a", "newer")
	expect(third, true, "newer")
}

func TestACursorOlderThanTheRetentionIsAGapUnlessItWasKeptFresh(t *testing.T) {
	t.Parallel()
	// A cursor cannot tell that a transaction older than an expired row sent nothing that expired too.
	// So there must be none at the fresh one, and on a shared server they can last long.
	db := pgtest.Cluster(t, map[string]string{"autovacuum": "off"}).Install()
	allowUpkeep := db.Begin("select realtime._take_upkeep()")
	node := apptest.Serve(t, db, "PGCAST_RECHECK_INTERVAL=100ms")
	quiet := node.Dial(v2)
	stale := resume(quiet, "quiet", "").Get("response.cursor")
	insertAged(db, "expires", "9 days", true)
	db.Await("select pg_snapshot_xmin(pg_current_snapshot())::text::bigint > xid from realtime.messages where event = 'expires'")
	sendPrivate(db, "quiet", "marker")
	for frame := quiet.Next(); frame.Event != "broadcast"; frame = quiet.Next() {
		require.Equal(t, "pgcast:cursor", frame.Event)
	}
	fresh := quiet.Expect("pgcast:cursor").Get("cursor")
	allowUpkeep()
	pgtest.Until(t, "the message has expired", func() bool {
		db.FinishUpkeep() // It does nothing while the node's own upkeep runs.
		return pgtest.Value[bool](db, "select not exists (select from realtime.messages where event = 'expires')")
	})

	require.Equal(t, "true", resume(node.Dial(v2), "quiet", stale).Get("response.gap"))
	require.Equal(t, "false", resume(node.Dial(v2), "quiet", fresh).Get("response.gap"))
}

func TestALongCursorStillReachesAVersion2Client(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil).Install() // On a shared server, it would use up connections and lengthen everybody's cursors.
	node := apptest.Serve(t, db)
	for range 90 {
		db.Begin("select pg_current_xact_id()")
		db.Exec("select pg_current_xact_id()")
	}
	s := node.Dial(v2)
	resume(s, "a", "")
	db.Exec("select realtime.send('{}', 'json', 'a'), realtime.send_binary('x', 'bytes', 'a')")
	require.Greater(t, len(s.ExpectBroadcast("json").Get("meta.cursor")), 255)
	require.Equal(t, []byte("x"), s.ExpectBroadcast("bytes").Bytes)
	require.Equal(t, "false", resume(s, "a", s.Expect("pgcast:cursor").Get("cursor")).Get("response.gap"))
	s.Sync()
}
