package sql_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/sql"
)

// takeSent removes the stored messages, and returns each as "topic event old_record record".
func takeSent(db *pgtest.DB) []string {
	return pgtest.Value[[]string](db, `with taken as (delete from realtime.messages returning *) select array(
		select concat_ws(' ', topic, event, payload ->> 'old_record', payload ->> 'record') from taken order by seq)`)
}

func expectSent(t *testing.T, db *pgtest.DB, statements string, want ...string) {
	t.Helper()
	db.Exec(statements)
	require.Equal(t, append([]string{}, want...), takeSent(db), statements)
}

// eachLayout runs a test on a table items(id, room, note), once for each way of laying it out.
func eachLayout(t *testing.T, test func(*testing.T, *pgtest.DB)) {
	t.Parallel()
	const table = "create table items (id int primary key, room text, note text)"
	for name, create := range map[string]string{
		"plain":       table,
		"partitioned": table + " partition by range (id); create table items_all partition of items default",
		"inherited":   table + "; create table items_child () inherits (items)",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.Exec(create)
			test(t, db)
		})
	}
}

func TestWatchSendsWhatBroadcastChangesWould(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec(`select realtime.watch('items');
			create function by_hand() returns trigger language plpgsql as $$ begin
				perform realtime.broadcast_changes('by hand', TG_OP, TG_OP, 'items', 'public', NEW, OLD); return null; end $$;
			create trigger by_hand after insert or update or delete on items for each row execute function by_hand();
			insert into items values (1, 'a', null), (2, 'b', 'x'); update items set id = id + 10; delete from items; delete from items`)
		const sent = `select array(select concat(event, private, extension, payload - 'id', payload ->> 'id' = id::text)
			from realtime.messages where topic = $1 order by seq)`
		require.Len(t, pgtest.Value[[]string](db, sent, "public:items"), 6)
		require.Equal(t, pgtest.Value[[]string](db, sent, "by hand"), pgtest.Value[[]string](db, sent, "public:items"))
	})
}

func TestARowThatMovesShowsEachTopicOnlyItsOwnSide(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec(`create function is_shown(note text) returns boolean language sql return note <> 'draft';
			select realtime.watch('items', '{{100%}}:{ ROOM }', columns => '{note}', condition => 'is_shown(items.note) -- why', skip_unchanged => true)`)
		expectSent(t, db, "insert into items values (1, 'a', 'one'), (2, 'a', 'draft'), (3, null, 'nowhere')", `{100%}:a INSERT {"note": "one"}`)
		expectSent(t, db, "update items set id = id + 10")
		expectSent(t, db, "update items set room = 'b', note = 'two' where id = 11", `{100%}:a DELETE {"note": "one"}`, `{100%}:b INSERT {"note": "two"}`)
		require.Equal(t, []string(nil), warningsOf(t, db, "update items set note = 'draft' where id = 12"))
		expectSent(t, db, "update items set note = 'out' where id = 12", `{100%}:a INSERT {"note": "out"}`)
		expectSent(t, db, "update items set note = 'draft' where id = 11", `{100%}:b DELETE {"note": "two"}`)
		expectSent(t, db, "update items set note = 'in' where id = 12", `{100%}:a UPDATE {"note": "out"} {"note": "in"}`)

		db.Exec("update items set room = 'c' where id = 12")
		require.Equal(t, 2, pgtest.Value[int](db, "select count(distinct id) from realtime.messages"))
	})
}

