package main

import (
	_ "embed"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

//go:embed testdata/supabase.sql
var supabaseSchema string

const (
	member      = "8b1f1a0e-5c0c-4d57-9b0a-0d3f6a5b7c11"
	ownPolicies = `select array_agg((policyname, permissive, roles, cmd, qual, with_check)::text order by policyname) from pg_policies
		where schemaname = 'realtime' and tablename = 'messages' and policyname not like '%pgcast%'`
	leftoverSlot = "supabase_realtime_replication_slot_"
)

func supabase(t *testing.T) *pgtest.DB {
	t.Helper()
	db := pgtest.Cluster(t, map[string]string{"wal_level": "logical", "max_wal_senders": "2"})
	db.Exec(supabaseSchema)
	db.Exec("select pg_create_logical_replication_slot($1, 'pgoutput')", leftoverSlot)
	db.Exec("insert into members values ('room:1', $1)", member)
	return db
}

func TestAdoptKeepsASupabaseApplicationWorking(t *testing.T) {
	t.Parallel()
	db := supabase(t)
	url, policies := "DATABASE_URL="+db.URL, pgtest.Value[[]string](db, ownPolicies)
	// This session's plans are cached before the move.
	application := db.As("developer").Conn()
	post := func(id int) {
		_, err := application.Exec(t.Context(), "insert into posts values ($1, 'room:1')", id)
		require.NoError(t, err)
	}
	post(1)

	fail(t, "use --adopt", url, "migrate")
	result := apptest.Run(t, url, "migrate", "--adopt", "--owner", "developer")
	require.Zero(t, result.Code, result.Stderr)
	for _, want := range []string{
		"Policies carried over: 3", "supabase_realtime: 2", "pg_drop_replication_slot('" + leftoverSlot + "')",
		"view public.recent is still bound", "policy in this room on table public.members is still bound",
		"public.wave() sends as its caller", "allow_send('billing')", "table public.invoices is in publication",
	} {
		require.Contains(t, result.Stderr, want)
	}
	require.NotRegexp(t, "announce_post|public.posts|check_filters", result.Stderr)
	require.Len(t, policies, 3)
	require.Equal(t, policies, pgtest.Value[[]string](db, ownPolicies))
	require.True(t, pgtest.Value[bool](db, "select has_table_privilege('moderator', 'realtime.messages', 'select')"))

	node := apptest.Serve(t, db.As("developer"))
	tail := apptest.Start(t, apptest.Command(t, "tail", "room:1", "--addr", node.Addr, "--private", "--token", apptest.Token(t, member)))
	tail.AwaitOutput("Watching")
	rows := node.Dial(apptest.V2)
	rows.Join("db", apptest.Token(t, member), apptest.Object{"postgres_changes": []apptest.Object{{"event": "*", "schema": "public", "table": "posts"}}})
	require.Equal(t, "ok", rows.Expect("system").Get("status"))
	post(2)
	require.Equal(t, "2", rows.Expect("postgres_changes").Get("data.record.id"))
	tail.AwaitOutput(`INSERT .*"record": ?\{"id": ?2`)
	fail(t, "permissions", "tail", "room:2", "--addr", node.Addr, "--private", "--token", apptest.Token(t, member))

	succeed(t, url, "migrate", "--adopt")
	succeed(t, url, "migrate")
	require.Equal(t, policies, pgtest.Value[[]string](db, ownPolicies))
	require.Equal(t, []int{1, 1, 2}, pgtest.Value[[]int](db, `select array[(select count(*) from realtime_supabase.messages),
		(select count(*) from pg_replication_slots), (select count(*) from pg_publication_tables where pubname = 'supabase_realtime')]`))

	// Nothing that was carried over leans on the old schema.
	db.Exec("drop schema realtime_supabase cascade")
	require.Equal(t, policies, pgtest.Value[[]string](db, ownPolicies))
	post(3)
}

func TestAdoptChangesNothingUnlessAllGoesWell(t *testing.T) {
	t.Parallel()
	db := supabase(t)
	refused := func(as *pgtest.DB, want string) {
		t.Helper()
		fail(t, want, "DATABASE_URL="+as.URL, "migrate", "--adopt")
		require.True(t, pgtest.Value[bool](db, "select to_regclass('realtime.subscription') is not null and to_regrole('pgcast_bridge') is null"))
	}
	refused(db.As("developer"), "hosted Supabase database is not supported")

	realtime := db.Conn()
	_, err := realtime.Exec(t.Context(), "select pg_create_logical_replication_slot('supabase_realtime_messages_replication_slot_', 'pgoutput', true)")
	require.NoError(t, err)
	refused(db, "still reading")
	require.NoError(t, realtime.Close(t.Context()))
	db.Await("select not exists (select from pg_replication_slots where active)")

	db.Exec("create schema realtime_supabase")
	refused(db, "in the way")
	db.Exec(`drop schema realtime_supabase; create function realtime.is_open() returns boolean language sql return true;
		create policy helped on realtime.messages using (realtime.is_open())`)
	refused(db, "create policy helped")

	db.Exec("alter function realtime.is_open set schema public")
	db.Exec("begin;" + succeed(t, "sql", "--adopt", "--owner", "developer") + "commit")
	require.Len(t, pgtest.Value[[]string](db, ownPolicies), 4)
	apptest.Serve(t, db.As("developer"))
}

func TestAdoptElsewhere(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec("create schema realtime; create table realtime.prices ()")
	fail(t, "neither pgcast's nor Supabase's", "DATABASE_URL="+db.URL, "migrate", "--adopt")
	db.Exec("drop schema realtime cascade")
	succeed(t, "DATABASE_URL="+db.URL, "migrate", "--adopt")
	db.Exec("select realtime.send('{}', 'e', 't')")
	fail(t, "together", "sql", "--adopt", "--uninstall")
}
