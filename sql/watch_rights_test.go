package sql_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestAnOwnerThatMayNotSendCapturesNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("grant create on schema public to public; create table others (id int); select realtime.watch('others')")
	app := db.As(db.NewRole("app", ""))
	app.Exec("create table own (id int primary key)")
	require.ErrorContains(t, app.Try("select realtime.enable_changes('own')"), "may not send")
	app.Exec(`select realtime._make_capture('own'), realtime._record_watches('own'::regclass); insert into own values (1); truncate own;
		insert into realtime.signal_inbox values ('own'::regclass, false, '{}'), ('own'::regclass, true, '{"kind": "watch", "literals": ["", ""], "private": true}');
		select realtime._make_triggers('own', realtime._watch_definition('own', '{id}', '{insert}', null, null, true, false, 'x', true, null));
		select realtime._forget_watch('others'::regclass, 'public.others', 'watch', 'default')`)
	db.Exec("select realtime._review_watches()")
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.signals"))
	require.False(t, pgtest.Value[bool](db, "select realtime._is_captured('own'::regclass)"))
	require.Equal(t, []string{"public.others"}, pgtest.Value[[]string](db, "select array(select table_name from realtime.watch_definitions)"))
}

func TestTriggersThatOnlyLookLikeOursBreakNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`do $$ declare header text; n int := 0; begin
		foreach header in array array['nonsense', repeat('[', 100000), '{}', '{"address": ["public", "t4"], "followed": 1, "fields": {}, "literals": [null], "operations": 7}',
			'{"address": ["public", "t5"], "private": "x", "fields": ["id"], "tested": [], "columns": 1, "live": true, "operations": {}}'] loop
			n := n + 1;
			execute format('create table t%s (id int); create function pgcast_watch_%1$s() returns trigger language plpgsql as %L;
				create trigger "~pgcast_watch:x" after insert on t%1$s for each row execute function pgcast_watch_%1$s()', n, '-- pgcast ' || header || E'\nbegin return null; end');
		end loop; end $$`)
	db.Install().Exec("select realtime._review_watches(), realtime._review_topic('t', true); table realtime.watches; select * from realtime._sending_tables()")
}

func TestAGeneratedFunctionIsHarmlessElsewhereAndClosedByAnInstall(t *testing.T) {
	t.Parallel()
	db, restored := pgtest.New(t), pgtest.Empty(t)
	db.Exec("create table items (id int); create table secrets (id int); select realtime.watch('items', 't'), realtime.enable_changes('items')")
	output, err := psql(restored, pgDump(t, db, "--no-privileges"))
	require.NoError(t, err, output)
	role := db.NewRole("intruder", "")
	restored.Exec("grant trigger, insert on secrets to " + role + "; truncate realtime.signals")
	intruder := restored.As(role).Conn()
	run(t, intruder, "create temp table items (id int)")
	for _, function := range pgtest.Value[[]string](restored, "select array(select function::regprocedure::text from realtime.generated_triggers)") {
		for _, table := range []string{"items", "secrets"} {
			run(t, intruder, "create trigger "+pgx.Identifier{function}.Sanitize()+" after insert on "+table+" for each row execute function "+function)
		}
	}
	const writes = "insert into items values (1); insert into secrets values (1)"
	run(t, intruder, writes)
	restored.Install()
	run(t, intruder, writes)
	require.Zero(t, pgtest.Value[int](restored, "select (select count(*) from realtime.messages) + count(*) from realtime.signals where payload ->> 'type' = 'INSERT'"))
	require.False(t, pgtest.Value[bool](restored, "select bool_or(has_function_privilege($1, function, 'execute')) from realtime.generated_triggers", role))
	expectSent(t, restored, "insert into items values (2)", `t INSERT {"id": 2}`)
	require.Equal(t, []string{`INSERT {"id": 2}`}, takeChanges(restored))
}

