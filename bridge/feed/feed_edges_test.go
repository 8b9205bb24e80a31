package feed

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/internal/pgtest"
)

// A snapshot does not protect rows from TRUNCATE: a read that waited for it finds them gone, and no note of their expiry.
func TestARowThatExpiresDuringTheReadIsAGap(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"in one call", "in pages"} {
		for _, isolation := range []string{"read committed", "repeatable read"} {
			t.Run(way+" at "+isolation, func(t *testing.T) {
				t.Parallel()
				db := pgtest.New(t)
				db.Exec("alter database " + db.Name + " set default_transaction_isolation = '" + isolation + "'")
				db.Exec("select realtime._add_day('messages', current_date - ago) from generate_series(8, 10) ago")
				feed := newTestFeed(t, db, 10)
				f := newFollower(t, feed, nil)
				commit := db.Begin(old(1))
				send(db, 2)
				require.NoError(t, f.readAll(t.Context(), feed))
				commit()
				from := f.position(t)
				snapshot, err := feed.Snapshot(t.Context())
				require.NoError(t, err)

				finishExpiry := db.Begin("select realtime._empty_day(child) from realtime._partitions('messages') where day < current_date - 3")
				result := make(chan error, 1)
				go func() {
					if way == "in one call" {
						result <- f.readAll(t.Context(), feed)
					} else {
						_, err := feed.Read(t.Context(), from, snapshot, Selection{})
						result <- err
					}
				}()
				db.Await("select count(*) > 0 from pg_stat_activity where datname = current_database() and application_name = 'pgcast' and wait_event_type = 'Lock'")
				finishExpiry()
				require.ErrorIs(t, <-result, bridge.ErrGap)

				afterwards := newFollower(t, feed, nil)
				send(db, 3)
				require.NoError(t, afterwards.readAll(t.Context(), feed))
				require.Equal(t, 1, afterwards.polled)
			})
		}
	}
}

func TestLateRowsBehindAHeavyPageAreRead(t *testing.T) {
	t.Parallel()
	// Each prints as a megabyte, so the bytes run out exactly at the page's last row.
	const fitting = pageBytes/1_000_000 + 1
	db := pgtest.New(t)
	feed := newTestFeed(t, db, fitting)
	f := newFollower(t, feed, nil)
	commit := db.Begin("select realtime.send((select jsonb_agg(1e99997) from generate_series(1, 10)), n::text, 'a') from generate_series(1, 20) n")
	send(db, 0)
	require.NoError(t, f.readAll(t.Context(), feed))
	commit()
	require.NoError(t, f.readAll(t.Context(), feed))
	require.Len(t, f.seen, 21)
	require.True(t, slices.IsSorted(f.seen))
}

// A serializable read of the newest rows conflicts with every open sender, which Postgres may then have to abort.
func TestReadingFailsNoSerializableSender(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table prices as select 1 as price")
	db.Exec("alter database " + db.Name + " set default_transaction_isolation = serializable")
	feed := newTestFeed(t, db, 10)
	everything, oneTopic := newFollower(t, feed, nil), newFollower(t, feed, &bridge.Topic{Name: "a", Private: true})
	send(db, 1)

	sender := db.Conn()
	_, err := sender.Exec(t.Context(), "begin; select from prices")
	require.NoError(t, err)
	db.Begin("update prices set price = 2")()
	require.NoError(t, everything.readAll(t.Context(), feed))
	require.NoError(t, oneTopic.readAll(t.Context(), feed))
	_, err = sender.Exec(t.Context(), "select realtime.send('{}', '2', 'a'); commit")
	require.NoError(t, err)
	require.Equal(t, 1, everything.polled)
}
