package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

const asReplica = "set local session_replication_role = replica;"

func TestWritesInTheReplicaRoleAreSent(t *testing.T) {
	eachLayout(t, func(t *testing.T, db *pgtest.DB) {
		db.Exec("select realtime.watch('items', 't', columns => '{id}'), realtime.enable_changes('items')")
		expectSent(t, db, asReplica+"insert into items values (1); truncate items", `t INSERT {"id": 1}`)
		require.Len(t, takeChanges(db), 1)
		require.True(t, reaches(t, db, reloadPatterns, "t"))

		// ENABLE TRIGGER takes ALWAYS away.
		db.Exec("alter table items disable trigger user; alter table items enable trigger user; select realtime._review_watches()")
		takeReloads(db)
		db.Exec("select realtime._refresh_triggers()")
		require.Equal(t, 1, takeReloads(db), "writes may have been missed meanwhile")
		expectSent(t, db, asReplica+"insert into items values (2)", `t INSERT {"id": 2}`)
		require.Len(t, takeChanges(db), 1)
		db.Exec("select realtime._refresh_triggers()")
		require.Zero(t, takeReloads(db))
	})
}

func TestAWatchCanBeMadeWhileItsTableHasDeferredChecks(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (id int primary key, parent int references items initially deferred); insert into items values (1, 1);
		select realtime.watch('items', 't', columns => '{id}')`)
	expectSent(t, db, "insert into items values (2)", `t INSERT {"id": 2}`)
	db.Exec("select realtime._refresh_triggers()")
	expectSent(t, db, asReplica+"insert into items values (3)", `t INSERT {"id": 3}`)
}

func TestAPolicyThatRefusesAReplicatedWritesMessageCausesAReload(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role := db.NewRole("app", "")
	db.Exec(`create table items (id int primary key); alter table items owner to ` + role + `;
		create policy sends on realtime.messages for insert to ` + role + ` with check (realtime.topic() = 'item:1'); select realtime.watch('items', 'item:{id}')`)
	expectSent(t, db, asReplica+"insert into items values (1), (2)", `item:1 INSERT {"id": 1}`)
	require.Equal(t, 1, takeReloads(db))
}

func TestALogicalReplicaHasEachChangeOnce(t *testing.T) {
	t.Parallel()
	for name, tables := range map[string]string{"its own": "table orders", "the publisher's": "all tables"} {
		t.Run(name, func(t *testing.T) {
			primary, replica := logicalPair(t)
			for _, db := range []*pgtest.DB{primary.Install(), replica.Install()} {
				db.Exec("select realtime.watch('orders', 't')")
			}
			primary.Exec("create publication followed for " + tables)
			replica.Exec("create subscription followed connection '" + primary.URL + "' publication followed with (copy_data = false, disable_on_error)")
			primary.Exec("insert into orders values (1); truncate orders")
			primary.Exec("insert into orders values (2); delete from orders; insert into orders values (3)")
			replica.Await("select exists (select from orders where id = 3) or not subenabled from pg_subscription")
			require.Equal(t, []string{`t INSERT {"id": 1}`, `t INSERT {"id": 2}`, `t DELETE {"id": 2}`, `t INSERT {"id": 3}`}, takeSent(replica))
			require.Equal(t, 1, pgtest.Value[int](replica, "select count(*) from realtime.reloads"))
		})
	}
}
