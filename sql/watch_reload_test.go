package sql_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// takeReloads removes the watches' reloads, and returns their number.
func takeReloads(db *pgtest.DB) int {
	return pgtest.Value[int](db, "with taken as (delete from realtime.signals where kind = 'reload' returning 1) select count(*) from taken")
}

func TestWhatEventsCannotDescribeBecomesAReload(t *testing.T) {
	t.Parallel()
	const table = "create table items (id int primary key, room text, note text) partition by range (id);"
	const both, neither = "watch changes", ""
	db := pgtest.New(t)
	for _, c := range []struct{ change, told, problem, notice string }{
		{"truncate items", both, "", ""},
		{"truncate items_all", both, "", ""},
		{"select realtime.pause('items'), realtime.unpause('items')", both, "", ""},
		{"select realtime.pause(), realtime.unpause()", both, "", ""},
		{"drop table items", both, "its table is gone", ""},
		{"drop table items;" + table, both, "dropped and made again", ""},
		{"drop table items;" + table + "select realtime.watch('items', 'r:{room}'), realtime.enable_changes('items')", both, "", ""},
		{"alter table items rename to things", both, "", "renamed from public.items"},
		{"alter table items rename to things;" + table, both, "another table is now called public.items", "renamed"},
		{"alter table items disable trigger user", both, "disabled", ""},
		{"alter table items_all disable trigger user; alter table items_all enable trigger user", both, "", "do not fire for replicated writes"},
		{"alter publication supabase_realtime drop table items; alter publication supabase_realtime add table items", "changes", "", ""},
		{"alter table items drop room, add room text", both, `its column "room" was dropped`, "slower"},
		{"alter table items alter note type text using 'x'", both, "", ""},
		{"alter table items add rank int default 1", both, "", ""},
		{"alter table items detach partition items_all", both, "", ""},
		{"create table part (like items); alter table items attach partition part for values from (5) to (6)", both, "", ""},
		{"create table brief partition of items for values from (5) to (6); insert into items values (5, 'a'); drop table brief", both, "", ""},
		{"create table brief (like items); alter table items attach partition brief for values from (5) to (6);" +
			"insert into items values (5, 'a'); alter table items detach partition brief; drop table brief", both, "", ""},
		{"alter table items detach partition items_all; delete from items_all; alter table items attach partition items_all default", both, "", ""},
		{"alter table items rename to things; insert into things values (2, 'a'); alter table things rename to items", both, "", ""},
		{"alter table items rename note to remark; insert into items values (2, 'a'); alter table items rename remark to note", both, "", ""},
		{"alter table items add rank int default 1; insert into items values (2, 'a'); alter table items drop rank", both, "", ""},
		{"insert into items values (2, 'a')", neither, "", ""},
		{"select realtime.watch('items', 'r:{room}', condition => 'id > 1')", "watch", "", ""},
		{`drop trigger "~pgcast_watch:default" on items`, "watch", "its triggers are gone", ""},
		{"select realtime.watch('items', 'r:{room}'), realtime.enable_changes('items')", neither, "", ""},
		{"alter table items add extra int; create index on items (room); grant select (id) on items to anon; analyze items", neither, "", ""},
		{"vacuum full items", neither, "", ""},
	} {
		db.Exec(`drop table if exists items, things, items_all; truncate realtime.watch_definitions;` + table + `
			create table items_all partition of items default; insert into items values (1, 'a');
			alter publication supabase_realtime add table items; select realtime.watch('items', 'r:{room}'), realtime.enable_changes('items');
			select realtime._review_watches(); truncate realtime.signals`)
		db.Exec(c.change)
		status := pgtest.Value[[]string](db, "select array[coalesce(problem, ''), coalesce(notice, '')] from realtime.watches")
		for i, want := range []string{c.problem, c.notice} {
			require.Contains(t, status[i], want, c.change)
			require.Equal(t, want == "", status[i] == "", "%s: %s", c.change, status[i])
		}
		for _, want := range []string{c.told, neither} {
			db.Exec("select realtime._review_watches()")
			require.Equal(t, want, pgtest.Value[string](db, `with taken as (delete from realtime.signals returning *) select concat_ws(' ',
				case when bool_or(payload -> 'private' = 'true' and 'r:a' ~ (payload ->> 'pattern') and 's:a' !~ (payload ->> 'pattern')) then 'watch' end,
				case when bool_or(payload = '{"type": "GAP"}' and topic = 'public.items') then 'changes' end) from taken`), c.change)
			db.Exec("truncate realtime.ended_pauses")
		}
	}
}

