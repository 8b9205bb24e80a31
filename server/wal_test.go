package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestAStoppedNodeHoldsBackNoWAL(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, map[string]string{"wal_level": "logical", "min_wal_size": "32MB", "wal_recycle": "off"}).Install()
	db.Exec("create table counters (id int primary key, n int); select realtime.watch('counters', 'c', private => false)")
	node := apptest.Serve(t, db)
	s := node.Dial(v2)
	s.Join("c", "", nil)
	db.Exec("insert into counters select generate_series(1, 1000), 0")
	s.ExpectBroadcast("INSERT")
	node.Kill()

	stoppedAt := pgtest.Value[string](db, "select pg_walfile_name(pg_current_wal_insert_lsn())")
	for range 3 {
		db.Exec("update counters set n = n + 1")
		db.Exec("select pg_switch_wal()")
		db.Exec("checkpoint")
	}
	require.Equal(t, 4000, pgtest.Value[int](db, "select count(*) from realtime.messages"))
	require.Zero(t, pgtest.Value[int](db, "select count(*) from pg_replication_slots"))
	require.Zero(t, pgtest.Value[int](db, "select count(*) from pg_ls_waldir() where name <= $1", stoppedAt))
}
