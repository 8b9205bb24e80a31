package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

const watchedItems = `create table items (id int primary key, room text); grant select on items to anon;
	select realtime.watch('items', 'room:{room}:items'), realtime.enable_changes('items');`

func TestAReloadReachesTheTopicsThatFitAndResumesAcrossIt(t *testing.T) {
	db, node := start(t)
	db.Exec(watchedItems)
	bystander := node.Dial(v2)
	bystander.Join("room:a:chat", apptest.SecretKey, private)
	bystander.Join("room:a:items", "", nil)
	elsewhere := resume(node.Dial(v2), "room:a:chat", "").Get("response.cursor")

	for _, change := range []string{
		"truncate items",
		"select realtime.pause('items'); insert into items values (1, 'a'); select realtime.unpause('items')",
		"alter table items disable trigger user; delete from items; alter table items enable trigger user",
		"alter table items rename to old_items; create table items (id int primary key, room text)",
	} {
		s := node.Dial(v2)
		before := resume(s, "room:a:items", "").Get("response.cursor")
		db.Exec(change)
		reply := resume(node.Dial(v2), "room:a:items", before)
		require.Equal(t, "true", reply.Get("response.gap"), change)
		expectRejoin(t, s, "MessagesMissed")
		require.Equal(t, "false", resume(node.Dial(v2), "room:a:items", reply.Get("response.cursor")).Get("response.gap"), change)
	}
	require.Equal(t, "false", resume(node.Dial(v2), "room:a:chat", elsewhere).Get("response.gap"))
	bystander.Sync()
}

func TestAReloadThatCommitsLateIsAGapToo(t *testing.T) {
	db, node := start(t)
	db.Exec(watchedItems)
	commit := db.Begin("truncate items")
	sendPrivate(db, "other", "later")
	before := resume(node.Dial(v2), "room:a:items", "").Get("response.cursor")
	commit()
	require.Equal(t, "true", resume(node.Dial(v2), "room:a:items", before).Get("response.gap"))
}

func TestANodeNoticesADroppedTableByItself(t *testing.T) {
	db, node := start(t)
	db.Exec(watchedItems)
	watcher, follower := node.Dial(v2), follow(t, node, "", object{"table": "items"})
	watcher.Join("room:a:items", apptest.SecretKey, private)
	db.Exec("drop table items; create table items (id int primary key, room text); grant select on items to anon")
	expectRejoin(t, watcher, "MessagesMissed")
	expectRejoin(t, follower, "MessagesMissed")
}
