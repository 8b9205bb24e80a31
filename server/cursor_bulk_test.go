//go:build unix

package server_test

import "testing"

func TestNoCommitComesInTheMiddleOfAHugeTransaction(t *testing.T) {
	db, node := start(t)
	orders, chat := node.Dial(v2), node.Dial(v2)
	resumeWithCommits(orders, "orders", "")
	resumeWithCommits(chat, "chat", "")
	orders.Expect("pgcast:commit")
	chat.Expect("pgcast:commit")
	commit := db.Begin("select realtime.send('{}', 'first', 'orders');" + hugeFiller + "select realtime.send('{}', 'last', 'orders')")
	commitUnseen(db, node, commit, "select realtime.send('{}', 'hello', 'chat')")

	chat.ExpectBroadcast("hello")
	chat.Expect("pgcast:commit")
	orders.ExpectBroadcast("first")
	orders.ExpectBroadcast("last")
	orders.Expect("pgcast:commit")
}
