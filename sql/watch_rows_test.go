package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// takeChanges removes the captured changes, and returns each as "type old new".
func takeChanges(db *pgtest.DB) []string {
	return pgtest.Value[[]string](db, `with taken as (delete from realtime.signals where kind = 'change' returning *) select array(
		select concat_ws(' ', payload ->> 'type', payload ->> 'old', payload ->> 'new') from taken where payload ->> 'type' <> 'GAP' order by seq)`)
}

func TestCascadesAreSentInOrderAndOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table users (id int primary key);
		create table tasks (id int primary key, author int references users on delete cascade, assignee int references users on delete set null);
		insert into users values (1), (2); insert into tasks values (7, 2, 1); select realtime.watch('tasks', 't', columns => '{id,assignee}')`)
	expectSent(t, db, "delete from users", `t UPDATE {"id": 7, "assignee": 1} {"id": 7, "assignee": null}`, `t DELETE {"id": 7, "assignee": null}`)
}

func TestTheFinalValueIsRepeatedOnlyAfterANestedStatement(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec("select realtime.watch('items', 't', columns => '{note}')")
		expectSent(t, db, `insert into items values (1, 'a', 'x'); insert into items values (1) on conflict (id) do update set note = 'y';
			select from items for update; update items set note = 'z'; delete from items; insert into items values (1, 'a', 'w')`,
			`t INSERT {"note": "x"}`, `t UPDATE {"note": "x"} {"note": "y"}`, `t UPDATE {"note": "y"} {"note": "z"}`, `t DELETE {"note": "z"}`, `t INSERT {"note": "w"}`)
		db.Exec(`create function fill() returns trigger language plpgsql as $$ begin update items set note = 'filled' where id = new.id; return null; end $$;
			create trigger zzz_fill after insert on items for each row execute function fill()`)
		expectSent(t, db, "insert into items values (2, 'a', 'blank')",
			`t UPDATE {"note": "blank"} {"note": "filled"}`, `t INSERT {"note": "blank"}`, `t UPDATE {"note": "blank"} {"note": "filled"}`)
	})
}

func TestKeysThatTradePlacesEndRight(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table seats (id int primary key deferrable); insert into seats values (1), (2); select realtime.watch('seats', 't')")
	expectSent(t, db, "update seats set id = id + 1", `t UPDATE {"id": 1} {"id": 2}`, `t UPDATE {"id": 2} {"id": 3}`, `t INSERT {"id": 2}`)
}

func TestAFinalValueThatPoliciesHideFromTheOwnerBecomesAReload(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role := db.NewRole("app", "")
	db.Exec(`create table items (id int primary key, note text); alter table items owner to ` + role + `, enable row level security, force row level security;
		select realtime.allow_send('` + role + `'), realtime.watch('items', 't');
		create function fill() returns trigger language plpgsql as $$ begin update items set note = 'filled'; return null; end $$;
		create trigger fill after insert on items for each row execute function fill()`)
	require.Len(t, warningsOf(t, db, "insert into items values (1)"), 1)
	require.Equal(t, 1, takeReloads(db))
}

func TestNoValueFailsAWrite(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create type shape as enum ('arc'); create function to_json_or_raise(shape) returns json language plpgsql as $$ begin raise 'no arcs'; end $$;
		create cast (shape as json) with function to_json_or_raise;
		create table docs (id int primary key, doc json, shape shape);
		select realtime.watch('docs', 'all'), realtime.watch('docs', 'some', columns => '{id}', name => 'some'), realtime.enable_changes('docs')`)
	expectSent(t, db, `insert into docs values (1, '"\u0000"', 'arc')`, `all INSERT {"id": 1, "doc": "\"\\u0000\"", "shape": "arc"}`, `some INSERT {"id": 1}`)
	require.Equal(t, []string{`INSERT {"id": 1, "doc": "\"\\u0000\"", "shape": "arc"}`}, takeChanges(db))
	require.Empty(t, warningsOf(t, db, `update docs set doc = '"\ud83d"'; update docs set doc = '[1e999999]'; update docs set doc = '{"a": 1}', shape = null`))
	require.Len(t, takeSent(db), 6)
	expectSent(t, db, "delete from docs", `all DELETE {"id": 1, "doc": {"a": 1}, "shape": null}`, `some DELETE {"id": 1}`)
}

