package diagnose_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
	"pgcast/sql"
)

func examine(t *testing.T, db *pgtest.DB) diagnose.Report {
	return doctor(t, diagnose.Installation{DatabaseURL: db.URL})
}

func TestDoctorFindsEachFaultAndItsFixWorks(t *testing.T) {
	t.Parallel()
	const hook = "select realtime.add_webhook('a', 'http://127.0.0.1:1/');"
	const watch = "create table t (id integer primary key); select realtime.watch('t', 'rows');"
	const dropDays = `do $$ declare day text; begin
		for day in select 'realtime.messages' || to_char((now() at time zone 'UTC')::date + n, '_YYYY_MM_DD') from generate_series(%s) n loop
			execute 'drop table if exists ' || day; end loop; end $$`
	for name, c := range map[string]struct {
		setup, code string
		level       diagnose.Level
		says        string
		fixable     bool
	}{
		"no schema":    {"drop schema realtime cascade", "schema", diagnose.Failure, "pgcast migrate", false},
		"newer schema": {"create or replace function realtime.schema_version() returns integer language sql return 999", "schema", diagnose.Failure, "newer pgcast", false},
		"no rls":       {"alter table realtime.messages disable row level security", "grants", diagnose.Failure, "every private topic is open", true},
		"no select":    {"revoke select on realtime.messages from anon", "grants", diagnose.Failure, "Role anon", true},
		"no execute":   {"revoke all on function realtime._notify_mode from pgcast_bridge", "wake", diagnose.Failure, "pgcast migrate", false},
		"always":       {"update realtime.settings set notify = 'always'", "wake", diagnose.Warning, "one at a time", true},
		"no default":   {"drop table realtime.messages_default", "schema", diagnose.Failure, "realtime.messages_default is missing", false},
		"no days":      {fmt.Sprintf(dropDays, "1, 2"), "partitions", diagnose.Warning, "days to come", false},
		"no today":     {fmt.Sprintf(dropDays, "0, 0"), "partitions", diagnose.Warning, "for today", false},
		"no index": {
			"create table t (id integer primary key, org text); select realtime.watch('t', 'org:{org}', live => true)",
			"live_tables", diagnose.Warning, "live watch of public.t has no index", true,
		},
		"stale": {
			"insert into realtime.messages (topic, extension, inserted_at) values ('a', 'broadcast', now() - interval '5 days')",
			"partitions", diagnose.Warning, "expired over a day ago", true,
		},
		"no privileges":  {"grant execute on all functions in schema realtime to public", "grants", diagnose.Failure, "pgcast migrate", false},
		"all paused":     {"select realtime.pause()", "sending", diagnose.Failure, "is paused", true},
		"a table paused": {watch + "select realtime.pause('t')", "sending", diagnose.Warning, "public.t", true},
		"triggers off":   {watch + "alter table t disable trigger user", "sending", diagnose.Failure, "disabled", true},
		"a table gone":   {watch + "drop table t", "sending", diagnose.Failure, "public.t are not sent: its table is gone", false},
		"a table remade": {watch + "drop table t; create table t (id integer)", "sending", diagnose.Failure, "made again", true},
		"a new name":     {watch + "alter table t rename to u", "sending", diagnose.Warning, "renamed from public.t", true},
		"no loads": {
			"create table t (id integer primary key); select realtime.watch('t', live => true); alter table t drop constraint t_pkey",
			"sending", diagnose.Failure, "public.t cannot be loaded: a live watch needs a primary key", false,
		},
		"not captured": {
			"create table t (id integer primary key); alter publication supabase_realtime add table t", "sending", diagnose.Failure, "enable_changes", true,
		},
		"paused": {hook + "select realtime.pause_webhook(1)", "webhooks", diagnose.Warning, "is paused", true},
		"nobody enqueues": {
			hook + "insert into realtime.messages (topic, extension, inserted_at) values ('a', 'broadcast', now() - interval '5 minutes')",
			"webhooks", diagnose.Warning, "PGCAST_WEBHOOKS", false,
		},
		"nobody sends": {
			hook + "select realtime.test_webhook(1); update realtime.webhook_deliveries set due_at = now() - interval '5 minutes'",
			"webhooks", diagnose.Warning, "behind, with 1 pending", false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.FinishUpkeep() // Around midnight it has days to add, and would spend a fix's one step on that.
			db.Exec(c.setup)
			login := asNode(db)
			finding := problem(t, examine(t, login), c.code, c.level, c.says)
			if c.fixable {
				follow(t, db, finding)
				require.Empty(t, problems(t, examine(t, login)))
			}
		})
	}
}

func TestDoctorSaysHowToRemoveWhatADroppedTableLeft(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.FinishUpkeep()
	login := asNode(db)
	for _, call := range []string{`watch('"T"')`, `watch('"T"', name => 'it''s')`, `enable_changes('"T"')`} {
		db.Exec(`create table "T" (id integer primary key); select realtime.` + call + `; drop table "T"`)
		finding := problem(t, examine(t, login), "sending", diagnose.Failure, "its table is gone")
		follow(t, db, finding)
		require.Empty(t, problems(t, examine(t, login)), call)
	}
}

