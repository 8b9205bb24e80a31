package sql_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/pgtest"
)

// day is the SQL for a UTC date so many days from today.
func day(offset int) string { return fmt.Sprintf("((now() at time zone 'UTC')::date + %d)", offset) }

func days(db *pgtest.DB) []int {
	return pgtest.Value[[]int](db, `select array(select to_date(right(relname, 10), 'YYYY_MM_DD') - `+day(0)+` from pg_class
		where relnamespace = 'realtime'::regnamespace and relkind = 'r' and relname ~ '^messages_\d' order by 1)`)
}

func addDayWithARow(db *pgtest.DB, offset int) {
	db.Exec("select realtime._add_day('messages', " + day(offset) + ")")
	db.Exec("insert into realtime.messages (topic, extension, inserted_at) values ('old', 'broadcast', " + day(offset) + "::timestamp at time zone 'UTC')")
}

func dropDay(db *pgtest.DB, offset int) {
	db.Exec("drop table realtime.messages_" + pgtest.Value[string](db, "select to_char("+day(offset)+", 'YYYY_MM_DD')"))
}

// emptyForADay returns an empty database. In a day's last minute it waits for the next day, so that today stays today.
func emptyForADay(t *testing.T) *pgtest.DB {
	t.Helper()
	db := pgtest.Empty(t)
	db.Exec("select pg_sleep_until(date_trunc('day', now() + interval '1 minute', 'UTC'))")
	return db
}

func TestSendsAreKeptWithNoNodeAndNoDailyPartition(t *testing.T) {
	t.Parallel()
	db := emptyForADay(t).Install()
	db.Exec("select realtime.send('{}', 'first', 't')")
	require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.messages"))
	for _, offset := range days(db) {
		dropDay(db, offset)
	}
	db.Exec("select realtime.send('{}', 'second', 't')")
	db.FinishUpkeep()
	require.Equal(t, "second", pgtest.Value[string](db, "select event from realtime.messages"))
	require.NotContains(t, days(db), 0, "attaching today would fail concurrent sends")
	require.Contains(t, days(db), 2)
}

func TestUpkeepKeepsExactlyTheRetentionInAnyTimeZone(t *testing.T) {
	t.Parallel()
	db := emptyForADay(t)
	db.Exec("alter database " + db.Name + " set timezone = 'Pacific/Kiritimati'; alter database " + db.Name + " set datestyle = 'German'")
	db.Pool.Reset()
	db.Install()
	for _, offset := range []int{-5, -4, -3, -2} {
		addDayWithARow(db, offset)
	}
	db.Exec("insert into realtime.messages (topic, extension, inserted_at) values ('default', 'broadcast', now() - interval '30 days')")
	db.FinishUpkeep()
	require.Equal(t, []int{-3, -2, 0, 1, 2}, days(db)[:5])
	require.Equal(t, 2, pgtest.Value[int](db, "select count(*) from realtime.messages"))

	db.Exec("update realtime.settings set retention = '1 hour'")
	db.FinishUpkeep()
	require.Equal(t, 0, days(db)[0])
}

// A send waits for upkeep as long as upkeep waits for a lock. A busy machine can stretch any
// one such wait, so the test checks the limit on all of them, and that three keep to it.
func TestUpkeepHoldsUpNoSendBesideDumpsVacuumAndOpenSenders(t *testing.T) {
	t.Parallel()
	for name, blocker := range map[string]string{
		"pg_dump":        "lock table realtime.messages in access share mode",
		"VACUUM":         "lock table realtime.messages in share update exclusive mode",
		"an open sender": "select realtime.send('{}', 'e', 't')",
	} {
		t.Run(name, func(t *testing.T) {
			db := emptyForADay(t).Install()
			addDayWithARow(db, -9)
			dropDay(db, 2)
			release := db.Begin(blocker)
			const brief = 100 * time.Millisecond
			require.True(t, pgtest.Value[bool](db, `select split_part(setting, '=', 2)::interval between '1 ms' and $1
				from pg_proc, unnest(proconfig) setting where oid = 'realtime._upkeep_step'::regproc and setting like 'lock_timeout=%'`, brief))

			sender, stop, failed := db.Conn(), make(chan struct{}), make(chan error, 1)
			go func() {
				_, err := sender.Exec(t.Context(), fmt.Sprint("set lock_timeout = ", pgtest.Patience.Milliseconds()))
				for err == nil {
					select {
					case <-stop:
						close(failed)
						return
					default:
						_, err = sender.Exec(t.Context(), "select realtime.send('{}', 'e', 't'), pg_sleep(0.002)")
					}
				}
				failed <- err
			}()
			gaveWay := 0
			pgtest.Until(t, "upkeep gave way briefly three times", func() bool {
				var step *string
				began := time.Now()
				if err := db.Pool.QueryRow(t.Context(), "select realtime.upkeep()").Scan(&step); err == nil {
					require.NotNil(t, step, "upkeep finished without meeting the lock")
				} else {
					require.Equal(t, "55P03", postgresError(t, err).Code)
					if time.Since(began) < brief {
						gaveWay++
					}
				}
				return gaveWay == 3
			})
			close(stop)
			require.NoError(t, <-failed)

			release()
			db.FinishUpkeep()
			require.Equal(t, []int{0, 1, 2}, days(db)[:3])
		})
	}
}

func TestRetentionGoesOnBesideSendersThatAlwaysOverlap(t *testing.T) {
	t.Parallel()
	db := emptyForADay(t).Install()
	addDayWithARow(db, -9)
	db.Exec("select realtime._add_day('signals', " + day(-9) + ")")
	db.Exec("insert into realtime.signals (kind, topic, payload, inserted_at) values ('revoke', '', '{}', " + day(-9) + "::timestamp at time zone 'UTC')")
	const send = "select realtime.send('{}', 'e', 't')"
	commit := db.Begin(send)
	pgtest.Until(t, "only the empty day of messages is left", func() bool {
		db.Exec("select realtime._upkeep_step(false)")
		return pgtest.Value[bool](db, "select count(*) = 3 from realtime._partitions('signals') where day <= "+day(2))
	})
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.messages"))
	require.Empty(t, warningsOf(t, db, "select realtime._upkeep_step(false)"))

	const tenMinutesPass = "update realtime.upkeep_waits set since = since - interval '10 minutes', warned_at = warned_at - interval '10 minutes'"
	db.Exec(tenMinutesPass)
	require.Equal(t, []string{"upkeep has been unable to drop an empty day of realtime.messages for 10 minutes: other transactions hold locks on it"},
		warningsOf(t, db, "select realtime._upkeep_step(false)"))
	require.Empty(t, warningsOf(t, db, "select realtime._upkeep_step(false)"))

	// An overdue task waits for the senders that are open, while new ones wait for it.
	var senders errgroup.Group
	ctx, stop := context.WithCancel(t.Context())
	for worker := range 2 {
		senders.Go(func() error {
			err := db.Try("select pg_sleep($1)", 0.15*float64(worker))
			for err == nil && ctx.Err() == nil {
				err = db.Try(send + ", pg_sleep(0.3)")
			}
			return err
		})
	}
	db.Await("select count(distinct xid) >= 2 from realtime.messages")
	commit()
	pgtest.Until(t, "the empty day is dropped", func() bool {
		db.Exec("update realtime.upkeep_waits set warned_at = null; select realtime._upkeep_step(false)")
		return days(db)[0] == 0
	})
	stop()
	require.NoError(t, senders.Wait())
	db.FinishUpkeep()
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.upkeep_waits"))
}
