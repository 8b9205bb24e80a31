package admin

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestChannels(t *testing.T) {
	db, a := start(t)
	made := a.expect(201, "POST", "/channels", "\uFEFF"+`{"pattern": "it's:%", "access": "publish"}`)
	requireShape(t, "Channel", made)
	path := "/channels/" + made.Get("id").Str
	a.expect(200, "PATCH", path, `{"enabled": false}`)
	require.Equal(t, "it's:% publish false", pgtest.Value[string](db, "select concat_ws(' ', pattern, access, enabled::text) from realtime.channels"))

	a.expect(409, "POST", "/channels", `{"pattern": "it's:%"}`)
	for body, cause := range map[string]string{
		`{"pattern": "room:*"}`: "not a wildcard", `{"pattern": "a", "access": "all"}`: "must be policies, subscribe or publish",
		`{"patern": "a"}`: `no field "patern"`, `{}`: "pattern is required", `[]`: "must be a JSON object", `{`: "not valid JSON",
		`{"pattern": "a", "enabled": "maybe"}`: "true or false", `{"pattern": "\u0000"}`: "cannot store", `{"pattern": ["a"]}`: "must be a string",
	} {
		require.Contains(t, a.expect(422, "POST", "/channels", body).Get("error").Str, cause)
	}
	a.expect(413, "POST", "/channels", strings.Repeat(" ", maxBodyBytes+1))
	a.expect(204, "DELETE", path, "")
	a.expect(404, "DELETE", path, "")

	db.Exec("insert into realtime.channels (pattern) select 'Room:' || n from generate_series(1, 120) n")
	require.Equal(t, pgtest.Value[[]string](db, "select array_agg(pattern order by pattern) from realtime.channels"), a.all("/channels?", "pattern"))
	require.Len(t, a.all("/channels?search=room:11", "pattern"), 11)
}

func TestWebhooks(t *testing.T) {
	db, a := start(t, "PGCAST_WEBHOOK_ALLOW=127.0.0.0/8")
	var mended atomic.Bool
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			http.Error(w, "broken", http.StatusInternalServerError)
		}
	}))
	defer endpoint.Close()
	secret := a.expect(200, "POST", "/webhooks", `{"channel": "order:%", "url": "`+endpoint.URL+`/hooks/T0hidden?hidden", "headers": {"X-Key": "hidden"}, "retries": ["10 ms"]}`).Get("secret").Str
	require.Equal(t, pgtest.Value[string](db, "select secret from realtime.webhooks"), secret)
	requireShape(t, "Webhook", a.get("/webhooks/1"))
	require.NotRegexp(t, "hidden|whsec_", a.get("/webhooks").Raw)

	a.expect(204, "POST", "/messages", `{"topic": "order:1", "event": "paid", "payload": {}}`)
	db.Await("select exists (select from realtime.webhook_dead_letters)")
	requireShape(t, "DeadLetter", a.get("/webhooks/1/dead-letters").Get("items.0"))
	requireShape(t, "DeadMessage", a.get("/webhooks/1/dead-letters/"+a.get("/messages").Get("items.0.id").Str))
	require.EqualValues(t, 1, a.get("/status").Get("webhook_dead_letters").Int())
	mended.Store(true)
	require.EqualValues(t, 1, a.expect(200, "POST", "/webhooks/1/redeliver", "").Get("queued").Int())
	db.Await("select exists (select from realtime.webhook_log where outcome = 'delivered')")
	attempts := a.get("/attempts?message_id=" + a.get("/messages").Get("items.0.id").Str)
	require.JSONEq(t, `["delivered", "dead", "retry"]`, attempts.Get("items.#.outcome").Raw)
	requireShape(t, "Attempt", attempts.Get("items.0"))

	a.expect(204, "POST", "/webhooks/1/pause", "")
	require.Contains(t, a.expect(409, "POST", "/webhooks/1/test", "").Get("hint").Str, "resume_webhook")
	a.expect(204, "POST", "/webhooks/1/resume", "")
	db.Await("select exists (select from realtime.webhook_log where message_id = $1)", a.expect(200, "POST", "/webhooks/1/test", "").Get("message_id").Str)
	a.expect(204, "PATCH", "/webhooks/1", `{"retries": ["5 seconds", "2 hours"]}`)
	a.expect(204, "PATCH", "/webhooks/1", `{"events": ["paid"]}`)
	a.expect(422, "PATCH", "/webhooks/1", `{"retries": ["12m"]}`)
	a.expect(422, "PATCH", "/webhooks/1", `{"retries": ["8 days"]}`)
	require.JSONEq(t, `["00:00:05", "02:00:00"]`, a.get("/webhooks/1").Get("retries").Raw)
	a.expect(204, "PATCH", "/webhooks/1", `{"retries": null}`)
	require.Equal(t, "null", a.get("/webhooks/1").Get("retries").Raw)
	require.JSONEq(t, `[["paid"], ["X-Key"]]`, a.get("/webhooks/1").Get("[events,header_names]").Raw)
	a.expect(422, "PATCH", "/webhooks/1", `{"url": "nowhere"}`)
	require.NotEqual(t, secret, a.expect(200, "POST", "/webhooks/1/rotate", "").Get("secret").Str)

	// Another webhook's attempts fill more than a page may read, and ours come in pairs of one time.
	db.Exec(`insert into realtime.webhook_attempts select case when n <= 120 then 1 else 2 end,
		now() - interval '1 hour' + (n + 1) / 2 * interval '1 ms', gen_random_uuid(), n, 200, 1, 'delivered', 't', 'e' from generate_series(1, 101000) n`)
	require.Len(t, a.get("/webhooks/1/log").Get("items").Array(), 4)
	require.Len(t, a.all("/webhooks/1/log?", "attempt"), 124)

	a.expect(204, "DELETE", "/webhooks/1", "")
	a.expect(404, "DELETE", "/webhooks/1", "")
	a.expect(404, "POST", "/webhooks/1/pause", "")
}