func TestAWritersCastsAndDomainsDoNotRunAsTheTablesOwner(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("grant create on schema public to public")
	writer := db.As(db.NewRole("writer", ""))
	writer.Exec(`create sequence borrowed; grant all on borrowed to public;
		create function note() returns boolean language sql return current_user = session_user or nextval('borrowed') > 0;
		create type mood as enum ('calm'); create domain checked as int check (note()); create type pair as (mood mood)`)
	db.Exec(`create table items (id checked primary key, mood mood, moods mood[], pair pair); grant all on items to public;
		select realtime.watch('items', 't:{mood}'), realtime.enable_changes('items');
		create function again() returns trigger language plpgsql as $$ begin update items set mood = mood; return null; end $$;
		create trigger again after insert on items for each row execute function again()`)
	conn := writer.Conn()
	run(t, conn, "insert into items values (1, 'calm')")
	run(t, conn, `create function as_json(mood) returns json language sql return to_json(note()); create cast (mood as json) with function as_json;
		create function as_text(mood) returns text language sql return note()::text; create cast (mood as text) with function as_text; delete from items`)
	takeSent(db)
	run(t, conn, "insert into items values (2, 'calm', '{calm}', '(calm)')")
	require.Contains(t, takeSent(db), `t:calm INSERT {"id": 2, "mood": "calm", "pair": "(calm)", "moods": ["calm"]}`)
	require.False(t, pgtest.Value[bool](db, "select is_called from borrowed"))
}

func TestAWatchLeavesTheTopicSettingAsItWas(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role := db.NewRole("app", "")
	db.Exec(`create table items (id int primary key); alter table items owner to ` + role + `;
		create policy sends on realtime.messages for insert to ` + role + ` with check (realtime.topic() like 'item:%'); select realtime.watch('items', 'item:{id}')`)
	conn := db.Conn()
	run(t, conn, "begin; insert into items values (1)")
	require.Nil(t, ask[*string](t, conn, "select realtime.topic()"))
	run(t, conn, "set local realtime.topic = 'mine'; insert into items values (2)")
	require.Equal(t, "mine", ask[string](t, conn, "select realtime.topic()"))
	run(t, conn, "commit")
	require.Len(t, takeSent(db), 2)
}

func TestTriggersTakeNoPredicateLocksOfTheirOwn(t *testing.T) {
	t.Parallel()
	// Serializable transactions fail for what they have read, so the same reads mean the same failures.
	const locks = `select array(select concat_ws(' ', relation::regclass, locktype, page, tuple) from pg_locks
		where mode = 'SIReadLock' and pid = pg_backend_pid() and relation <> 'realtime.watch_definitions'::regclass
			and relation not in (select indexrelid from pg_index where indrelid = 'realtime.watch_definitions'::regclass) order by 1)`
	var held [][]string
	for _, setup := range []string{"", "select realtime.watch('items'), realtime.enable_changes('items')"} {
		db := pgtest.New(t)
		db.Exec("create table items (id int primary key, n int); insert into items values (1), (2), (3); analyze items;" + setup)
		conn := db.Conn()
		run(t, conn, `begin isolation level serializable; insert into items values (4); insert into items values (1) on conflict (id) do update set n = 1;
			delete from items where ctid in ('(0,2)', '(0,4)'); update items set id = 9 where ctid = '(0,3)';
			insert into items select generate_series(10, 200); insert into items select generate_series(10, 200) on conflict (id) do update set n = 1`)
		held = append(held, ask[[]string](t, conn, locks))
		run(t, conn, "commit")
	}
	require.Equal(t, held[0], held[1])
}

func TestDroppingTheSchemaFailsNoWrite(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec("select realtime.watch('items', condition => 'id > 0'), realtime.enable_changes('items')")
		open := db.Conn()
		const writes = "insert into items values (1); update items set id = 2; delete from items; truncate items"
		run(t, open, writes)
		db.Exec("drop schema realtime cascade")
		run(t, open, writes)
		require.Empty(t, warningsOf(t, db, writes))
		expectSent(t, db.Install(), "insert into items values (1)", `public:items INSERT {"id": 1, "note": null, "room": null}`)
		require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.watches where problem is null"))
	})
}

