package webhooks

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestRequestsAreSignedAndCarryTheMessage(t *testing.T) {
	t.Parallel()
	db, bare, wrapped := pgtest.New(t), receive(t, nil), receive(t, nil)
	bare.url = strings.Replace(bare.url, "//", "//me:p%40ss@", 1) + "/hook?key=1"
	secret := bare.add(db, "order:%", `, headers => '{"x-tenant": "acme"}'`)
	wrappedSecret := wrapped.add(db, "%", ", envelope => true")
	serve(t, db)

	topic, event := "order:é 1\r\nX-Forged: 1", "paid%\n\x7f"
	db.Exec(`select realtime.send('{"n": 1, "text": "<ü>"}', $1, $2)`, event, topic)
	c := bare.next()
	require.NoError(t, c.verify(secret))
	require.Error(t, c.verify(wrappedSecret))
	require.JSONEq(t, `{"n": 1, "text": "<ü>", "id": "`+c.id()+`"}`, string(c.body))
	user, password, _ := c.BasicAuth()
	require.Equal(t, []string{"POST", "/hook?key=1", "me", "p@ss", "acme", "application/json", "true"}, []string{
		c.Method, c.RequestURI, user, password, c.Header.Get("X-Tenant"), c.Header.Get("Content-Type"), c.Header.Get("X-Realtime-Private"),
	})
	for name, want := range map[string]string{"X-Realtime-Channel": topic, "X-Realtime-Event": event} {
		got, err := url.PathUnescape(c.Header.Get(name))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, name := range []string{"X-Forged", "X-Realtime-Sender", "Idempotency-Key"} {
		require.NotContains(t, c.Header, name)
	}
	e := wrapped.next()
	require.NoError(t, e.verify(wrappedSecret))
	require.Equal(t, []any{c.id(), event, topic, true, nil, 1.0}, gjson.GetBytes(e.body, "[id,type,channel,private,sender,data.n]").Value())

	for _, payload := range [][]byte{{0, 0xff, 1}, {}, []byte(strings.Repeat("\x00\xfe", 500_000))} {
		db.Exec("select realtime.send_binary($1, 'e', 'order:2', false)", payload)
		c, e = bare.next(), wrapped.next()
		require.Equal(t, payload, c.body)
		require.NoError(t, c.verify(secret))
		require.Equal(t, []string{"application/octet-stream", "false"}, []string{c.Header.Get("Content-Type"), c.Header.Get("X-Realtime-Private")})
		require.Equal(t, []any{"base64", base64.StdEncoding.EncodeToString(payload)}, gjson.GetBytes(e.body, "[encoding,data]").Value())
	}
	db.Exec("select realtime.send(to_jsonb(repeat('x', 2000000)), 'e', 'order:3') from generate_series(1, 3)")
	for range 3 {
		require.Len(t, bare.next().body, 2_000_002)
	}
}

func TestHugeNumbersAreNotPrinted(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t", "")
	serve(t, db)
	// The first two travel with their row, in under 2 KiB, and the third is fetched.
	for count, fits := range map[int]bool{2: true, 100: false, 10_000: false} {
		db.Exec(`select realtime.send(('[' || repeat('1e131000,', $1) || '0]')::jsonb, 'e', 't')`, count)
		if body := r.next().body; fits {
			require.Len(t, body, count*len("1, ")+count*131_000+len("[0]"))
		} else {
			require.Equal(t, "payload_too_large", gjson.GetBytes(body, "error").Str, "%d numbers", count)
		}
	}
}

func TestOnlyMatchingCommittedAndNewerMessagesFire(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	send(db, "a_b:1", -1)
	r.add(db, "a_b:%", ", events => '{e,other}'")
	send(db, "a_b:1", 1) // No node runs yet.
	db.Exec(`begin; select realtime.send('{"n": -2}', 'e', 'a_b:1'); rollback`)
	db.Exec(`select realtime.send('{"n": -3}', 'unwanted', 'a_b:1'), realtime.revoke('a_b:1')`)
	send(db, "axb:1", -4)
	send(db, "a_b:1", 2)
	serve(t, db)
	r.expect(1, 2)
	r.expectNoMore(db)

	require.Equal(t, 1, pgtest.Value[int](db, "select realtime.remove_webhook('a_b:%', $1)", r.url))
	send(db, "a_b:1", -5)
	r.add(db, "late", "")
	send(db, "late", 3)
	r.expect(3)
	r.expectNoMore(db)
}

func TestClientsMessagesFireOnlyWhereAskedFor(t *testing.T) {
	t.Parallel()
	db, plain, asking := pgtest.New(t), receive(t, nil), receive(t, nil)
	db.Exec("insert into realtime.channels (pattern, access) values ('room', 'publish')")
	plain.add(db, "room", "")
	asking.add(db, "room", ", client_messages => true")
	socket := serve(t, db).Dial("2.0.0")
	socket.Join("room", apptest.Token(t, "auth0|ann"), apptest.Object{"private": true})
	socket.Broadcast("room", "e", apptest.Object{"n": 1})
	require.Equal(t, "auth0%7Cann", asking.next().Header.Get("X-Realtime-Sender"))
	send(db, "room", 2)
	plain.expect(2)
}

func TestRotationSignsWithBothSecretsUntilTheOverlapEnds(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	first := r.add(db, "t", "")
	serve(t, db)
	second := pgtest.Value[string](db, "select realtime.rotate_webhook_secret(realtime.webhook_id('t'))")
	send(db, "t", 1)
	c := r.next()
	require.NoError(t, c.verify(first))
	require.NoError(t, c.verify(second))

	third := pgtest.Value[string](db, "select realtime.rotate_webhook_secret(1, overlap => '0')")
	id := pgtest.Value[string](db, "select realtime.test_webhook(1)::text")
	c = r.next()
	require.Equal(t, []string{id, "pgcast:test"}, []string{c.id(), c.Header.Get("X-Realtime-Event")})
	require.NoError(t, c.verify(third))
	require.Error(t, c.verify(second))
}

func TestDeadLettersAreKeptAndRedelivered(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	db, r := pgtest.New(t), receive(t, func(w http.ResponseWriter, _ call) {
		if !mended.Load() {
			http.Error(w, "kaputt ü", http.StatusBadRequest)
		}
	})
	r.add(db, "t", "")
	serve(t, db)
	send(db, "t", 1, 2, 3, 4)
	first := r.next()
	r.expect(1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4)
	db.Await("select (pending, dead_letters, dead_total, failed_attempts_total) = (0, 4, 4, 16) from realtime.webhook_stats")
	require.Equal(t, []string{"1 retry 400", "2 retry 400", "3 retry 400", "4 dead 400"}, outcomes(db, first.id()))
	require.True(t, pgtest.Value[bool](db, `select bool_and(response = E'kaputt ü\n' and duration_ms > 0) from realtime.webhook_log`))

	mended.Store(true)
	require.Equal(t, 3, pgtest.Value[int](db, "select realtime.redeliver(since => failed_at) from realtime.webhook_dead_letters where payload ->> 'n' = '2'"))
	r.expect(2, 3, 4)
	require.Equal(t, 1, pgtest.Value[int](db, "select realtime.redeliver($1)", first.id()))
	again := r.next()
	require.Equal(t, []any{first.id(), first.body}, []any{again.id(), again.body})
	r.expectNoMore(db)
	require.Zero(t, pgtest.Value[int](db, "select realtime.redeliver(webhook => 1)"))
}

func TestPausedAndGoneWebhooksKeepTheirMessages(t *testing.T) {
	t.Parallel()
	db, moved := pgtest.New(t), receive(t, nil)
	r := receive(t, func(w http.ResponseWriter, _ call) { w.WriteHeader(http.StatusGone) })
	r.add(db, "t", "")
	db.Exec("select realtime.pause_webhook(1)")
	serve(t, db)
	const atRest = "select (s.state, s.pending) = ($1, $2) and q.due_at is null from realtime.webhook_stats s, realtime.webhook_queues q"
	send(db, "t", 1, 2)
	db.Await(atRest, "paused", 2)
	require.Empty(t, r.calls)
	require.ErrorContains(t, db.Try("select realtime.test_webhook(1)"), "is paused")

	db.Exec("select realtime.resume_webhook(1)")
	r.expect(1)
	send(db, "t", 3)
	db.Await(atRest, "disabled", 3)
	require.Empty(t, r.calls)

	db.Exec("select realtime.update_webhook(1, url => $1), realtime.resume_webhook(1)", moved.url)
	moved.expect(1, 2, 3)
}

func TestHostileResponsesAreCutOff(t *testing.T) {
	t.Parallel()
	db, elsewhere := pgtest.New(t), receive(t, nil)
	r := receive(t, func(w http.ResponseWriter, c call) {
		switch c.topic() {
		case "endless":
			for c.Context().Err() == nil {
				_, _ = w.Write([]byte(strings.Repeat("€", 1000)))
			}
		case "stalling":
			_, _ = w.Write([]byte("\x00\xff"))
			_ = http.NewResponseController(w).Flush()
			c.hang()
		case "headers":
			w.Header().Set("X-Long", strings.Repeat("x", 1<<20))
		case "redirect":
			http.Redirect(w, c.Request, elsewhere.url, http.StatusTemporaryRedirect)
		}
	})
	r.add(db, "%", "")
	serve(t, db, "PGCAST_WEBHOOK_TIMEOUT=5s", "PGCAST_WEBHOOK_RETRIES=none")
	for topic, want := range map[string]string{
		"endless": "delivered 200 " + strings.Repeat("€", 341), "stalling": `delivered 200 \000\377`, "redirect": "dead 307",
		"headers": "dead %headers exceeded%",
	} {
		send(db, topic, 1)
		db.Await(`select exists (select from realtime.webhook_log
			where topic = $1 and concat_ws(' ', outcome, status, error, response) like $2 escape '')`, topic, want)
	}
	require.Empty(t, elsewhere.calls)
}

func TestLoopbackIsRefusedAtDialTimeAndNoCredentialIsLogged(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.url = strings.Replace(r.url, "127.0.0.1", "me:hunter2@localhost", 1) + "/hunter2?token=hunter2"
	secret := r.add(db, "t", `, headers => '{"X-Key": "hunter2"}'`)
	node := serve(t, db, "PGCAST_WEBHOOK_ALLOW=", "PGCAST_LOG_LEVEL=debug")
	send(db, "t", 1)
	db.Await("select exists (select from realtime.webhook_dead_letters where error like '%not a public address%PGCAST_WEBHOOK_ALLOW%')")
	node.AwaitOutput(`a webhook failed.*"dead".*PGCAST_WEBHOOK_ALLOW`)
	require.Empty(t, r.calls)
	shown := node.Output() + pgtest.Value[string](db, `select concat(l, e, s, d)
		from realtime.webhook_log l, realtime.webhook_endpoints e, realtime.webhook_stats s, realtime.webhook_dead_letters d limit 1`)
	require.NotContains(t, shown, "hunter2")
	require.NotContains(t, shown, strings.TrimPrefix(secret, "whsec_"))
}

func TestAnOpenTransactionOfAUserHoldsUpNoDelivery(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t", "")
	db.Exec("alter database " + db.Name + " set default_transaction_isolation = serializable")
	serve(t, db)
	db.Begin("select realtime.test_webhook(1), realtime.resume_webhook(1), realtime.remove_webhook(1)")
	send(db, "t", 1, 2)
	r.expect(1, 2)
	r.expectNoMore(db)
}

func TestOneMessageReachesManyWebhooks(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	const total = maxEndpoints + 200
	db.Exec("select realtime.add_webhook('t', $1 || '/' || n) from generate_series(1, $2::int) n", r.url, total)
	serve(t, db)
	send(db, "t", 1)
	paths := map[string]bool{}
	for range total {
		paths[r.next().URL.Path] = true
	}
	require.Len(t, paths, total)
	r.expectNoMore(db)
}

// Or else the status would show a lag, and upkeep would keep the day, until the next message.
func TestEnqueueingThatEndsOnAFullPageHasCaughtUp(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t%", "")
	serve(t, db)
	sendMany(db, 1, 1, 7)
	// No transaction of the node's start may still run: its end would have the enqueuer look again.
	db.Await("select exists (select from realtime.webhook_attempts)")
	sendMany(db, 2, 1+firstPageRows, 7)
	r.expectInOrder(1 + firstPageRows)
	r.expectNoMore(db)
}
