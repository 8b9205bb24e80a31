//go:build unix

package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// hugeFiller makes a transaction huge, with rows for a topic that nobody is on.
const hugeFiller = `insert into realtime.messages (topic, extension, event, payload, private, direct)
	select 'filler', 'broadcast', 'e', '1', true, false from generate_series(1, 30000);`

// commitUnseen commits an open transaction and then runs more statements, so that the node finds all of it in one poll.
func commitUnseen(db *pgtest.DB, node *apptest.Node, commit func(), after string) {
	s := joinAsService(node, "position")
	sendPrivate(db, "position", "past the open transaction")
	s.ExpectBroadcast("past the open transaction")
	thaw := node.Freeze()
	defer thaw()
	commit()
	db.Exec(after)
}

func TestAHugeTransactionDelaysOnlyTheTopicsThatItTouches(t *testing.T) {
	db, node := start(t)
	s := node.Dial(v2)
	s.Join("orders", apptest.SecretKey, private)
	s.Join("chat", apptest.SecretKey, private)
	commit := db.Begin("select realtime.send('{}', 'first', 'orders');" + hugeFiller + "select realtime.send('{}', 'last', 'orders')")
	commitUnseen(db, node, commit, "select realtime.send('{}', 'after', 'orders'), realtime.send('{}', 'hello', 'chat')")

	for _, event := range []string{"first", "hello", "last", "after"} {
		s.ExpectBroadcast(event)
	}
	// Once it has caught up, the topic is in step with the others again.
	for range 3 {
		db.Exec("select realtime.send('{}', 'one', 'orders'), realtime.send('{}', 'two', 'chat')")
		s.ExpectBroadcast("one")
		s.ExpectBroadcast("two")
	}
}

func TestARevocationDeepInAHugeTransactionComesBeforeLaterMessages(t *testing.T) {
	for name, revoke := range map[string]string{
		"alone":      "select realtime.revoke('chat', 'ann')",
		"among many": "select count(realtime.revoke('other:' || n)) from generate_series(1, 1100) n; select realtime.revoke('chat', 'ann')",
	} {
		t.Run(name, func(t *testing.T) {
			db, node := start(t)
			grantByTable(db)
			grant(db, "ann", "chat", "read broadcast")
			ann := node.Dial(v2)
			ann.Join("chat", apptest.Token(t, "ann"), private)
			commitUnseen(db, node, db.Begin(hugeFiller+"delete from grants;"+revoke), "select realtime.send('{}', 'secret', 'chat')")
			expectClosed(t, ann, "permissions")
		})
	}
}

func TestAChangeDeepInAHugeTransactionArrives(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable)
	s := follow(t, node, "", notes)
	commitUnseen(db, node, db.Begin(hugeFiller+"insert into notes values (1)"), "select")
	expectIDs(t, s, 1)
}

func TestANodeMovesPastTheRowsOfAnOpenTransaction(t *testing.T) {
	db, node := start(t)
	s := joinAsService(node, "orders")
	commit := db.Begin(hugeFiller + "select realtime.send('{}', 'last', 'orders')")
	db.Await("select coalesce(max(seq), 0) > 28000 from realtime.signals")
	commit()
	s.ExpectBroadcast("last")
	require.Equal(t, 30001, pgtest.Value[int](db, "select count(*) from realtime.messages"))
}