func TestAnOldSnapshotIsToldFromAnAlterationThatWasRolledBack(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (id int primary key, note text, secret text);
		select realtime.watch('items', 't', columns => '{note}', condition => 'id > 0')`)
	conn := db.Conn()
	run(t, conn, "begin; alter table items add extra int, alter id type bigint; rollback")
	run(t, conn, "begin isolation level repeatable read; insert into items values (1, 'shown', 'hush'); commit")
	require.Equal(t, []string{`t INSERT {"note": "shown"}`}, takeSent(db))

	run(t, conn, "begin isolation level repeatable read; select 1")
	db.Exec("alter table items rename note to remark; alter table items rename secret to note")
	run(t, conn, "insert into items values (2, 'shown', 'hush'); commit")
	require.Equal(t, []string{`t INSERT {"remark": "shown"}`}, takeSent(db))
}

func TestWatchingGivesNobodyARight(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role, other := db.NewRole("app", ""), db.NewRole("other", "")
	app := db.As(role)
	db.Exec("grant create on schema public to public; alter default privileges grant all on functions to " + other)
	app.Exec(`create table items (id int, mood text); grant all on items to public;
		create type mood as enum ('calm');
		create function who(mood) returns json language sql return to_json(current_user);
		create cast (mood as json) with function who; alter table items alter mood type mood using null`)

	require.ErrorContains(t, db.As(other).Try("select realtime.watch('items')"), "must be owner")
	require.Contains(t, postgresError(t, app.Try("select realtime.watch('items')")).Hint, "allow_send")
	db.Exec("select realtime.allow_send($1)", role)
	db.Exec("select realtime.watch('items', 't', condition => 'current_user = ''" + role + "''')")
	expectSent(t, db, "insert into items values (1, 'calm')", `t INSERT {"id": 1, "mood": "`+role+`"}`)
	require.False(t, pgtest.Value[bool](db, "select has_function_privilege($1, function, 'execute') from realtime.generated_triggers", other))
	require.ErrorContains(t, db.As(other).Try("select realtime.unwatch('items')"), "must be owner")
	require.Error(t, app.Try("select realtime.pause()"))

	db.Exec("create table given (mood mood); select realtime.watch('given'); alter table given owner to " + role)
	expectSent(t, db, "insert into given values ('calm')", `public:given INSERT {"mood": "calm"}`)
	app.Exec("select realtime.watch('given', 't')")
	expectSent(t, db, "insert into given values ('calm')", `t INSERT {"mood": "`+role+`"}`)

	db.Exec("create table base (); create table child (mood mood) inherits (base); select realtime.watch('base'); alter table child owner to " + role)
	expectSent(t, db, "insert into child values ('calm')", "public:base INSERT {}")

	// A new owner could make the condition resolve to a function of its own.
	db.Exec(`create table judged (n int); create function passes(bigint) returns bool language sql return true;
		select realtime.watch('judged', 'j', condition => 'passes(n)')`)
	expectSent(t, db, "insert into judged values (1)", `j INSERT {"n": 1}`)
	db.Exec("alter table judged owner to " + other)
	db.As(other).Exec("create function passes(int) returns bool language sql return false")
	expectSent(t, db, "insert into judged values (2)", `j INSERT {"n": 2}`)
	db.As(other).Exec(`create type number as enum ('one'); create function to_bigint(number) returns bigint language sql return 1;
		create cast (number as bigint) with function to_bigint; alter table judged alter n type number using null`)
	require.Contains(t, warningsOf(t, db, "insert into judged values ('one')")[0], "new owner")
	require.Empty(t, takeSent(db))
}