func TestMessages(t *testing.T) {
	db, a := start(t)
	db.Exec(`insert into realtime.messages (topic, extension, event, payload, private, inserted_at, direct)
		select 'order:' || n % 1000, 'broadcast', case n when 1 then 'first' else 'e' || n % 7 end, to_jsonb(n), true,
		date_trunc('second', now()) - (101000 - n) * interval '1 second', false from generate_series(1, 101000) n`)
	at := func(n string) string {
		return url.QueryEscape(pgtest.Value[time.Time](db, "select inserted_at from realtime.messages where payload = $1::text::jsonb", n).Format(time.RFC3339))
	}
	require.Len(t, a.all("/messages?topic=order:7", "seq"), 101)
	require.Equal(t, []string{"5003", "5002", "5001"}, a.all("/messages?since="+at("5001")+"&until="+at("5003"), "preview"))
	require.Equal(t, []string{"994", "399"}, a.all("/messages?topic=order:%2599%25&event=e0&until="+at("1000"), "preview"))
	require.Empty(t, a.all("/messages?topic=order:_%25", "seq"), "only % is a wildcard")
	require.Empty(t, a.get("/messages?event=first").Get("items").Array(), "one request reads a bounded number of rows")
	require.Equal(t, []string{"1"}, a.all("/messages?event=first", "preview"))
	require.Equal(t, 100901, pgtest.Value[int](db, `select (select payload::int from realtime.messages where seq = next)
		from (select 'first' || pg_sleep(1.1) as event offset 0) late, realtime.search_messages(event => late.event)`), "and for a bounded time")
	a.expect(422, "GET", "/messages?since=2027-soon", "")
	a.expect(422, "GET", "/messages?since=01/02/2027", "")

	a.expect(204, "POST", "/messages", `{"topic": "order:0", "event": "big", "payload": [12345678901234567890]}`)
	found := a.get("/messages?event=big").Get("items.0")
	requireShape(t, "Found", found)
	message := a.get("/messages/" + found.Get("seq").Raw)
	requireShape(t, "Message", message)
	require.Equal(t, "[12345678901234567890]", message.Get("payload").Str)
	require.Equal(t, []string{"big"}, a.all("/messages?id="+found.Get("id").Str, "event"))
	a.expect(422, "POST", "/messages", `{"topic": "`+strings.Repeat("x", 1001)+`", "event": "e", "payload": 1}`)

	busiest := a.get("/topics").Get("items.0")
	requireShape(t, "Topic", busiest)
	require.JSONEq(t, `["order:0", 2]`, busiest.Get("[topic,messages]").Raw)
}

// Printed, each of these payloads would be over the gigabyte that Postgres allows.
func TestHugeNumbersAreNotPrinted(t *testing.T) {
	db, a := start(t)
	numbers := "[" + strings.Repeat("1e131071,", 9000) + "1]"
	require.Contains(t, a.expect(422, "POST", "/messages", `{"topic": "t", "event": "e", "payload": `+numbers+`}`).Get("error").Str, "payload is over")
	for _, payload := range []string{numbers, `{"id": ` + numbers + `}`} {
		db.Exec("insert into realtime.messages (topic, extension, event, payload) values ('t', 'broadcast', 'e', $1::text::jsonb)", payload)
		found := a.get("/messages").Get("items.0")
		require.Equal(t, "(large)", found.Get("preview").Str)
		require.JSONEq(t, `[null, true]`, a.get("/messages/"+found.Get("seq").Raw).Get("[payload,too_large]").Raw)
	}
}

