package sql_test

import (
	"bufio"
	"io"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/sql"
)

// replicate has one server follow all tables of another, and returns a check that it still does.
func replicate(t *testing.T, primary, replica *pgtest.DB, options string) (stillFollows func()) {
	primary.Exec("create publication everything for all tables " + options)
	replica.Exec("create subscription everything connection '" + primary.URL + "' publication everything with (copy_data = false, disable_on_error)")
	return func() {
		t.Helper()
		id := pgtest.Value[int](primary, "insert into orders default values returning id")
		replica.Await("select exists (select from orders where id = $1) or not subenabled from pg_subscription", id)
		require.True(t, pgtest.Value[bool](replica, "select subenabled from pg_subscription"), "the replica has stopped")
	}
}

func logicalPair(t *testing.T) (primary, replica *pgtest.DB) {
	primary, replica = pgtest.Cluster(t, map[string]string{"wal_level": "logical"}), pgtest.Cluster(t, nil)
	for _, db := range []*pgtest.DB{primary, replica} {
		db.Exec("select pg_sleep_until(date_trunc('day', now() + interval '1 minute', 'UTC')); create table orders (id serial primary key)")
	}
	return primary, replica
}

func TestUpkeepStopsNoLogicalReplica(t *testing.T) {
	t.Parallel()
	primary, replica := logicalPair(t)
	for _, db := range []*pgtest.DB{primary.Install(), replica.Install()} {
		dropDay(db, 2) // As it was a day ago.
	}
	stillFollows := replicate(t, primary, replica, "")
	sendOn := func(offset int) {
		primary.FinishUpkeep()
		primary.Exec("insert into realtime.messages (topic, extension, inserted_at) values ('t', 'broadcast', (" + day(offset) + " + time '12:00') at time zone 'UTC')")
		stillFollows()
	}
	sendOn(2)
	sendOn(-9)
	sendOn(0)
	require.Equal(t, 2, pgtest.Value[int](replica, "select count(*) from realtime.messages"), "the expired row is gone there too")
	require.True(t, pgtest.Value[bool](primary, "select partitions_ahead from realtime.status"))

	primary.Exec("delete from realtime.messages; alter publication everything set (publish_via_partition_root)")
	replica.Exec("alter subscription everything refresh publication with (copy_data = false)")
	sendOn(2)
	require.Contains(t, days(primary), 2)
}

func TestAnInstallStopsNoLogicalReplica(t *testing.T) {
	t.Parallel()
	primary, replica := logicalPair(t)
	stillFollows := replicate(t, primary, replica, "")
	_, err := migrate(t, primary, "")
	require.Contains(t, postgresError(t, err).Hint, "--subscribers-ready")
	require.ErrorContains(t, primary.Try(sql.Script(sql.Options{})), "publication everything")
	stillFollows()

	replica.Install()
	primary.Exec(sql.Script(sql.Options{SubscribersReady: true}))
	primary.Install()
	primary.Exec("select realtime.send('{}', 'e', 't')")
	primary.FinishUpkeep()
	stillFollows()
	require.Empty(t, pgtest.Value[[]string](primary, `select array(select relname::text from pg_class c
		where relnamespace = 'realtime'::regnamespace and relkind = 'r' and relpersistence = 'p' and relreplident <> 'f'
			and not exists (select from pg_index where indrelid = c.oid and indisprimary))`), "a published table with no replica identity refuses deletes")
}

func TestADumpOnAStandbyOutlastsUpkeepAndTheBus(t *testing.T) {
	t.Parallel()
	primary := pgtest.Cluster(t, nil)
	primary.Exec("select pg_sleep_until(date_trunc('day', now() + interval '1 minute', 'UTC'))")
	primary.Install()
	addDayWithARow(primary, -9)
	dropDay(primary, 2)
	primary.Exec("create table large as select repeat('x', 100) from generate_series(1, 20000)")
	// With no delay allowed, a conflict cancels the dump at once.
	for _, setting := range []string{"hot_standby_feedback = on", "max_standby_streaming_delay = 0", "wal_receiver_status_interval = 1"} {
		primary.Exec("alter system set " + setting)
	}
	standby := primary.Standby()
	primary.Await("select count(backend_xmin) = 1 from pg_stat_replication")

	// The dump stays in its transaction while nobody reads its output.
	dump := exec.Command(standby.Server.Program("pg_dump"), standby.URL)
	output, err := dump.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, dump.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)

	for range 3 {
		primary.Exec(`select realtime._bus_write(gen_random_uuid(), '{1}', array[convert_to(repeat('x', 2000000), 'UTF8')]);
			update realtime.bus_state set turned_at = now() - interval '11 seconds'; select realtime._bus_expire()`)
		require.Contains(t, pgtest.Value[string](primary, "select realtime.upkeep()"), "waiting for a standby")
		reported := pgtest.Value[string](primary, "select reply_time::text from pg_stat_replication")
		primary.Await("select reply_time::text <> $1 from pg_stat_replication", reported)
	}
	primary.Exec("vacuum")
	standby.AwaitReplay(primary)
	_, err = io.Copy(io.Discard, output)
	require.NoError(t, err)
	require.NoError(t, dump.Wait())

	primary.FinishUpkeep()
	require.Equal(t, []int{0, 1, 2}, days(primary)[:3])

	// A standby that never lets go holds upkeep back for some hours only.
	addDayWithARow(primary, -9)
	standby.AwaitReplay(primary)
	standby.Begin("set transaction isolation level repeatable read; select 1")
	require.Contains(t, pgtest.Value[string](primary, "select realtime.upkeep()"), "waiting for a standby")
	primary.Exec("update realtime.upkeep_waits set since = since - interval '6 hours'")
	require.Contains(t, pgtest.Value[string](primary, "select realtime.upkeep()"), "emptied")
}