func TestOneRowAndManyGiveTheSameMessages(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table items (id int primary key, room text, note text, secret text)")
	const messages = `with taken as (delete from realtime.messages returning *) select array(
		select concat(topic, event, private, payload - 'id', payload ->> 'id' = id::text) from taken order by seq)`
	for options, count := range map[string]int{
		"'all', private => false": 21,
		"'r:{room}', columns => '{id,note}', condition => $$note <> 'draft'$$, skip_unchanged => true": 16,
	} {
		db.Exec("select realtime.watch('items', " + options + ")")
		var runs [][]string
		for _, ranges := range []string{"values (1, 7)", "select n, n from generate_series(1, 7) n"} {
			for _, write := range []string{
				"insert into items select n, case n when 6 then repeat('x', 1001) else 'a' end, case n when 4 then 'draft' else 'n' end from generate_series(first, last) n",
				`update items set room = case id when 1 then 'b' when 5 then null else room end, secret = 'hush',
					note = case id when 2 then 'm' when 3 then 'draft' when 7 then repeat('x', 3000001) else 'n' end where id between first and last`,
				"delete from items where id between first and last",
			} {
				db.Exec("do $$ declare first int; last int; begin for first, last in " + ranges + " loop " + write + "; end loop; end $$")
			}
			runs = append(runs, pgtest.Value[[]string](db, messages))
		}
		require.Len(t, runs[0], count)
		require.Equal(t, runs[0], runs[1])
	}
}

func TestADeferredTriggersRewriteIsSentLast(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec(`select realtime.watch('items', 't', columns => '{note}');
			create function fill() returns trigger language plpgsql as $$ begin update items set note = 'filled' where id = new.id; return null; end $$;
			create constraint trigger fill after insert on items initially deferred for each row execute function fill()`)
		expectSent(t, db, "insert into items values (1, 'a', 'blank')", `t INSERT {"note": "blank"}`, `t UPDATE {"note": "blank"} {"note": "filled"}`)
	})
}

func TestWatchSeesEveryWayOfWriting(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	writer := db.NewRole("writer", "")
	db.Exec(`create schema "My $body$ Schema"; create table "My $body$ Schema"."it's" ("The ""Id""" int unique, r int, source int);
		select realtime.watch('"My $body$ Schema"."it''s"', 't:{The "Id"}', columns => '{r}', private => false);
		grant usage on schema "My $body$ Schema" to ` + writer + `; grant all on "My $body$ Schema"."it's" to ` + writer)
	output, err := psql(db.As(writer), `set search_path = "My $body$ Schema";
copy "it's" from stdin;
1	10	0
\.
insert into "it's" values (1, 11), (2, 20) on conflict ("The ""Id""") do update set r = excluded.r;
merge into "it's" using (values (1), (2), (3)) v(n) on n = "The ""Id""" when matched and n = 1 then delete
  when matched then update set r = 21 when not matched then insert values (n, 30);`)
	require.NoError(t, err, output)
	require.False(t, pgtest.Value[bool](db, "select bool_or(private) from realtime.messages"))
	require.ElementsMatch(t, []string{
		`t:1 INSERT {"r": 10}`, `t:1 UPDATE {"r": 10} {"r": 11}`, `t:2 INSERT {"r": 20}`,
		`t:1 DELETE {"r": 11}`, `t:2 UPDATE {"r": 20} {"r": 21}`, `t:3 INSERT {"r": 30}`,
	}, takeSent(db))
}

func TestWatchCoversPartitionsAndChildrenUnderTheParentsName(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table parts (id int) partition by list (id); select realtime.watch('parts', 'p');
		create table parts_1 partition of parts for values in (1); create table parts_2 partition of parts for values in (2);
		create table base (id int); select realtime.watch('base', 'b'); create table child () inherits (base)`)
	require.Equal(t, "it has gained a child", pgtest.Value[string](db, "select problem from realtime.watches where topic = 'b'"))
	require.ErrorContains(t, db.Try("select realtime.watch('parts_1')"), "covered by the triggers of its parent")
	db.Exec("select realtime.watch('base', 'b'); insert into parts_1 values (1); update parts set id = 2; insert into child values (3)")
	require.Equal(t, []string{"base", "parts"}, pgtest.Value[[]string](db, "select array_agg(distinct payload ->> 'table') from realtime.messages"))
	require.Equal(t, []string{`p INSERT {"id": 1}`, `p DELETE {"id": 1}`, `p INSERT {"id": 2}`, `b INSERT {"id": 3}`}, takeSent(db))
	require.Equal(t, 2, pgtest.Value[int](db, "select count(*) from realtime.watches where problem is null"))
	expectSent(t, db, "select realtime.unwatch('parts'), realtime.unwatch('base'); delete from parts; delete from base")
	require.Zero(t, pgtest.Value[int](db, `select count(*) from pg_proc where proname like 'pgcast\_%'`))
}

func TestABulkUpdatePairsItsRows(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table numbers (n int); insert into numbers select generate_series(1, 20000); select realtime.watch('numbers');
		set local work_mem = '64kB'; update numbers set n = n where n = 0; update numbers set n = -n where n = 1; update numbers set n = -n where n > 1`)
	require.Equal(t, 20000, pgtest.Value[int](db, `select count(*) from realtime.messages
		where (payload #> '{old_record,n}')::int = seq and (payload #> '{record,n}')::int = -seq`))
}

