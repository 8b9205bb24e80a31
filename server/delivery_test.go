package server_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const ofTheNode = "from pg_stat_activity where datname = current_database() and application_name = 'pgcast'"

func joinAsService(node *apptest.Node, topic string) *apptest.Socket {
	s := node.Dial(v2)
	s.Join(topic, apptest.SecretKey, private)
	return s
}

func TestEveryCommitAfterAJoinIsDelivered(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	for n := range 100 {
		topic := strconv.Itoa(n)
		s.Join(topic, "", nil)
		db.Exec("begin; select realtime.send('{}', 'rolled back', '" + topic + "', false); rollback")
		sendPublic(db, topic, "e")
		s.ExpectBroadcast("e")
		// With nobody subscribed, the reader skips rows.
		s.Reply(s.Push(topic, "phx_leave", nil))
		s.Expect("phx_close")
	}
}

// A transaction that does not notify does not take the lock on which such commits queue.
func TestWritersOfABusyNodeDoNotNotify(t *testing.T) {
	db, node := start(t)
	s := joinAsService(node, "a")
	listener := db.Conn()
	_, err := listener.Exec(t.Context(), "listen realtime")
	require.NoError(t, err)

	pgtest.Until(t, "a message is sent while the idle node wants wake-ups", func() bool {
		db.Await("select " + wakeupsAreWanted)
		lease := pgtest.Value[int64](db, "select pg_sequence_last_value('realtime.ring_until')")
		sendPrivate(db, "a", "e")
		return time.Now().UnixMilli() < lease
	})

	// Each writer goes on until it has made 30 commits in a row during which the node wanted no wake-ups.
	const send = `with sent as materialized (select realtime.send('{}', 'e', 'a'))
		select pg_sequence_last_value('realtime.ring_until') < extract(epoch from now()) * 1000 from sent`
	var writers errgroup.Group
	for range 32 {
		conn := db.Conn()
		writers.Go(func() error {
			for silent := 0; silent < 30; silent++ {
				var lapsed bool
				if err := conn.QueryRow(t.Context(), send).Scan(&lapsed); err != nil {
					return err
				} else if !lapsed {
					silent = -1
				}
			}
			return nil
		})
	}
	require.NoError(t, writers.Wait())

	db.Exec("notify realtime, 'end'")
	rings := 0
	for {
		n, err := listener.WaitForNotification(t.Context())
		require.NoError(t, err)
		if n.Payload == "end" {
			break
		}
		rings++
	}
	sent := pgtest.Value[int](db, "select count(*) from realtime.messages")
	require.Positive(t, rings)
	require.LessOrEqual(t, rings, sent-32*30)
	for range sent {
		s.ExpectBroadcast("e")
	}
}

func TestALateCommitArrivesLiveAndByResumeThoughTheNodeWasCutOff(t *testing.T) {
	db, node := start(t)
	live, resuming := joinAsService(node, "a"), node.Dial(v2)
	resume(resuming, "a", "")
	commitA := db.Begin("select realtime.send('{}', 'A', 'a')")
	sendPrivate(db, "a", "B")
	live.ExpectBroadcast("B")
	cursor := resuming.ExpectBroadcast("B").Get("meta.cursor")

	db.Await("select exists (select " + ofTheNode + " and starts_with(query, 'listen'))")
	db.Exec("select pg_terminate_backend(pid, 5000) " + ofTheNode)
	commitA()
	live.ExpectBroadcast("A")
	resuming, _ = resumeSoon(t, node, "a", cursor) // The first attempts may meet connections that were cut.
	resuming.ExpectBroadcast("A")
	db.Await("select exists (select " + ofTheNode + " and starts_with(query, 'listen'))")
}

func TestAnOpenTransactionHoldsBackNobodyElse(t *testing.T) {
	db, node := start(t)
	s := joinAsService(node, "a")
	db.Begin("create table unrelated as select 1")
	for n := range 50 {
		sendPrivate(db, "a", strconv.Itoa(n))
		s.ExpectBroadcast(strconv.Itoa(n))
	}
}

func TestPreparedTransactions(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, map[string]string{"max_prepared_transactions": "2"}).Install()
	node := apptest.Serve(t, db)
	node.AwaitOutput("polling instead of NOTIFY")
	db.Exec("begin; select realtime.send('{}', 'committed', 'a'); prepare transaction 'c'")
	db.Exec("begin; select realtime.send('{}', 'rolled back', 'a'); prepare transaction 'r'")
	sendPrivate(db, "a", "before the restart")
	node.Stop()
	node.Restart()

	s := joinAsService(node, "a")
	db.Exec("rollback prepared 'r'")
	db.Exec("commit prepared 'c'")
	sendPrivate(db, "a", "end")
	s.ExpectBroadcast("committed")
	s.ExpectBroadcast("end")
}

func TestAClientThatFallsBehindAHugeStatementGetsAllOfItInOrder(t *testing.T) {
	db, node := start(t)
	const rows = 100_000
	db.Exec(`create table items as select n, repeat('x', 100) pad from generate_series(1, 100000) n;
		create function announce() returns trigger language plpgsql as $$ begin
			perform realtime.broadcast_changes('a', NEW.n::text, TG_OP, TG_TABLE_NAME, TG_TABLE_SCHEMA, NEW, OLD); return null; end $$;
		create trigger announce after update on items for each row execute function announce()`)
	behind, marker := joinAsService(node, "a"), joinAsService(node, "marker")
	db.Exec("update items set pad = 'y'; select realtime.send('{}', 'read', 'marker')")
	// The reader has now passed every row, 35 MB of frames, and the client has taken none.
	marker.ExpectBroadcast("read")
	expectNumbered(behind, 1, rows/2)
	sendNumbered(db, "a", rows+1, rows+10, 300_000)
	expectNumbered(behind, rows/2+1, rows+10)
	sendPrivate(db, "a", "live again")
	behind.ExpectBroadcast("live again")
}