func TestTablesPoliciesAndRetention(t *testing.T) {
	db, a := start(t)
	db.Exec(`create schema shop; create table shop."Or/ders" (id int primary key); select realtime.watch('shop."Or/ders"', 'order:{id}');
		create policy mine on realtime.messages for select to authenticated using (realtime.topic() = 'mine')`)
	table := a.get("/tables").Get("items.0")
	requireShape(t, "Table", table)
	a.expect(204, "PATCH", "/tables/"+url.PathEscape(table.Get("table").Str), `{"paused": true}`)
	require.True(t, pgtest.Value[bool](db, "select paused from realtime.watches"))
	a.expect(204, "PATCH", "/tables/"+url.PathEscape(table.Get("table").Str), `{"paused": false}`)
	require.False(t, pgtest.Value[bool](db, "select paused from realtime.watches"))
	a.expect(404, "PATCH", "/tables/missing", `{"paused": true}`)

	db.Exec("create table notes (id int primary key); select realtime.enable_changes('notes')")
	a.expect(204, "PATCH", "/tables/public.notes", `{"paused": true}`)
	require.JSONEq(t, `["public.notes", "changes", true, null]`, a.get("/tables").Get("items.0.[table,kind,paused,problem]").Raw)

	policy := a.get("/policies").Get("items.0")
	requireShape(t, "Policy", policy)
	require.Equal(t, "(realtime.topic() = 'mine'::text)", policy.Get("using").Str)

	requireShape(t, "Settings", a.expect(200, "PATCH", "/settings", `{"retention": "2 days"}`))
	require.JSONEq(t, `["2 days", "30 days"]`, a.get("/settings").Get("[retention,webhook_retention]").Raw)
	require.Contains(t, a.expect(422, "PATCH", "/settings", `{"retention": "1 minute"}`).Get("error").Str, "at least 10 minutes")
	for _, unitless := range []string{`7`, `"7"`} {
		require.Contains(t, a.expect(422, "PATCH", "/settings", `{"webhook_log_retention": `+unitless+`}`).Get("error").Str, "with its unit")
	}

	db.Exec("select realtime.pause()")
	a.expect(409, "POST", "/messages", `{"topic": "t", "event": "e", "payload": 1}`)
}

func TestALockedRowHoldsUpNoRequestForLong(t *testing.T) {
	db, a := start(t)
	defer db.Begin("update realtime.settings set retention = '1 day'")()
	require.Equal(t, "55P03", a.expect(503, "PATCH", "/settings", `{"retention": "2 days"}`).Get("code").Str)
}

func TestStatus(t *testing.T) {
	db, a := start(t)
	db.Exec(`select realtime._heartbeat(gen_random_uuid(), 'h', 'v', '0', 'postgres', jsonb_build_object('sockets', n, 'lag_seconds', 20 * n))
		from generate_series(1, 3) n;
		-- One is gone, and the others stay alive however long this test takes.
		update realtime.nodes set last_seen = now() + case stats ->> 'sockets' when '3' then -1 else 1 end * interval '1 hour' where host = 'h';
		select realtime.add_webhook('t', 'http://127.0.0.1:1'), realtime.pause_webhook(1), realtime.send('{}', 'e', 't');
		update realtime.webhook_queues set expired = 4`)
	monitor := db.As(db.NewRole("monitor", "in role pg_monitor"))
	monitor.Await("select webhook_pending = 1 from realtime.status")
	status := a.get("/status")
	requireShape(t, "Status", status)
	requireShape(t, "Node", status.Get("nodes.0"))
	require.JSONEq(t, `[3, 40, 0, 4, true]`, status.Get("[sockets,lag,webhook_overdue,webhook_expired,partitions_ahead]").Raw)
	for _, role := range []string{"anon", "authenticated"} {
		client := db.As(db.NewRole("client", "in role "+role))
		for _, what := range []string{"status", "node_status", "search_messages()", "_stored_message(1)", "_sending_tables()", "busiest_topics()", "_silent_nodes()", "_webhook_path(1)"} {
			require.ErrorContains(t, client.Try("select from realtime."+what), "permission denied")
		}
	}
}