func TestNoAlterTableFailsAWriteOrWidensTheList(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec(`alter table items add secret text default 'hush', add rank int default 1;
			select realtime.watch('items', 'r:{room}', '{INSERT}', '{id,note}', 'rank > 0')`)
		expectSent(t, db, "insert into items values (1, 'a', 'n'); alter table items add extra int, alter note type int using 0, alter rank type bigint;"+
			"insert into items values (2, 'a', 7); update items set note = 8", `r:a INSERT {"id": 1, "note": "n"}`, `r:a INSERT {"id": 2, "note": 7}`)
		expectSent(t, db, `alter table items rename note to remark; alter table items rename secret to note; alter table items rename room to place;
			alter table items rename rank to level; alter table items rename to things; insert into things values (3, 'a', 7)`, `r:a INSERT {"id": 3, "remark": 7}`)
		require.Contains(t, pgtest.Value[string](db, "select notice from realtime.watches where problem is null"), `its column "note" was renamed to "remark"`)
		expectSent(t, db, "alter table things drop remark; alter table things owner to "+db.NewRole("heir", "")+"; insert into things values (4, 'a')", `r:a INSERT {"id": 4}`)

		require.Contains(t, warningsOf(t, db, "insert into things values (5, repeat('x', 5000))")[0], "topic is over 1000 bytes")
		require.Contains(t, warningsOf(t, db, "alter table things drop level; insert into things values (6, 'a')")[0], "its condition failed")
		require.Contains(t, warningsOf(t, db, "alter table things drop place; insert into things values (7)")[0], "a column of its topic is gone")
		require.Empty(t, takeSent(db))
		require.Equal(t, 7, pgtest.Value[int](db, "select count(*) from things"))
	})
}

func TestAWriterNoticesWhatAnotherSessionAltered(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		writer := db.Conn()
		db.Exec("create schema elsewhere; alter table items add rank int")
		for _, step := range []struct{ alter, table, want string }{
			{"", "items", `public.items {"note": "shown"}`},
			{"alter table items alter rank type numeric", "items", `public.items {"note": "shown"}`},
			{"alter table items rename note to remark; alter table items rename room to note", "items", `public.items {"remark": "shown"}`},
			{"alter table items rename note to room; alter table items rename remark to note", "items", `public.items {"note": "shown"}`},
			{"alter table items set schema elsewhere", "elsewhere.items", `elsewhere.items {"note": "shown"}`},
			{"select realtime.watch('elsewhere.items', columns => '{note}')", "elsewhere.items", `elsewhere.items {"note": "shown"}`},
			{"alter schema elsewhere rename to away", "away.items", `away.items {"note": "shown"}`},
		} {
			db.Exec(cmp.Or(step.alter, "select realtime.watch('items', operations => '{insert}', columns => '{note}', condition => 'rank > 0')"))
			_, err := writer.Exec(t.Context(), "truncate realtime.messages, "+step.table+"; insert into "+step.table+" values (1, 'hush', 'shown', 1)")
			require.NoError(t, err)
			require.Equal(t, step.want, pgtest.Value[string](db, `select concat(payload ->> 'schema', '.', payload ->> 'table', ' ', payload -> 'record')
				from realtime.messages`), step.alter)
		}
	})
}

