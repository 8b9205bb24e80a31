package sql_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
	"pgcast/sql"
)

// format1 returns a database with a released install, and with what its user has stored, as a plain owner sees it.
func format1(t *testing.T) (admin, owner *pgtest.DB) {
	t.Helper()
	admin = pgtest.Empty(t)
	role := admin.NewRole("owner", "in role pgcast_bridge")
	admin.Exec("alter database " + admin.Name + " owner to " + role)
	owner = admin.As(role)
	for _, name := range []string{"format-1", "format-1-webhooks", "format-1-data"} {
		script, err := os.ReadFile("testdata/" + name + ".sql")
		require.NoError(t, err)
		owner.Exec(string(script))
	}
	return admin, owner
}

// keepWriting has writers use every way of sending until stop is called, which requires that none failed.
func keepWriting(t *testing.T, admin, owner *pgtest.DB) (stop func()) {
	app := admin.NewRole("app", "")
	owner.Exec("create table sends (id serial); grant all on orders, tasks, notes, sends, sends_id_seq to " + app + "; select realtime.allow_send('" + app + "')")
	ctx, cancel := context.WithCancel(t.Context())
	var writers errgroup.Group
	for _, write := range []string{
		"insert into orders (shop, status) values (1, 'new'); insert into tasks default values",
		"insert into notes default values; insert into sends default values; select realtime.send('{}', 'e', 'sends'), realtime.publish('room:1', 'e', '{}')",
	} {
		conn := admin.As(app).Conn()
		writers.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				_, err = conn.Exec(t.Context(), write+"; select pg_sleep(0.002)")
			}
			return err
		})
	}
	awaitWrites := func() {
		const fewest = "select least((select count(*) from orders), (select count(*) from notes))"
		before := pgtest.Value[int](owner, fewest)
		pgtest.Until(t, "both writers go on", func() bool { return pgtest.Value[int](owner, fewest) > before+5 })
	}
	awaitWrites()
	return func() {
		defer func() {
			cancel()
			require.NoError(t, writers.Wait())
		}()
		awaitWrites()
	}
}

func TestFormat1IsUpgradedWholeWhileWritersRun(t *testing.T) {
	t.Parallel()
	for name, upgrade := range map[string]func(*testing.T, *pgtest.DB){
		"migrate": func(t *testing.T, owner *pgtest.DB) {
			result := apptest.Run(t, "DATABASE_URL="+owner.URL, "migrate")
			require.Zero(t, result.Code, result.Stderr)
		},
		"script": func(_ *testing.T, owner *pgtest.DB) { owner.Exec(sql.Script(sql.Options{})) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			admin, owner := format1(t)
			last := pgtest.Value[int64](owner, "select max(seq) from realtime.messages")
			const stored = `select array[
				(select string_agg(concat(id, seq, xid, topic, event, private, inserted_at, payload, binary_payload), '' order by seq) from realtime.messages where seq <= $1),
				(select string_agg(concat(id, pattern, description, enabled, access), '' order by pattern) from realtime.channels),
				(select string_agg(concat(policyname, roles, qual), '' order by policyname) from pg_policies where policyname ~ 'follow'),
				(select string_agg(concat("table", topic, array(select unnest(operations) order by 1), columns, condition, private, skip_unchanged, paused), '' order by topic) from realtime.watches),
				(select string_agg(concat(id, channel, state, header_names, pending, dead_letters), '') from realtime.webhook_endpoints),
				(select string_agg(concat(message_id, attempt, outcome), '' order by attempted_at) from realtime.webhook_log)]`
			before := pgtest.Value[[]string](owner, stored, last)
			require.ErrorContains(t, sql.Check(t.Context(), owner.Pool), "run `pgcast migrate`")

			stop := keepWriting(t, admin, owner)
			upgrade(t, owner)
			pgtest.Until(t, "the old functions are gone", func() bool {
				owner.FinishUpkeep()
				return pgtest.Value[bool](owner, "select to_regproc('realtime.ring') is null")
			})
			stop()

			require.Equal(t, before, pgtest.Value[[]string](owner, stored, last))
			require.Equal(t, "100 years", pgtest.Value[string](owner, "select retention::text from realtime.settings"))
			for table, sent := range map[string]string{
				"orders": "messages where topic = 'shop:1'", "notes": "messages where topic = 'notes'", "sends": "messages where topic = 'sends'",
				"tasks": "signals where payload ->> 'type' = 'INSERT'",
			} {
				require.Equal(t, pgtest.Value[int](owner, "select count(*) from "+table), pgtest.Value[int](owner, "select count(*) from realtime."+sent), table)
			}
			const objects = "select array(select item || version from realtime._inventory() where item !~ '_2[0-9]{3}_|_recorded_install' order by 1)"
			require.Equal(t, pgtest.Value[[]string](pgtest.New(t), objects), pgtest.Value[[]string](owner, objects), "it differs from a new install")
			require.Empty(t, unsafeFunctions(t, owner, "realtime", "auth"))
			requireFormat1Works(t, owner)
		})
	}
}