func TestASubscriberThatStopsReadingIsClosedAloneAndCanResume(t *testing.T) {
	db, node := start(t, "PGCAST_STALL_TIMEOUT=4s")
	const messages = 150
	stalled := node.Dial(v2)
	resume(stalled, "a", "")
	var healthy errgroup.Group
	for range 99 {
		s := joinAsService(node, "a")
		healthy.Go(func() (err error) {
			for n := 0; n < messages && err == nil; n++ {
				_ = s.Conn.SetReadDeadline(time.Now().Add(pgtest.Patience))
				_, _, err = s.Conn.NextReader()
			}
			return err
		})
	}
	sendNumbered(db, "a", 1, messages, 60_000)
	node.AwaitOutput("does not keep up")

	got, cursor := 0, ""
	frame, err := stalled.Read()
	for ; err == nil; frame, err = stalled.Read() {
		got++
		require.Equal(t, strconv.Itoa(got), frame.Get("event"))
		cursor = frame.Get("meta.cursor")
	}
	require.True(t, websocket.IsCloseError(err, websocket.CloseTryAgainLater), "%v", err)
	require.NoError(t, healthy.Wait())
	again := node.Dial(v2)
	resume(again, "a", cursor)
	expectNumbered(again, got+1, messages)
}

func TestAFloodOfUnstoredMessagesClosesOnlyThePeerThatDoesNotRead(t *testing.T) {
	_, node := start(t, "PGCAST_BYTES_PER_SECOND=1000000000")
	stalled, sender := node.Dial(v2), node.Dial(v2)
	stalled.Join("a", "", nil)
	sender.Join("a", "", object{"broadcast": object{"self": true}})
	for range 15 {
		sender.BroadcastFrame("a", "e", "", make([]byte, 2<<20), false)
		sender.ExpectBroadcast("e")
	}
	require.Equal(t, websocket.CloseTryAgainLater, stalled.CloseCode().Code)
}

func TestSocketsOutliveTheDatabase(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil).Install()
	node := apptest.Serve(t, db)
	subscriber, chatter := joinAsService(node, "a"), node.Dial(v2)
	sendPrivate(db, "a", "before")
	subscriber.ExpectBroadcast("before")

	require.NoError(t, db.Server.Crash())
	node.AwaitOutput("cannot read from the database")
	require.Equal(t, http.StatusOK, node.Request(http.MethodGet, "/healthz", "").Status)
	require.Equal(t, http.StatusServiceUnavailable, node.Request(http.MethodGet, "/readyz", "").Status)
	requireRefused(t, chatter.TryJoin("a", apptest.SecretKey, private), "UnableToConnectToProject")
	chatter.Join("b", "", object{"broadcast": object{"self": true, "replication_ready": true}})
	chatter.Broadcast("b", "meanwhile", nil)
	chatter.ExpectBroadcast("meanwhile")

	require.NoError(t, db.Server.Restart(t.Context()))
	sendPrivate(db, "a", "after")
	subscriber.ExpectBroadcast("after")
	require.Equal(t, "ok", chatter.Expect("system").Get("status"))
	require.Equal(t, http.StatusOK, node.Request(http.MethodGet, "/readyz", "").Status)
}

func TestSubscribersAreToldWhenHistoryIsRewound(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	resume(s, "a", "")
	sendPrivate(db, "a", "undone")
	cursor := s.ExpectBroadcast("undone").Get("meta.cursor")
	db.Exec("delete from realtime.messages")
	expectRejoin(t, s, "MessagesMissed")
	require.Equal(t, "true", resume(s, "a", cursor).Get("response.gap"))
	sendPrivate(db, "a", "new")
	s.ExpectBroadcast("new")
}

func TestAStoppingNodeTellsItsClientsToReconnect(t *testing.T) {
	_, node := start(t)
	s, events := node.Dial(v2), node.Events("/sse/a?apikey="+apptest.PublishableKey)
	s.Join("a", "", nil)
	node.Stop()
	require.Equal(t, websocket.CloseServiceRestart, s.CloseCode().Code)
	require.Contains(t, events.Next().Data, "ServerStopping")
	events.ExpectEnd()
}

func TestInstallerApplicationAndNodeCanBeThreeRoles(t *testing.T) {
	t.Parallel()
	admin := pgtest.Cluster(t, nil)
	installer, app, bridge := admin.NewRole("installer", "createrole"), admin.NewRole("app", ""), admin.NewRole("bridge", "")
	admin.Exec("alter database postgres owner to " + installer)
	db := admin.As(installer).Install()
	refused := apptest.Run(t, "DATABASE_URL="+admin.As(bridge).URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret, "serve", "--addr", "127.0.0.1:0")
	require.Contains(t, refused.Stderr, "grant pgcast_bridge to "+bridge)
	db.Exec("grant pgcast_bridge to " + bridge + "; select realtime.allow_send('" + app + "')")
	db.Exec(`create policy reads on realtime.messages for select to authenticated using (true);
		create policy narrows on realtime.messages as restrictive for select using (topic = 'a')`)

	s := apptest.Serve(t, admin.As(bridge)).Dial(v2)
	s.Join("a", apptest.Token(t, "ann"), private)
	s.Join("b", "", nil)
	sendPrivate(admin.As(app), "a", "private")
	sendPublic(admin.As(app), "b", "public")
	s.ExpectBroadcast("private")
	s.ExpectBroadcast("public")
	require.Error(t, admin.As(bridge).Try("select from realtime.messages"))
}