func TestAColumnThatIsNotSentIsNeitherReadNorStored(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table files (id int primary key, name text, owner text, body bytea); alter table files alter body set storage external;
		insert into files values (1, 'a', 'ann', convert_to(repeat('x', 100000), 'UTF8'));
		alter publication supabase_realtime add table files (id, name);
		select realtime.watch('files', 't', columns => '{id,name}'), realtime.enable_changes('files')`)
	conn := db.Conn()
	const toastReads = "select pg_stat_get_xact_blocks_fetched(reltoastrelid) from pg_class where relname = 'files'"
	run(t, conn, "begin; update files set name = 'b'")
	require.Zero(t, ask[int](t, conn, toastReads))
	run(t, conn, "select md5(body) from files")
	require.NotZero(t, ask[int](t, conn, toastReads))
	run(t, conn, "commit")
	require.Equal(t, []string{`UPDATE {"id": 1, "name": "a"} {"id": 1, "name": "b"}`}, takeChanges(db))

	db.Exec("create policy own on files using (owner = 'ann')")
	run(t, conn, "delete from files")
	require.Equal(t, []string{`DELETE {"id": 1, "name": "b", "owner": "ann"}`}, takeChanges(db), "a policy's column is stored from the next write on")
	require.Contains(t, pgtest.Value[string](db, "select notice from realtime.captured_tables"), "slower")
	db.Exec("select realtime._refresh_triggers()")
	require.Nil(t, pgtest.Value[*string](db, "select notice from realtime.captured_tables"))
}

func TestThePublicationsFilterAndOperationsApplyAtOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table posts (id int primary key, published boolean); alter table posts replica identity full; select realtime.enable_changes('posts')")
	conn := db.Conn()
	for _, step := range []struct {
		alter, write string
		want         []string
	}{
		{"add table posts where (published)", "insert into posts values (1, false), (2, true); update posts set published = not published",
			[]string{`INSERT {"id": 2, "published": true}`, `INSERT {"id": 1, "published": true}`, `DELETE {"id": 2, "published": true}`}},
		{"set (publish = 'insert')", "delete from posts; insert into posts values (3, true), (4, false)", []string{`INSERT {"id": 3, "published": true}`}},
		{"set table posts", "delete from posts; insert into posts values (4, false)", []string{`INSERT {"id": 4, "published": false}`}},
	} {
		db.Exec("alter publication supabase_realtime " + step.alter)
		run(t, conn, step.write)
		require.Equal(t, step.want, takeChanges(db), step.alter)
		db.Exec("select realtime._refresh_triggers()")
	}
}

func TestAnOversizeChangeKeepsItsKeyAndItsSmallColumns(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table docs (id int primary key, title text, body text); insert into docs values (1, 'old', repeat('x', 1600000));
		select realtime.watch('docs', 'doc:{title}', name => 'by title', columns => '{id}'), realtime.watch('docs', 't'), realtime.enable_changes('docs')`)
	warnings := warningsOf(t, db, "update docs set title = repeat('t', 100)")
	require.Len(t, warnings, 1)
	require.NotContains(t, warnings[0], "ttt")
	change := `UPDATE {"id": 1, "title": "old"} {"id": 1, "title": "` + strings.Repeat("t", 100) + `"}`
	require.Equal(t, "payload_too_large", pgtest.Value[string](db, "select payload ->> 'error' from realtime.messages where topic = 't'"))
	require.Contains(t, takeSent(db), "t "+change)
	require.Equal(t, []string{change}, takeChanges(db))
}

func TestNoTwoRowsShareATopicByAccident(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table docs (org text, folder text, day date, id uuid);
		select realtime.watch('docs', 'org:{org}:{folder}', columns => '{folder}'), realtime.watch('docs', '{day}-{id}-{org}.{folder}', name => 'other')`)
	db.Exec(`insert into docs select org, folder, '2027-01-02', gen_random_uuid()
		from (values ('acme', 'eu:hr'), ('acme:eu', 'hr'), ('acme%3Aeu', 'hr'), (e'a.]\\\n', '.')) v(org, folder)`)
	require.Equal(t, []string{"org:acme:eu:hr", "org:acme%3Aeu:hr", "org:acme%253Aeu:hr", "org:a.]\\\n:."},
		pgtest.Value[[]string](db, "select array(select topic from realtime.messages where topic like 'org:%' order by seq)"))
	require.Equal(t, 4, pgtest.Value[int](db, `select count(*) from realtime.messages, realtime.watch_definitions where name = 'other' and topic ~ pattern
		and realtime._topic_values(relation, definition, topic) = array['2027-01-02', payload #>> '{record,id}', payload #>> '{record,org}', payload #>> '{record,folder}']`))
	require.ErrorContains(t, db.Try("select realtime.watch('docs', '{org}{folder}')"), "does not keep its columns apart")
}

func TestAConditionThatRaisesSilencesOneRowAndShowsNoValue(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec("select realtime.watch('items', 't', columns => '{id}', condition => 'note::int > 0')")
		warnings := warningsOf(t, db, "insert into items values (1, 'a', '1'), (2, 'a', 'hush'), (3, 'a', '3')")
		require.Len(t, warnings, 1)
		require.Contains(t, warnings[0], "its condition failed with SQLSTATE 22P02")
		require.NotContains(t, warnings[0], "hush")
		require.Equal(t, []string{`t INSERT {"id": 1}`, `t INSERT {"id": 3}`}, takeSent(db))
	})
}

func TestATableCanHaveSeveralWatches(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec(`select realtime.watch('items', 'room:{room}', columns => '{id}'), realtime.watch('items', 'note:{note}', columns => '{room}', name => 'by "note"')`)
		expectSent(t, db, "insert into items values (1, 'a', 'n')", `note:n INSERT {"room": "a"}`, `room:a INSERT {"id": 1}`)
		require.Equal(t, []string{`by "note"`, "default"}, pgtest.Value[[]string](db, "select array(select name from realtime.watches order by 1)"))
		require.True(t, pgtest.Value[bool](db, "select realtime.unwatch('items')"))
		require.False(t, pgtest.Value[bool](db, "select realtime.unwatch('items', 'other')"))
		expectSent(t, db, "delete from items", `note:n DELETE {"room": "a"}`)
		require.True(t, pgtest.Value[bool](db, `select realtime.unwatch('items'::regclass, name => 'by "note"')`))
		expectSent(t, db, "insert into items values (1, 'a', 'n')")
		require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.watches"))
	})
}
