package diagnose_test

import (
	"log/slog"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
	"pgcast/server/auth"
)

func explain(t *testing.T, db *pgtest.DB, question diagnose.Question, roles ...string) diagnose.Report {
	t.Helper()
	authenticator, err := auth.New(auth.Config{JWTSecret: apptest.JWTSecret, PublishableKey: apptest.PublishableKey, JWTRoles: roles}, slog.Default())
	require.NoError(t, err)
	report, err := diagnose.Explain(t.Context(), db.NodePool(1), authenticator, question)
	require.NoError(t, err)
	return report
}

func private(name string) bridge.Topic { return bridge.Topic{Name: name, Private: true} }

func TestEachCauseHasItsOwnDiagnosis(t *testing.T) {
	t.Parallel()
	const (
		topic   = "o'room:1"
		policy  = "create policy mine on realtime.messages to authenticated using "
		open    = policy + "(true);"
		members = "create schema app; create table app.members (name text); insert into app.members values ('ann');"
		hidden  = "create schema app; create function app.no() returns boolean language sql return false;"
	)
	for name, c := range map[string]struct {
		setup, code, says string
		fixable           bool
	}{
		"no policy":          {"", "no_policy", "No policy lets role authenticated", true},
		"another role's":     {"create policy guests on realtime.messages to anon using (true)", "no_policy", `policy "guests"`, true},
		"false":              {policy + "(realtime.topic() = 'other')", "policy_false", `"mine" is false`, false},
		"false for a column": {policy + "(event = 'e')", "policy_false", "It reads event", false},
		"false for no uuid":  {policy + "(auth.uid() is not null)", "policy_false", "no UUID", false},
		"false for hidden rows": {
			members + "grant select on app.members to authenticated; alter table app.members enable row level security;" +
				policy + "(exists (select from app.members))", "policy_false", "security on app.members", false,
		},
		"false in a closed schema": {hidden + policy + "(app.no())", "policy_false", `"mine" cannot be tried alone`, false},
		"raises":                   {policy + "(realtime.topic()::int > 0)", "policy_error", `"mine" raises`, false},
		"raises like a grant": {
			"create function no() returns boolean language plpgsql as $$ begin raise insufficient_privilege; end $$;" + policy + "(no())",
			"policy_error", "42501", false,
		},
		"no grant on a table":  {members + policy + "(exists (select from app.members))", "missing_grant", "select on app.members", true},
		"no grant on messages": {open + "revoke all on realtime.messages from authenticated, public", "missing_grant", "on realtime.messages", false},
		"no grant on a function": {
			"create function yes(text) returns boolean language plpgsql as 'begin return true; end'; revoke all on function yes from public;" +
				policy + "(yes(topic))", "missing_grant", "execute on function public.yes(text)", true,
		},
		"restrictive": {open + "create policy veto on realtime.messages as restrictive using (false)", "restrictive_policy", `"veto" is false`, false},
		"restrictive in a closed schema": {
			open + hidden + "create policy veto on realtime.messages as restrictive using (app.no())", "restrictive_policy", `"veto" may be`, false,
		},
		"disabled": {"insert into realtime.channels (pattern, enabled) values ('%room:%', false);" + open, "channel_disabled", "is disabled", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.Exec("select realtime.send('{}', 'e', $1)", topic)
			db.Exec(c.setup)
			login := asNode(db)
			for _, write := range []bool{false, true} {
				question := diagnose.Question{Credential: apptest.Token(t, "ann"), Topic: private(topic), Write: write}
				problem(t, explain(t, login, question), c.code, diagnose.Failure, c.says)
			}
			question := diagnose.Question{Credential: apptest.Token(t, "ann"), Topic: private(topic)}
			if c.fixable {
				follow(t, db, problems(t, explain(t, login, question))[0])
				require.Empty(t, problems(t, explain(t, login, question)))
			}
			require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.messages"))
		})
	}
}

func TestASlowPolicyIsNotTakenForADenial(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create policy slow on realtime.messages using (pg_sleep(60) is null)")
	report := explain(t, asNode(db), diagnose.Question{Credential: apptest.PublishableKey, Topic: private("a"), Write: true})
	problem(t, report, "policy_interrupted", diagnose.Failure, `"slow"`)
}

func TestExplainAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create policy own on realtime.messages for select to authenticated using (topic = 'user:' || realtime.subject());
		create policy tenant on realtime.messages for select using (topic = current_setting('request.headers')::json ->> 'x-tenant');
		insert into realtime.channels (pattern, access) values ('news', 'subscribe')`)
	login := asNode(db)
	node := apptest.Serve(t, login)
	granted, allowed := apptest.Token(t, "bob", apptest.Object{"pgcast": apptest.Object{"read": []string{"claimed"}}}), 0
	for _, credential := range []string{apptest.PublishableKey, apptest.Token(t, "ann"), granted, "nonsense"} {
		for _, topic := range []string{"user:ann", "news", "claimed", "acme", "other"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, node.URL+"/sse/"+url.PathEscape(topic)+"?private=true", nil)
			require.NoError(t, err)
			request.Header = http.Header{"Apikey": {credential}, "X-Tenant": {"acme"}}
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			report := explain(t, login, diagnose.Question{Credential: credential, Topic: private(topic), Headers: map[string]string{"X-Tenant": "acme"}})
			require.Equal(t, response.StatusCode == http.StatusOK, report.OK, "%s: %+v", topic, report)
			if report.OK {
				allowed++
			}
		}
	}
	require.Equal(t, 7, allowed)
}

func TestMessagesThatWentElsewhere(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create policy everyone on realtime.messages for select using (true);
		select realtime.send('{}', 'e', topic, private)
		from (values ('closed', true), ('open', false), ('realtime:room', false), ('both', false), ('both', true)) m(topic, private)`)
	login := asNode(db)
	ask := func(topic bridge.Topic) diagnose.Report {
		return explain(t, login, diagnose.Question{Credential: apptest.PublishableKey, Topic: topic})
	}
	problem(t, ask(bridge.Topic{Name: "closed"}), "public_private_mismatch", diagnose.Failure, "private => false")
	problem(t, ask(private("open")), "public_private_mismatch", diagnose.Failure, "private => true")
	problem(t, ask(bridge.Topic{Name: "both"}), "public_private_mismatch", diagnose.Warning, "separate")
	problem(t, ask(bridge.Topic{Name: "room"}), "similar_topic", diagnose.Warning, `"realtime:room"`)
	problem(t, ask(bridge.Topic{Name: "Open "}), "similar_topic", diagnose.Warning, `"open"`)
	problem(t, ask(private("silent")), "no_messages", diagnose.Warning, "committed")
	require.Empty(t, problems(t, ask(private("closed"))))
	report := explain(t, login, diagnose.Question{Credential: apptest.PublishableKey, Topic: bridge.Topic{Name: "open"}, PrivateOnly: true})
	problem(t, report, "private_only", diagnose.Failure, "PGCAST_PRIVATE_ONLY")
	db.Exec("select realtime.pause()")
	problem(t, ask(private("closed")), "paused", diagnose.Failure, "realtime.unpause")
}

func TestBadTokensAndRoles(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	login := asNode(db)
	forged, err := auth.Sign("another-secret-of-at-least-32-bytes", apptest.Object{"sub": "ann"})
	require.NoError(t, err)
	for credential, says := range map[string]string{
		"": "MissingAPIKey", "a.b": "MalformedJWT", "sb_publishable_other": "PGCAST_PUBLISHABLE_KEY", forged: "PGCAST_JWT_SECRET",
		apptest.Token(t, "ann", apptest.Object{"exp": 1}):           "expired",
		apptest.Token(t, "ann", apptest.Object{"role": "postgres"}): "PGCAST_JWT_ROLES",
	} {
		problem(t, explain(t, login, diagnose.Question{Credential: credential, Topic: private("a")}), "bad_token", diagnose.Failure, says)
	}

	db.Exec("create policy everyone on realtime.messages for insert with check (true)")
	for role, says := range map[string]string{db.NewRole("editor", ""): "cannot become", "No such " + db.Name: "has no role"} {
		question := diagnose.Question{Credential: apptest.Token(t, "ann", apptest.Object{"role": role}), Topic: private("a"), Write: true}
		follow(t, db, problem(t, explain(t, login, question, role), "role_unavailable", diagnose.Failure, says))
		require.Empty(t, problems(t, explain(t, login, question, role)))
	}
}
