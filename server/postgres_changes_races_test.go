package server_test

import (
	"testing"

	"pgcast/internal/apptest"
)

func TestAWriteThatOutlastsItsPauseIsToldOf(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable)
	s := follow(t, node, "", notes)
	for _, table := range []string{"'notes'", "null"} {
		db.Exec("select realtime.pause(" + table + ")")
		commit := db.Begin("insert into notes values (0); delete from notes")
		db.Exec("select realtime.unpause(" + table + ")")
		expectRejoin(t, s, "MessagesMissed")

		early := follow(t, node, "", notes)
		db.Exec("insert into notes values (1)")
		expectIDs(t, early, 1)
		commit()
		// A join does at once what a node otherwise does every 10 seconds.
		s = follow(t, node, "", notes)
		expectRejoin(t, early, "MessagesMissed")
		db.Exec("truncate notes; insert into notes values (2); truncate notes")
		expectIDs(t, s, 2)
	}
}

func TestAValueIsNeverShownUnderAnotherColumnsName(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table people (id int primary key, name text, secret text); grant select (id, name) on people to anon;
		select realtime.enable_changes('people')`)
	for _, alter := range []string{
		"alter table people rename name to spare; alter table people rename secret to name; alter table people rename spare to secret",
		"alter table people drop name, add name text; grant select (name) on people to anon",
	} {
		sockets := []*apptest.Socket{follow(t, node, "", object{"table": "people"}), follow(t, node, "", object{})}
		db.Exec("insert into people values (1); truncate people; alter table people add if not exists extra int")
		for _, s := range sockets {
			expectIDs(t, s, 1)
		}
		db.Exec("insert into people values (2, 'shown', 'hush');" + alter)
		for _, s := range sockets {
			expectRejoin(t, s, "MessagesMissed")
		}
	}
}

func TestAPolicyThatIsReplacedAmidACheckSeesItsColumns(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes + `alter table notes add gate json;
		create function waits(json, json) returns bool language plpgsql as $$ begin
			return pg_advisory_xact_lock_shared(1) is not null;
		exception when query_canceled then
			return pg_advisory_xact_lock_shared(1) is not null;
		end $$;
		create operator > (leftarg = json, rightarg = json, function = waits)`)
	s := follow(t, node, apptest.Token(t, "ann"), object{"table": "notes", "filter": "gate=gt.0"})
	// The filter is tried after the table has been described, and before the policies. Neither policy shows the row.
	open := db.Begin("select pg_advisory_xact_lock(1)")
	db.Exec("insert into notes values (1, 'bob', 'hush', '1')")
	db.Await("select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'advisory')")
	db.Exec("alter policy own on notes using (body is distinct from 'hush')")
	open()
	expectRejoin(t, s, "MessagesMissed")
}