func requireFormat1Works(t *testing.T, db *pgtest.DB) {
	verifier, err := standard.NewWebhook("whsec_YSBmaXh0dXJlIGEgZml4dHVyZSBhIGZpeHR1cmUg")
	require.NoError(t, err)
	posts := make(chan int64, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.NoError(t, verifier.Verify(body, r.Header))
		assert.Equal(t, "billing", r.Header.Get("X-Team"))
		posts <- gjson.GetBytes(body, "n").Int()
	}))
	t.Cleanup(receiver.Close)
	expectPosts := func(numbers ...int64) {
		for _, n := range numbers {
			select {
			case got := <-posts:
				require.Equal(t, n, got)
			case <-time.After(pgtest.Patience):
				require.FailNow(t, "no webhook request came")
			}
		}
	}
	node := apptest.Serve(t, db, "PGCAST_WEBHOOK_ALLOW=127.0.0.0/8")
	db.Exec("select realtime.update_webhook(1, url => $1), realtime.resume_webhook(1)", receiver.URL)
	expectPosts(3, 4, 5)
	db.Exec("select realtime.redeliver(webhook => 1)")
	expectPosts(2)

	const user = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	token, private := apptest.Token(t, user), apptest.Object{"private": true}
	s := node.Dial("2.0.0")
	s.Join("history", token, apptest.Object{"private": true, "broadcast": apptest.Object{"replay": apptest.Object{"since": 0}}})
	for n := 1; n <= 3; n++ {
		require.Equal(t, strconv.Itoa(n), s.ExpectBroadcast("stored").Get("payload.n"))
	}
	for _, topic := range []string{"closed", "user:other", "files"} {
		require.Equal(t, "error", s.TryJoin(topic, token, private).Get("status"), topic)
	}
	for _, topic := range []string{"user:" + user, "room:2", "shop:2"} {
		s.Join(topic, token, private)
	}
	s.Join("public:events", token, nil)
	s.Join("db", token, apptest.Object{"postgres_changes": []apptest.Object{{"table": "tasks"}}})
	s.Expect("system")

	db.Exec("insert into orders (shop, status, cost) values (2, 'draft', 1); update orders set status = 'paid' where shop = 2; update orders set cost = 2 where shop = 2")
	require.Equal(t, `["id","status"]`, s.ExpectBroadcast("INSERT").Get("payload.record.@keys"))
	db.Exec("insert into events values (7, 1); delete from events; insert into noisy values (1)")
	require.Equal(t, "7", s.ExpectBroadcast("INSERT").Get("payload.record.id"))
	db.Exec("insert into tasks (title) values ('after')")
	require.Equal(t, "after", s.Expect("postgres_changes").Get("data.record.title"))
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.messages where topic = 'noisy'"))
}

func TestAnUpgradeKeepsWhatOldCodeMayStillCall(t *testing.T) {
	t.Parallel()
	admin, owner := format1(t)
	const retired = "select exists (select from realtime._retired_functions())"
	owner.Exec("create view uses_one as select realtime.max_name_bytes(); create function names_one() returns int language sql as 'select realtime.max_payload_bytes()'")
	owner.Install()
	for _, release := range []string{"drop function names_one", "drop view uses_one"} {
		owner.FinishUpkeep()
		require.True(t, pgtest.Value[bool](owner, retired))
		require.Empty(t, unsafeFunctions(t, owner, "realtime"), "those that stay are made safe")
		owner.Exec(release)
	}

	commit := admin.Begin("select 1")
	owner.FinishUpkeep()
	require.True(t, pgtest.Value[bool](owner, retired), "a transaction from before is open")
	commit()
	owner.FinishUpkeep()
	require.False(t, pgtest.Value[bool](owner, retired))
}

func TestAnUpgradeNamesTheGrantThatAConditionNeeds(t *testing.T) {
	t.Parallel()
	admin, _ := format1(t)
	other := admin.NewRole("other", "")
	admin.Exec(`create table theirs (id int); alter table theirs owner to ` + other + `; select realtime.allow_send('` + other + `');
		select realtime.watch('theirs', condition => 'id > 0'); revoke temporary on database ` + admin.Name + ` from public`)
	warnings, err := migrate(t, admin, "")
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0].Message, "TEMPORARY")
}
