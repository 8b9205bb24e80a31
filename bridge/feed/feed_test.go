package feed

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"pgcast/bridge"
	"pgcast/internal/pgtest"
)

func send(db *pgtest.DB, numbers ...int) {
	for _, n := range numbers {
		db.Exec("select realtime.send('{}', $1, 'a')", strconv.Itoa(n))
	}
}

func TestCursorIsExactUnderConcurrentWriters(t *testing.T) {
	t.Parallel()
	const writers, each = 8, 300
	db := pgtest.New(t)
	feed := newTestFeed(t, db, 50)
	f := newFollower(t, feed, nil)
	var writing errgroup.Group
	for w := range writers {
		conn := db.Conn()
		writing.Go(func() (err error) {
			for n := 0; n < each && err == nil; n++ {
				_, err = conn.Exec(t.Context(), "select realtime.send('{}', $1, 'a')", strconv.Itoa(w*each+n))
			}
			return err
		})
	}
	finished := make(chan error, 1)
	go func() { finished <- writing.Wait() }()
	for len(finished) == 0 {
		require.NoError(t, f.readAll(t.Context(), feed))
	}
	require.NoError(t, <-finished)
	require.NoError(t, f.readAll(t.Context(), feed))

	next := make([]int, writers)
	for _, n := range f.seen {
		require.Equal(t, next[n/each], n%each)
		next[n/each]++
	}
	require.Len(t, f.seen, writers*each)
}

func TestCursorSurvivesACrashThatReusesXids(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil).Install()
	f := newFollower(t, newTestFeed(t, db, 2), nil)
	send(db, 1)
	// Xids that reach no WAL are handed out again after the crash.
	for range 5 {
		db.Begin("select pg_current_xact_id()")
	}
	db.Exec("select pg_current_xact_id()")
	require.NoError(t, f.readAll(t.Context(), newTestFeed(t, db, 2)))

	require.NoError(t, db.Server.Crash())
	require.NoError(t, db.Server.Restart(t.Context()))
	send(db, 2, 3, 4, 5, 6, 7, 8)
	require.NoError(t, f.readAll(t.Context(), newTestFeed(t, db, 2)))
	require.Equal(t, []int{1, 2, 3, 4, 5, 6, 7, 8}, f.seen)
}

func dump(t *testing.T, db *pgtest.DB) string {
	t.Helper()
	text, err := exec.Command(db.Server.Program("pg_dump"), "--no-privileges", db.URL).Output()
	require.NoError(t, err)
	return string(text)
}