func TestALiveWatchReloadsWhenTheKeyOrTheShapeOfItsRowsChanges(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for change, reloads := range map[string]int{
		"alter table items drop constraint items_pkey, add primary key (id, room)":               1,
		"alter table items drop constraint items_pkey":                                           1,
		"alter table items add extra int":                                                        1,
		"alter type mood rename value 'calm' to 'quiet'":                                         1,
		"alter type tag rename value 'bug' to 'fault'":                                           1,
		"alter type shade rename value 'dark' to 'dim'":                                          1,
		"alter type look add attribute size int":                                                 1,
		"alter type look rename attribute shade to tone":                                         1,
		"alter type mood rename value 'calm' to 'x'; alter type mood rename value 'x' to 'calm'": 1,
		"alter type mood add value 'tense'":                                                      0,
		"create unique index on items (room); reindex table items":                               0,
	} {
		db.Exec(`drop table if exists items; drop type if exists mood, tag, look, shade; create type mood as enum ('calm'); create type tag as enum ('bug');
			create type shade as enum ('dark'); create type look as (shade shade);
			create table items (id int primary key, room text not null, mood mood, tags tag[], looks look[]);
			select realtime.watch('items', live => true); select realtime._review_watches(); truncate realtime.signals`)
		db.Exec(change)
		db.Exec("select realtime._review_watches()")
		require.Equal(t, reloads, takeReloads(db), change)
	}
}

func TestAPartitionThatIsNewerThanTheWatchCannotBeTruncatedUnnoticed(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table items (id int) partition by range (id); select realtime.watch('items'); create table items_all partition of items default")
	db.Exec("select realtime._review_watches(); truncate realtime.signals")
	db.Exec("truncate items_all; select realtime._review_watches()")
	require.Equal(t, 1, takeReloads(db))
}

func TestAWriteAmongUnrecordedPartitionsIsReportedOnceForEachTransaction(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table items (id int) partition by list (id); create table one partition of items for values in (1); select realtime.watch('items', 't')")
	const reports = "select count(*) from realtime.reloads where private is null"
	writer := db.Conn()
	run(t, writer, "insert into items values (1)")
	require.Zero(t, pgtest.Value[int](db, reports))

	db.Exec("create table two partition of items for values in (2)")
	run(t, writer, "begin; savepoint s; insert into items values (2); rollback to s; insert into items values (2), (1), (2); commit")
	require.Equal(t, 1, pgtest.Value[int](db, reports))
	run(t, writer, "begin; insert into items values (2)")
	db.Exec("select realtime._review_watches()")
	require.Equal(t, 1, takeReloads(db))
	run(t, writer, "commit; insert into items values (2)")
	require.Equal(t, 1, pgtest.Value[int](db, reports))
	db.Exec("select realtime._review_watches()")
	require.Zero(t, takeReloads(db), "the partition is still there")
	require.Zero(t, pgtest.Value[int](db, reports))
}

func TestAResumeNoticesAPartitionThatCameAndWent(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"read committed", "repeatable read", "serializable"} {
		db := pgtest.New(t)
		owner := db.NewRole("owner", "")
		db.Exec("create table items (id int) partition by list (id); alter table items owner to " + owner)
		db.Exec("select realtime.allow_send($1), realtime.watch('items', 't')", owner)
		writer := db.Conn()
		for range 2 {
			run(t, writer, "begin isolation level "+level+"; select 1")
			db.Exec("create table brief partition of items default")
			run(t, writer, "insert into items values (1); commit")
			db.Exec("drop table brief; select realtime._review_topic('t', true)")
			require.Equal(t, 1, takeReloads(db), level)
		}
	}
}

