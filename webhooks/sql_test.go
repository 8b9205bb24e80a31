package webhooks

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"pgcast/internal/database"
	"pgcast/internal/pgtest"
)

// No node runs in the tests that name other hosts, so nothing is sent to them.

func TestBadWebhooksAreRefusedWithoutQuotingCredentials(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for url, want := range map[string]string{
		"": "is missing", "hunter2.test/hook": "must start with", "ftp://hunter2.test": "must start with",
		"https://": "no valid host", "https:///hunter2": "no valid host", "https://a..test/hunter2": "no valid host",
		"https://a.test:hunter2": "no valid host", "https://a.test:70000/hunter2": "port", "https://[1:2]/hunter2": "IPv6",
		"https://a.test/hunter2 x": "white space", "https://a.test/\nhunter2": "white space", "https://a.test/hunter2%": "hex digits",
		"https://me:hunter2^@a.test": "percent-encoded", "https://a.test/" + strings.Repeat("hunter2", 300): "2000 bytes",
	} {
		err := db.Try("select realtime.add_webhook('t', $1)", url)
		require.ErrorContains(t, err, want, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
	for options, want := range map[string]string{
		`headers => '[]'`: "JSON object", `headers => '{"a b": "c"}'`: "header names", `headers => '{"Webhook-Id": "c"}'`: "set by pgcast",
		`headers => '{"a": "hunter2\r\nb: c"}'`: "printable", `headers => '{"a": 1}'`: "string", "concurrency => 0": "from 1 to 1000",
		"ordered => null": "true or false", "events => '{*}'": "exact names", "events => '{NULL}'": "names", "secret => 'hunter2'": "whsec_",
	} {
		err := db.Try("select realtime.add_webhook('t', 'https://a.test', " + options + ")")
		require.ErrorContains(t, err, want, options)
		require.NotContains(t, err.Error(), "hunter2")
	}
	require.ErrorContains(t, db.Try("select realtime.add_webhook('t:*', 'https://a.test')"), "not a wildcard")
	require.ErrorContains(t, db.Try("select realtime.pause_webhook(7)"), "no webhook 7")
	require.ErrorContains(t, db.Try("select realtime.redeliver()"), "needs")
}

func TestEveryAcceptedURLCanBeRequested(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for url, origin := range map[string]string{
		"\thttps://a.test/x\r\n": "https://a.test", "HTTP://A.test:8080?x=1#y": "HTTP://A.test:8080", "http://[::1]:80/": "http://[::1]:80",
		"https://me:p@ss%2F@my_host/a@b": "https://my_host", "https://bücher.test./ü": "https://bücher.test.",
	} {
		db.Exec("select realtime.add_webhook('t', $1)", url)
		require.Equal(t, origin, pgtest.Value[string](db, "select origin from realtime.webhook_endpoints where id = (select realtime.webhook_id('t', $1))", url))
		settings, err := json.Marshal(map[string]string{"url": strings.TrimSpace(url)})
		require.NoError(t, err)
		require.NoError(t, newTarget(settings).problem, url)
	}
	require.ErrorContains(t, db.Try("select realtime.webhook_id('t')"), "has 5 webhooks")
	require.Equal(t, 5, pgtest.Value[int](db, "select realtime.remove_webhook('t')"))
	require.Zero(t, pgtest.Value[int](db, "select realtime.remove_webhook('t')"))
}

func TestAddingAgainKeepsTheSecretAndAppliesTheSettings(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	secret := pgtest.Value[string](db, "select realtime.add_webhook('t', 'https://a.test', events => '{a}')")
	require.Equal(t, secret, pgtest.Value[string](db, "select realtime.add_webhook('t', 'https://a.test', concurrency => 2)"))
	require.True(t, pgtest.Value[bool](db, `select count(*) = 1 and bool_and(events = '{}' and concurrency = 2 and old_secret_until is null)
		and not exists (select from realtime.channels) from realtime.webhook_endpoints`))
}

func TestAClaimThatBeganBeforeARotationHasOnlyTheNewSecret(t *testing.T) {
	t.Parallel()
	db, node := pgtest.New(t), uuid.New()
	db.Exec("select realtime.add_webhook('t', 'https://a.test'), realtime.test_webhook(1)")
	db.Exec("select realtime._lease_webhooks($1, '{}', 1)", node)
	claim, err := db.Conn().Begin(t.Context())
	require.NoError(t, err)
	secret := pgtest.Value[string](db, "select realtime.rotate_webhook_secret(1, overlap => '0')")
	var secrets []string
	require.NoError(t, claim.QueryRow(t.Context(),
		"select settings -> 'secrets' from realtime._claim_webhook_deliveries($1, '{1}', '{}', '{}', '{}', 1000, 1000)", node).Scan(&secrets))
	require.Equal(t, []string{secret}, secrets)
}

func TestOnlyTheOwnerAndNodesSeeWebhooks(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, func(w http.ResponseWriter, _ call) { http.Error(w, "hunter2", http.StatusForbidden) })
	nodeRole := db.As(db.NewRole("bridge", "in role pgcast_bridge"))
	r.url += "/hunter2"
	r.add(nodeRole, "t", `, headers => '{"a": "hunter2"}'`)
	serve(t, nodeRole)
	send(db, "t", 1)
	nodeRole.Await(`select exists (select from realtime.webhook_dead_letters, realtime.webhook_endpoints,
		realtime.webhook_stats, realtime.webhook_log where response like 'hunter2%')`)
	db.Exec("select realtime.add_webhook('u' || n, $1) from generate_series(1, 3) n", r.url)
	db.Exec("analyze")

	relations := pgtest.Value[[]string](db, `select array_agg(oid::regclass::text) from pg_class
		where relnamespace = 'realtime'::regnamespace and relname like 'webhook%' and relkind in ('r', 'v')`)
	for _, role := range []string{"anon", "authenticated", "service_role", "pg_read_all_data"} {
		stranger := db.As(db.NewRole("stranger", "in role "+role))
		for _, relation := range append(relations, "pg_statistic") {
			if err := stranger.Try("select from " + relation); role != "pg_read_all_data" {
				require.Equal(t, "42501", database.SQLState(err), "%s on %s", role, relation)
			} else {
				require.NotRegexp(t, `hunter2|whsec_|127\.0\.0`, pgtest.Value[string](stranger, "select coalesce(string_agg(r::text, ''), '') from "+relation+" r"), relation)
			}
		}
		require.Empty(t, pgtest.Value[[]string](stranger, `select array(select proname::text from pg_proc
			where proname ~ 'webhook|redeliver' and prosecdef and has_function_privilege(oid, 'execute'))`), role)
	}
}

func TestWhatIsTooOldIsRemovedAndCounted(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, func(w http.ResponseWriter, c call) {
		if c.n() == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	r.add(db, "t", "")
	node := serve(t, db)
	send(db, "t", 1)
	r.expect(1, 1, 1, 1)
	r.expectNoMore(db)
	r.add(db, "t%", "")
	db.Exec("select realtime.pause_webhook(1), realtime.pause_webhook(2)")
	send(db, "t", 2, 3)
	awaitEnqueued(db)
	node.Stop()

	db.Exec(`update realtime.webhook_deliveries set queued_at = now() - interval '31 days' where payload::jsonb ->> 'n' = '2';
		update realtime.webhook_failures set failed_at = now() - interval '31 days';
		update realtime.webhook_attempts set attempted_at = now() - interval '8 days' where attempt < 4;
		select realtime.remove_webhook(2)`)
	serve(t, db)
	db.Await("select (pending, dead_letters, expired_total) = (1, 0, 2) from realtime.webhook_stats")
	db.Await("select (select count(*) from realtime.webhook_queues) = 1 and (select count(*) from realtime.webhook_deliveries) = 1")
	require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.webhook_log"))
	db.Exec("select realtime.resume_webhook(1)")
	r.expect(3)
}