func restore(t *testing.T, db *pgtest.DB, dump string) {
	t.Helper()
	psql := exec.Command(db.Server.Program("psql"), "-q", "-v", "ON_ERROR_STOP=1", db.URL)
	psql.Stdin = strings.NewReader(dump)
	output, err := psql.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func burnXids(db *pgtest.DB, until int64) {
	db.Exec("do $$ begin while pg_current_xact_id()::text::bigint < " + strconv.FormatInt(until, 10) + " loop commit; end loop; end $$")
}

func TestCursorSurvivesARestoreIntoAnotherCluster(t *testing.T) {
	t.Parallel()
	source := pgtest.Cluster(t, nil).Install()
	burnXids(source, 5000)
	feed := newTestFeed(t, source, 2)
	f := newFollower(t, feed, nil)
	send(source, 1)
	commit := source.Begin("select realtime.send('{}', '3', 'a')")
	send(source, 2)
	require.NoError(t, f.readAll(t.Context(), feed))
	commit()
	send(source, 4, 5)
	saved, lateXid := dump(t, source), pgtest.Value[int64](source, "select xid from realtime.messages where event = '3'")

	// The new cluster's counter is behind, and then passes the restored xids while transactions are open.
	target := pgtest.Cluster(t, map[string]string{"autovacuum": "off"}) // It would take xids.
	target.Exec("create role service_role")
	restore(t, target, saved)
	burnXids(target, lateXid-1)
	feed = newTestFeed(t, target, 2)
	var commits []func()
	for n := 7; n <= 10; n++ {
		commits = append(commits, target.Begin("select realtime.send('{}', '"+strconv.Itoa(n)+"', 'a')"))
	}
	require.Equal(t, lateXid, pgtest.Value[int64](target, "select min(backend_xid::text::bigint) from pg_stat_activity"))
	send(target, 6)
	require.NoError(t, f.readAll(t.Context(), feed))
	for _, commit := range commits {
		commit()
		require.NoError(t, f.readAll(t.Context(), feed))
	}
	require.Equal(t, []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, f.seen)
}

func TestRowsThatCannotBeDeliveredOnlyMoveTheCursor(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	feed := newTestFeed(t, db, 10)
	f := newFollower(t, feed, nil)
	send(db, 1)
	db.Exec(`insert into realtime.messages (topic, extension, event, payload, private)
		values ('a', 'broadcast', null, '{}', true), ('a', 'broadcast', '8', null, true), ('a', 'broadcast', '9', '{}', null)`)
	require.NoError(t, f.readAll(t.Context(), feed))
	require.Equal(t, []int{1}, f.seen)
	require.Equal(t, 1, f.polled)
	require.Equal(t, newFollower(t, feed, nil).position(t).Seq, f.position(t).Seq)
}

func TestRewoundHistoryIsAGap(t *testing.T) {
	t.Parallel()
	source := pgtest.New(t)
	feed := newTestFeed(t, source, 10)
	f := newFollower(t, feed, nil)
	send(source, 1)
	older := dump(t, source)
	send(source, 2)
	require.NoError(t, f.readAll(t.Context(), feed))

	target := pgtest.Empty(t)
	restore(t, target, older)
	feed = newTestFeed(t, target, 10)
	require.ErrorIs(t, f.readAll(t.Context(), feed), bridge.ErrGap)
	send(target, 3) // Now another row has the cursor's seq.
	require.ErrorIs(t, f.readAll(t.Context(), feed), bridge.ErrGap)
	send(target, 4)
	require.ErrorIs(t, f.readAll(t.Context(), feed), bridge.ErrGap)
}

const sendOld = "insert into realtime.messages (topic, extension, event, payload, inserted_at) values ('a', 'broadcast', '%', '{}', now() - interval '9 days')"

func old(n int) string { return strings.Replace(sendOld, "%", strconv.Itoa(n), 1) }

// alone gives a server with no transactions but the test's. A cursor cannot tell that
// another one, if it is older than an expired row, sent nothing that expired too.
func alone(t *testing.T) *pgtest.DB {
	return pgtest.Cluster(t, map[string]string{"autovacuum": "off"}).Install()
}

func TestExpiryIsAGapOnlyForACursorThatMissedRows(t *testing.T) {
	t.Parallel()
	db := alone(t)
	feed := newTestFeed(t, db, 10)
	behind, upToDate := newFollower(t, feed, nil), newFollower(t, feed, nil)
	db.Exec(old(1))
	require.NoError(t, upToDate.readAll(t.Context(), feed))
	db.FinishUpkeep()
	afterwards := newFollower(t, feed, nil)
	send(db, 2)

	require.ErrorIs(t, behind.readAll(t.Context(), feed), bridge.ErrGap)
	require.NoError(t, upToDate.readAll(t.Context(), feed))
	require.Equal(t, []int{1, 2}, upToDate.seen)
	require.NoError(t, afterwards.readAll(t.Context(), feed))
	require.Equal(t, []int{2}, afterwards.seen)
}

func TestALateRowThatExpiredUnreadIsAGap(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	feed := newTestFeed(t, db, 10)
	f := newFollower(t, feed, nil)
	commit := db.Begin(old(1))
	send(db, 2)
	require.NoError(t, f.readAll(t.Context(), feed))
	commit()
	db.FinishUpkeep()
	require.ErrorIs(t, f.readAll(t.Context(), feed), bridge.ErrGap)
}

func TestATransactionOlderThanTheRetentionIsNoGap(t *testing.T) {
	t.Parallel()
	db := alone(t)
	feed := newTestFeed(t, db, 10)
	f := newFollower(t, feed, nil)
	commit := db.Begin("select pg_current_xact_id()")
	db.Exec(old(1))
	require.NoError(t, f.readAll(t.Context(), feed))
	db.FinishUpkeep()
	require.NoError(t, f.readAll(t.Context(), feed))
	commit()
	send(db, 2)
	require.NoError(t, f.readAll(t.Context(), feed))
	require.Equal(t, []int{1, 2}, f.seen)
}

// A plan that is cached while the partitions are empty must still use the indexes once they are full.
func TestReadsTouchOnlyTheRowsThatTheyReturn(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("analyze realtime.messages")
	conn := db.Conn()
	queries := []string{
		"select realtime._take_snapshot('')",
		"select realtime._poll(realtime._server_identity(), 0, 'epoch', 0, 0, '{}', 10, false)",
		"select realtime._poll(realtime._server_identity(), 0, 'epoch', 0, 0, '{}', 10, true)",
		"select realtime._read_page(30000, '{}', '{}', '{}', 30010, 0, '{}', null, false, 1000)",
		"select realtime._read_page(0, '{}', '{}', '{}', 40000, 0, '{}', null, false, 10)",
		"select realtime._read_page(0, '{}', '{}', '{}', 40000, 0, '{}', 'rare', true, 1000)",
		"select realtime._read_page(40000, '{1}', '{9999999}', '{20000}', 40000, 0, '{}', null, false, 10)",
		"select realtime._replay('common', now() + interval '1 hour', 40000, 0, '{}', 25)",
		"select realtime._replay('rare', 'epoch', 40000, 0, '{}', 25)",
		"select realtime._public_history_start('rare', '5 minutes', 0, 40000)",
	}
	rowsRead := func(query string) (rows int64) {
		const count = `select sum(seq_tup_read + idx_tup_fetch)::bigint from pg_stat_xact_user_tables where relname like 'messages\_%'`
		tx, err := conn.Begin(t.Context())
		require.NoError(t, err)
		var before int64
		require.NoError(t, tx.QueryRow(t.Context(), count).Scan(&before))
		_, err = tx.Exec(t.Context(), query)
		require.NoError(t, err)
		require.NoError(t, tx.QueryRow(t.Context(), count).Scan(&rows))
		require.NoError(t, tx.Rollback(t.Context()))
		return rows - before
	}
	for _, query := range queries {
		rowsRead(query)
	}
	db.Exec(`insert into realtime.messages (topic, extension, event, payload, private, direct)
		select case when n % 4000 = 0 then 'rare' else 'common' end, 'broadcast', 'e', '{}', true, false from generate_series(1, 40000) n`)
	for _, query := range queries {
		rows := rowsRead(query)
		require.Positive(t, rows, query)
		require.Less(t, rows, int64(1100), query)
	}
}

func TestAPageIsBoundedByItsPrintedSize(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	feed := newTestFeed(t, db, PageRows)
	f := newFollower(t, feed, nil)
	// Each takes under 300 bytes in the table, and a megabyte as text.
	const count, printed = 40, 1_000_000
	db.Exec(`select realtime.send((select jsonb_agg(1e99997) from generate_series(1, 10)), n::text, 'a') from generate_series(1, $1::int) n`, count)
	snapshot, err := feed.Snapshot(t.Context())
	require.NoError(t, err)
	from, err := codec.Decode(f.text)
	require.NoError(t, err)

	var paged []*bridge.Message
	requireLight := func(messages []*bridge.Message) {
		size := 0
		for _, m := range messages {
			size += len(m.Payload)
		}
		require.Less(t, size, 20*printed)
	}
	for page := (Page{Next: from}); !page.Last; {
		page, err = feed.Read(t.Context(), page.Next, snapshot, Selection{})
		require.NoError(t, err)
		requireLight(page.Messages)
		paged = append(paged, page.Messages...)
	}
	replayed, err := feed.Replay(t.Context(), bridge.Topic{Name: "a", Private: true}, time.Time{}, count, snapshot)
	require.NoError(t, err)
	requireLight(replayed)

	for _, messages := range [][]*bridge.Message{paged, replayed} {
		n := 0
		require.NoError(t, feed.Each(t.Context(), messages, func(m *bridge.Message) error {
			n++
			require.Equal(t, []any{strconv.Itoa(n), printed}, []any{m.Event, len(m.Payload)})
			return nil
		}))
		require.Equal(t, count, n)
	}
}