func TestAWatchWhoseTableIsGoneCanBeMadeAgainOrRemoved(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const create = "create table items (id int, room text);"
	db.Exec(create + `select realtime.watch('items', 'r:{room}', '{insert}', '{id}', $$room <> 'it''s'$$, false, true, 'x'); drop table items;` + create)
	db.Exec(pgtest.Value[string](db, "select fix from realtime.watches"))
	require.Equal(t, "items r:{room} {insert} {id} room <> 'it''s' f t x", pgtest.Value[string](db,
		`select concat_ws(' ', "table", topic, operations, columns, condition, private, skip_unchanged, name, problem, notice) from realtime.watches`))
	db.Exec("drop table items")
	require.True(t, pgtest.Value[bool](db, "select realtime.unwatch('items', 'x')"))
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.watches"))
	require.ErrorContains(t, db.Try("select realtime.unwatch('items', 'x')"), "does not exist")
}

func TestTheSameMigrationGivesTheSameDump(t *testing.T) {
	t.Parallel()
	var dumps []string
	for _, db := range []*pgtest.DB{pgtest.New(t), pgtest.Cluster(t, nil).Install()} {
		db.Exec(`create type mood as enum ('calm'); create table items (id int primary key, mood mood, at timestamptz);
			select realtime.watch('items', 'm:{mood}', condition => $$at > '2020-01-01'$$), realtime.enable_changes('items')`)
		dumps = append(dumps, pgDump(t, db, "-s", "-n", "public"))
	}
	require.Contains(t, dumps[0], "pgcast_watch")
	require.Equal(t, dumps[0], dumps[1])
}

