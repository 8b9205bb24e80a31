package cluster_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestALoneNodeLeavesTheTableAlone(t *testing.T) {
	c := newCluster(t)
	node := c.serve()
	ann := enter(t, node, "ann").track("1")
	ann.await(t, "ann=1")
	ann.Broadcast("room", "e", object{})
	c.db.Await("select exists (select from realtime.nodes where last_seen > started_at + interval '2 seconds')")
	node.Stop()
	require.Zero(t, pgtest.Value[int](c.db, "select count(*) from realtime.nodes"))
	c.db.Await("select sum(n_tup_upd) > 0 from pg_stat_user_tables where relname = 'nodes'")
	require.Zero(t, pgtest.Value[int](c.db,
		"select sum(n_tup_ins + idx_scan) from pg_stat_user_tables where relname in ('bus_0', 'bus_1')"))
}

func TestOtherLoginsCanNeitherReadNorForge(t *testing.T) {
	c := newCluster(t)
	listening := c.db.Conn()
	_, err := listening.Exec(t.Context(), "listen realtime; listen marker")
	require.NoError(t, err)
	sender, far := join(c.serve(), "hunter2"), join(c.serve(), "hunter2")
	sender.Broadcast("hunter2", "e", strings.Repeat("hunter2", 2000))
	far.ExpectBroadcast("e")
	c.db.Exec("notify marker")
	first, err := listening.WaitForNotification(t.Context())
	require.NoError(t, err)
	require.Equal(t, "marker", first.Channel, "the bus does not notify")

	analyst := c.db.As(c.db.NewRole("analyst", "in role pg_read_all_data, pg_write_all_data"))
	for _, table := range []string{"bus", "bus_0", "bus_1", "bus_state", "nodes"} {
		require.Zero(t, pgtest.Value[int](analyst, "select count(*) from realtime."+table), table)
	}
	toast := pgtest.Value[string](c.db, "select reltoastrelid::regclass::text from pg_class where relname in ('bus_0', 'bus_1') order by pg_relation_size(reltoastrelid) desc limit 1")
	require.Equal(t, []bool{true, false}, pgtest.Value[[]bool](c.db,
		"select array[count(*) > 0, bool_or(position('hunter2' in chunk_data) > 0)] from "+toast), "row security does not cover TOAST")
	for _, statement := range []string{
		"insert into realtime.bus values (0, gen_random_uuid(), 1, '')", "insert into realtime.bus_0 values (0, gen_random_uuid(), 1, '')",
		"insert into realtime.nodes (id, host, version, bus) values (gen_random_uuid(), '', '', 'nats')", "truncate realtime.bus",
		"select realtime._bus_key()", "select realtime._bus_read('{}', '{}')", "select realtime._bus_write(null, '{}', '{}')",
		"select realtime._bus_expire()", "select realtime._node_stopped(null)", "select realtime._heartbeat(null, '', '', '0', '', '{}')",
	} {
		require.ErrorContains(t, analyst.Try(statement), "42501", statement)
	}
}

func TestTheTableStaysWithinItsSize(t *testing.T) {
	// Vacuum can free nothing that any transaction on the server may still see.
	db := pgtest.Cluster(t, map[string]string{"autovacuum": "off"}).Install()
	const write = `select realtime._bus_write(gen_random_uuid(), '{1}', array[convert_to(repeat('x', 2200000), 'UTF8')]), pg_stat_force_next_flush()`
	const turn = "update realtime.bus_state set turned_at = now() - interval '11 seconds'; select realtime._bus_expire(), pg_stat_force_next_flush()"
	db.Exec("update realtime.bus_state set max_bytes = 4 * 1024 * 1024")
	for range 5 {
		db.Exec(write)
		require.ErrorContains(t, db.Try(write), "realtime.bus is full")
		db.Exec("update realtime.bus_state set turned_at = now(); select realtime._bus_expire()")
		require.Error(t, db.Try(write), "packets stay for 10 seconds")
		db.Exec(turn)
		db.Exec("vacuum realtime.bus")
	}
	require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.bus"))

	db.Exec(write)
	endDump := db.Begin("set transaction isolation level repeatable read; select from realtime.bus")
	db.Exec(turn)
	db.Exec("vacuum realtime.bus")
	require.ErrorContains(t, db.Try(write), "realtime.bus is full")
	endDump()
	db.Exec("vacuum realtime.bus")
	db.Exec(write)
	require.Less(t, pgtest.Value[int](db, "select pg_total_relation_size('realtime.bus_0') + pg_total_relation_size('realtime.bus_1')"), 5<<20)
}

func TestNodesEmptyTheTable(t *testing.T) {
	c := newCluster(t)
	c.db.Exec("update realtime.bus_state set turned_at = now() - interval '1 minute'")
	sender, far := join(c.serve(), "x"), join(c.serve(), "x")
	sender.BroadcastFrame("x", "large", "", make([]byte, 2<<20), false)
	far.ExpectBroadcast("large")
	c.db.Await("select half = 1 from realtime.bus_state")
	sender.Broadcast("x", "after", object{})
	far.ExpectBroadcast("after")
}

func TestTheBusOutlastsACrashOfPostgres(t *testing.T) {
	t.Parallel()
	c := &cluster{t: t, db: pgtest.Cluster(t, nil).Install()}
	ann, bob := enter(t, c.serve(), "ann").track("1"), enter(t, c.serve(), "bob")
	bob.await(t, "ann=1")
	require.NoError(t, c.db.Server.Crash())
	require.NoError(t, c.db.Server.Restart(t.Context()))
	ann.track("2")
	bob.await(t, "ann=2")
	c.db.Await("select count(*) = 2 from realtime.nodes")
}
