package server_test

import (
	"testing"

	"pgcast/internal/apptest"
)

const (
	// The first call outlasts the statement timeout, so that a check stays stuck until the test ends it.
	stallsOnce = `create sequence stalls; grant usage on stalls to public;
		create function stalls_once() returns bool language plpgsql as $$ begin
			return nextval('public.stalls') > 1 or pg_sleep(600) is not null;
		exception when query_canceled then
			return pg_sleep(600) is not null;
		end $$;`
	sleepers = " from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep')"
)

func TestAStuckFilterHoldsUpNobodyWhoseFilterIsLookedUp(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + stallsOnce + `alter table notes add gate json;
		create function passes(json, json) returns bool language sql return stalls_once();
		create operator > (leftarg = json, rightarg = json, function = passes)`)
	stuck := follow(t, node, "", object{"table": "notes", "filter": "gate=gt.0"})
	unfiltered, lookedUp := follow(t, node, "", notes), follow(t, node, "", object{"table": "notes", "filter": "id=in.(1,2)"})
	db.Exec("insert into notes (id, gate) values (1, '1')")
	db.Await("select exists (select" + sleepers)

	db.Exec("insert into notes values (2)")
	expectIDs(t, unfiltered, 1, 2)
	expectIDs(t, lookedUp, 1, 2)
	db.Await("select true = any (select pg_terminate_backend(pid)" + sleepers)
	expectIDs(t, stuck, 1, 2)
}

func TestAStuckCheckHoldsUpNoBroadcastOrJoinAndIsRunAgainWhenItsConnectionEnds(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + stallsOnce + "alter table notes enable row level security; create policy p on notes using (stalls_once())")
	s := follow(t, node, "", notes)
	db.Exec("insert into notes values (1)")
	db.Await("select exists (select" + sleepers)

	later := follow(t, node, "", notes)
	sendPublic(db, "db", "not held up")
	s.ExpectBroadcast("not held up")
	later.ExpectBroadcast("not held up")
	db.Await("select true = any (select pg_terminate_backend(pid)" + sleepers)
	db.Exec("insert into notes values (2)")
	expectIDs(t, s, 1, 2)
	expectIDs(t, later, 2)
}

func TestChangesAreReadAgainWhenAConnectionEnds(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes)
	s := follow(t, node, apptest.Token(t, "ann"), notes)
	db.Exec(`create sequence attempts; alter function realtime._describe_captured rename to _describe;
		create function realtime._describe_captured(text, name) returns jsonb language sql return
			case when nextval('public.attempts') > 2 or not pg_terminate_backend(pg_backend_pid()) then realtime._describe($1, $2) end`)
	db.Exec("insert into notes values (1, 'ann'), (2, 'bob')")
	db.Exec("insert into notes values (3, 'ann')")
	expectIDs(t, s, 1, 3)
}

func TestAMigrationsLockDelaysOnlyTheChangesThatNeedItsTable(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `create table shares (subject text); insert into shares values ('ann'); grant select on shares to authenticated;
		alter table notes enable row level security; create policy shared on notes using (realtime.subject() in (select subject from shares));
		create table others (id int); grant select on others to anon; select realtime.enable_changes('others')`)
	waiting, other := follow(t, node, apptest.Token(t, "ann"), notes), follow(t, node, "", object{"table": "others"})
	commit := db.Begin("lock table shares")
	db.Exec("insert into notes values (1); insert into others values (1)")
	expectIDs(t, other, 1)
	// The lock outlasts the time that one check may take.
	db.Await(`select now() - min(xact_start) > '3 seconds' from pg_stat_activity where datname = current_database()`)
	db.Exec("insert into notes values (2); insert into others values (2)")
	expectIDs(t, other, 2)
	commit()
	db.Exec("insert into notes values (3)")
	expectIDs(t, waiting, 1, 2, 3)
}