func TestDoctorOnConnectionsAndRoles(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for url, says := range map[string]string{
		"": "DATABASE_URL is not set", "postgres://u:hunter2@127.0.0.1:1/db": "Postgres is running",
		strings.Replace(db.URL, db.Name, "nowhere", 1): "database's name", db.URL + "&no_such_setting=1": "Correct that parameter",
	} {
		report := doctor(t, diagnose.Installation{DatabaseURL: url})
		require.NotContains(t, problem(t, report, "connection", diagnose.Failure, says).Summary, "hunter2")
	}
	role := db.NewRole("stranger", "")
	login := db.As(role)
	follow(t, db, problem(t, examine(t, login), "schema", diagnose.Failure, "may not run a node"))
	require.Empty(t, problems(t, examine(t, login)))

	exempt := db.NewRole("exempt", "bypassrls role pgcast_bridge")
	db.Exec("grant select on realtime.messages to " + exempt)
	problem(t, doctor(t, diagnose.Installation{DatabaseURL: login.URL, Roles: []string{exempt}}), "grants", diagnose.Failure, "do not apply")
	report := doctor(t, diagnose.Installation{DatabaseURL: login.URL, ListenURL: pgtest.Empty(t).URL, Wait: time.Second})
	problem(t, report, "wake", diagnose.Warning, "unheard")
	db.Exec("alter role " + role + " set default_transaction_read_only = on")
	problem(t, examine(t, login), "primary", diagnose.Failure, "read-only")
}

func TestDoctorAfterAnInstallThatCouldMakeNoRoles(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil)
	role := db.NewRole("owner", "")
	db.Exec(fmt.Sprintf("grant create on database %s to %s", db.Name, role))
	owner := db.As(role)
	owner.Exec(sql.Script(sql.Options{}))
	problem(t, examine(t, owner), "grants", diagnose.Failure, "the statements that it prints")
}

func TestDoctorOnFaultsOfTheWholeServer(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, map[string]string{"wal_level": "replica", "max_wal_senders": "2"}).Install()
	login := asNode(db)
	db.Exec("select pg_create_physical_replication_slot('forgotten', true)")
	follow(t, db, problem(t, examine(t, login), "slots", diagnose.Warning, "forgotten"))

	deaf := db.Conn()
	for _, statement := range []string{"listen anything", "begin"} {
		_, err := deaf.Exec(t.Context(), statement)
		require.NoError(t, err)
	}
	db.Exec("select pg_notify('anything', n || repeat('x', 7900)) from generate_series(1, 1200) n")
	problem(t, examine(t, db), "notify_queue", diagnose.Warning, fmt.Sprint(deaf.PgConn().PID()))
	problem(t, examine(t, login), "notify_queue", diagnose.Warning, "listens and does not read")
	_, err := deaf.Exec(t.Context(), "commit")
	require.NoError(t, err)
	require.Empty(t, problems(t, examine(t, login)))

	require.NoError(t, os.WriteFile(filepath.Join(pgtest.Value[string](db, "show data_directory"), "standby.signal"), nil, 0o644))
	require.NoError(t, db.Server.Restart(t.Context()))
	problem(t, examine(t, login), "primary", diagnose.Failure, "standby")
}

func TestRoundTrip(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	login := asNode(db)
	node := apptest.Serve(t, login)
	through := func(server, credential string) diagnose.Report {
		return doctor(t, diagnose.Installation{DatabaseURL: login.URL, ServerURL: server, Credential: credential})
	}
	report := through(node.URL, apptest.SecretKey)
	require.Empty(t, problems(t, report))
	require.Contains(t, fmt.Sprint(report), "A message went from the database")
	problem(t, through(node.URL, ""), "round_trip", diagnose.Warning, "PGCAST_SECRET_KEY")
	problem(t, through(node.URL, "sb_secret_wrong"), "round_trip", diagnose.Failure, "InvalidAPIKey")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer proxy.Close()
	problem(t, through(proxy.URL, apptest.SecretKey), "round_trip", diagnose.Failure, "leads to a node")
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer broken.Close()
	problem(t, through(broken.URL, apptest.SecretKey), "round_trip", diagnose.Failure, "pgcast serve")

	// With no notification to try, the short wait is the message's alone.
	db.Exec("update realtime.settings set notify = 'never'")
	elsewhere := apptest.Serve(t, pgtest.New(t))
	report = doctor(t, diagnose.Installation{DatabaseURL: login.URL, ServerURL: elsewhere.URL, Credential: apptest.SecretKey, Wait: time.Second})
	problem(t, report, "round_trip", diagnose.Failure, "same DATABASE_URL")
}

func TestRoundTripDoesNotBlameAKeyThatTheNodeAccepted(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	login := asNode(db)
	node := apptest.Serve(t, login)
	db.Exec("revoke select on realtime.messages from service_role")
	report := doctor(t, diagnose.Installation{DatabaseURL: login.URL, ServerURL: node.URL, Credential: apptest.SecretKey})
	require.Contains(t, fmt.Sprint(report), "The node accepted the key")
}

func TestDoctorSeesAFailingEndpoint(t *testing.T) {
	t.Parallel()
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	defer endpoint.Close()
	for retries, says := range map[string]string{"1h": "failed at its last attempt: status 500", "none": "dead letters: 1"} {
		db := pgtest.New(t)
		apptest.Serve(t, db, "PGCAST_WEBHOOK_ALLOW=127.0.0.0/8", "PGCAST_WEBHOOK_RETRIES="+retries)
		db.Exec("select realtime.add_webhook('a', $1)", endpoint.URL)
		db.Exec("select realtime.send('{}', 'e', 'a')")
		db.Await("select exists (select from realtime.webhook_log)")
		problem(t, examine(t, asNode(db)), "webhooks", diagnose.Warning, says)
	}
}