func TestRenamingAParentFailsNoWriteToItsPartition(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table parts (id int) partition by list (id); create table parts_all partition of parts default;
		select realtime.enable_changes('parts')`)
	writer := db.Conn()
	_, err := writer.Exec(t.Context(), "insert into parts_all values (1)")
	require.NoError(t, err)

	// The writer learns of the new name in the middle of its trigger, when it gets this lock.
	commit := db.Begin("lock realtime.signals; alter table parts rename to pieces")
	written := make(chan error)
	go func() {
		_, err := writer.Exec(t.Context(), "insert into parts_all values (2)")
		written <- err
	}()
	db.Await("select exists (select from pg_locks where pid = $1 and not granted)", writer.PgConn().PID())
	commit()
	require.NoError(t, <-written)
	require.Equal(t, "public.pieces", pgtest.Value[string](db, "select topic from realtime.signals order by seq desc limit 1"))
}

func TestWatchReachesATransactionWithAnOlderSnapshot(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		conn := db.Conn()
		_, err := conn.Exec(t.Context(), "begin isolation level repeatable read; select 1")
		require.NoError(t, err)
		db.Exec("select realtime.watch('items', 't', columns => '{id}')")
		_, err = conn.Exec(t.Context(), "insert into items values (1); commit")
		require.NoError(t, err)
		require.Equal(t, "items", pgtest.Value[string](db, "select payload ->> 'table' from realtime.messages"))
	})
}

func TestWatchSurvivesADumpAndLeavesWithTheUninstall(t *testing.T) {
	t.Parallel()
	db, restored := pgtest.New(t), pgtest.Empty(t)
	db.Exec(`create table items (gone int, id int, secret text); alter table items drop gone; create table dropped ();
		select realtime.watch('items', 'i:{id}', columns => '{id}'), realtime.watch('dropped'); drop table dropped`)
	output, err := psql(restored, pgDump(t, db))
	require.NoError(t, err, output)
	expectSent(t, restored, "insert into items values (1, 'hush')", `i:1 INSERT {"id": 1}`)

	restored.Exec(sql.UninstallScript())
	restored.Exec("insert into items values (2)")
	require.Zero(t, pgtest.Value[int](restored, `select (select count(*) from pg_publication) + count(*) from pg_proc where proname like 'pgcast\_%'`))
}

func TestARestoreThatReusesTheTablesOidWidensNoList(t *testing.T) {
	t.Parallel()
	// New clusters hand out the same oids.
	first, second := pgtest.Cluster(t, nil), pgtest.Cluster(t, nil)
	first.Exec("create table items (gone int, id int, secret text); alter table items drop gone")
	second.Exec("create table items (id int, secret text)")
	first.Install().Exec("select realtime.watch('items', 't', '{insert}', '{id}')")
	second.Install().Exec(pgtest.Value[string](first,
		"select pg_get_functiondef(tgfoid) || ';' || pg_get_triggerdef(oid) from pg_trigger where tgname = '~pgcast_watch:default'"))
	const oid = "select 'items'::regclass::oid"
	require.Equal(t, pgtest.Value[uint32](first, oid), pgtest.Value[uint32](second, oid))
	expectSent(t, second, "insert into items values (1, 'hush')", `t INSERT {"id": 1}`)
}

func TestWatchNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table items (id int); create view seen as table items")
	for arguments, want := range map[string]string{
		"null":                                 "is NULL",
		"'seen'":                               "not a table",
		"'realtime.messages'":                  "not a table",
		"'items', ''":                          "1 to 1000 bytes",
		"'items', 'a:{nope}'":                  `no column "nope"`,
		"'items', 'a:{id'":                     "stray {",
		"'items', operations => '{truncate}'":  "operations must be",
		"'items', operations => null":          "operations must be",
		"'items', columns => '{}'":             "empty",
		"'items', columns => '{id,null}'":      "no column",
		"'items', condition => 'new.id > 1'":   "condition is not valid",
		"'items', condition => 'id'":           "must be type boolean",
		"'items', condition => 'id = ''one'''": "invalid input syntax",
		"'items', private => null":             "true or false",
	} {
		require.ErrorContains(t, db.Try("select realtime.watch("+arguments+")"), want, arguments)
	}
	require.False(t, pgtest.Value[bool](db, "select realtime.unwatch('items')"))
}