func TestARestoreKeepsAWatchThatHasFollowedRenames(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (gone int, id int, note text, secret text); alter table items drop gone; select realtime.watch('items', 't', columns => '{note}');
		alter table items rename note to remark; alter table items rename secret to note; alter table items rename to things; select realtime._review_watches()`)
	restored := pgtest.Empty(t)
	output, err := psql(restored, pgDump(t, db))
	require.NoError(t, err, output)
	expectSent(t, restored, "insert into things values (1, 'shown', 'hush')", `t INSERT {"remark": "shown"}`)
	expectSent(t, restored.Install(), "delete from things", `t DELETE {"remark": "shown"}`)
}

func TestAnUpgradeConvertsTheTriggersThatItMayAndNamesTheRest(t *testing.T) {
	t.Parallel()
	admin := pgtest.Empty(t)
	ownerRole, memberRole, otherRole := admin.NewRole("owner", "in role pgcast_bridge"), admin.NewRole("member", ""), admin.NewRole("other", "")
	admin.Exec("alter database " + admin.Name + " owner to " + ownerRole + "; grant create on schema public to public; grant " + memberRole + " to " + ownerRole)
	owner, member, other := admin.As(ownerRole), admin.As(memberRole), admin.As(otherRole)
	script, err := os.ReadFile("testdata/format-1.sql")
	require.NoError(t, err)
	owner.Exec(string(script))
	owner.Exec(`select realtime.allow_send($1), realtime.allow_send($2)`, memberRole, otherRole)
	owner.Exec(`create schema "it's, ""odd"""; grant usage on schema "it's, ""odd""" to public;
		create function "it's, ""odd""".passes(n int) returns boolean language plpgsql as 'begin return n > 0; end';
		create table swapped (note text, secret text); select realtime.watch('swapped', 's', columns => '{note}');
		alter table swapped rename note to tmp; alter table swapped rename secret to note; alter table swapped rename tmp to secret;
		create table off (id int); select realtime.watch('off'); alter table off disable trigger user`)
	member.Exec(`set local search_path = "it's, ""odd"""; create table public.base (id int primary key); create table public.child () inherits (public.base);
		select realtime.watch('public.base', 'b:{id}', '{insert,delete}', condition => 'passes(id)', private => false), realtime.enable_changes('public.base')`)
	other.Exec("create table theirs (id int primary key); select realtime.watch('theirs', 'o'), realtime.enable_changes('theirs')")
	refused := admin.As(admin.NewRole("refused", ""))
	refused.Exec("create table sneaked (id int); select realtime.make_capture('sneaked', true)")
	warnings, err := migrate(t, owner, "")
	require.NoError(t, err)
	told := ""
	for _, warning := range warnings {
		told += warning.Message + ". " + warning.Hint + "\n"
	}
	require.Regexp(t, "off keeps .* disabled. They send nothing", told)
	require.Regexp(t, "swapped keeps .* renamed or dropped. They go on working", told)
	owner.FinishUpkeep()
	takeChanges(admin)

	const outdated = "select array(select distinct relation::text from realtime.generated_triggers where outdated order by 1)"
	require.Equal(t, []string{"off", "sneaked", "swapped", "theirs"}, pgtest.Value[[]string](admin, outdated))
	expectSent(t, admin, "insert into child values (0), (1); update base set id = id * 2; insert into theirs values (3); insert into swapped values ('shown', 'hush'); insert into off values (1)",
		`b:1 INSERT {"id": 1}`, `o INSERT {"id": 3}`, `s INSERT {"secret": "shown"}`)
	require.Len(t, takeChanges(admin), 5)
	refused.Exec("insert into sneaked values (1)")
	require.Empty(t, takeChanges(admin))
	require.ErrorContains(t, refused.Try("select realtime.make_capture('sneaked', true)"), "permission denied")

	for _, fix := range pgtest.Value[[]string](admin, `select array(select fix from realtime._sending_tables() where "table" = 'public.theirs' and notice ~ 'earlier version')`) {
		other.Exec(fix)
	}
	require.Equal(t, []string{"off", "sneaked", "swapped"}, pgtest.Value[[]string](admin, outdated))
	expectSent(t, admin, "delete from theirs", `o DELETE {"id": 3}`)
	require.Equal(t, []string{`DELETE {"id": 3}`}, takeChanges(admin))
}

func TestARefreshMakesAnAlteredWatchFastAgainAndWidensNoList(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec(`alter table items add secret text; select realtime.watch('items', 'r:{room}', columns => '{id,note}', condition => 'id > 0');
			alter table items rename note to remark; alter table items rename secret to note; alter table items alter room type int using 0;
			select realtime._review_watches()`)
		takeReloads(db)
		require.Contains(t, pgtest.Value[string](db, "select notice from realtime.watches"), "slower")
		db.Exec("select realtime._refresh_triggers()")
		require.Equal(t, `its column "note" was renamed to "remark"`, pgtest.Value[string](db, "select notice from realtime.watches"))
		require.Zero(t, takeReloads(db))

		conn := db.Conn()
		run(t, conn, "begin; set local track_functions = pl; insert into items values (1, 7, 'shown', 'hush')")
		require.Equal(t, []string{"_keep_order"}, ask[[]string](t, conn,
			"select array(select funcname::text from pg_stat_xact_user_functions where funcname in ('_keep_order', '_read_change'))"))
		run(t, conn, "commit")
		require.Equal(t, []string{`r:7 INSERT {"id": 1, "remark": "shown"}`}, takeSent(db))
	})
}

func TestARefreshLeavesAloneAWatchWhoseTableHasANewOwner(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (id int); select realtime.watch('items', 'i:{id}');
		alter table items owner to ` + db.NewRole("heir", "") + `; alter table items rename id to n; select realtime._refresh_triggers()`)
	require.Contains(t, pgtest.Value[string](db, "select notice from realtime.watches"), "slower")
}
