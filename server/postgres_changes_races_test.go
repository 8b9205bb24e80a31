package server_test

import (
	"testing"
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
