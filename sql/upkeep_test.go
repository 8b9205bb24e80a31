package sql_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// day is the SQL for a UTC date so many days from today.
func day(offset int) string { return fmt.Sprintf("((now() at time zone 'UTC')::date + %d)", offset) }

func days(db *pgtest.DB) []int {
	return pgtest.Value[[]int](db, `select array(select to_date(right(relname, 10), 'YYYY_MM_DD') - `+day(0)+` from pg_class
		where relnamespace = 'realtime'::regnamespace and relkind = 'r' and relname ~ '^messages_\d' order by 1)`)
}

func addDayWithARow(db *pgtest.DB, offset int) {
	db.Exec("select realtime.add_day('messages', " + day(offset) + ")")
	db.Exec("insert into realtime.messages (topic, extension, inserted_at) values ('old', 'broadcast', " + day(offset) + "::timestamp at time zone 'UTC')")
}

func dropDay(db *pgtest.DB, offset int) {
	db.Exec("drop table realtime.messages_" + pgtest.Value[string](db, "select to_char("+day(offset)+", 'YYYY_MM_DD')"))
}

func finishUpkeep(db *pgtest.DB) {
	db.Await("select realtime.upkeep() is null")
}

func TestSendsAreKeptWithNoBridgeAndNoDailyPartition(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t).Install()
	db.Exec("select realtime.send('{}', 'first', 't')")
	require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.messages"))
	for _, offset := range days(db) {
		dropDay(db, offset)
	}
	db.Exec("select realtime.send('{}', 'second', 't')")
	finishUpkeep(db)
	require.Equal(t, "second", pgtest.Value[string](db, "select event from realtime.messages"))
	require.NotContains(t, days(db), 0, "attaching today would fail concurrent sends")
	require.Contains(t, days(db), 2)
}

func TestUpkeepKeepsExactlyTheRetentionInAnyTimeZone(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec("alter database " + db.Name + " set timezone = 'Pacific/Kiritimati'; alter database " + db.Name + " set datestyle = 'German'")
	db.Pool.Reset()
	db.Install()
	for _, offset := range []int{-5, -4, -3, -2} {
		addDayWithARow(db, offset)
	}
	db.Exec("insert into realtime.messages (topic, extension, inserted_at) values ('default', 'broadcast', now() - interval '30 days')")
	finishUpkeep(db)
	require.Equal(t, []int{-3, -2, 0, 1, 2}, days(db)[:5])
	require.Equal(t, 2, pgtest.Value[int](db, "select count(*) from realtime.messages"))

	db.Exec("update realtime.settings set retention = '1 hour'")
	finishUpkeep(db)
	require.Equal(t, 0, days(db)[0])
}

// A send with a lock timeout fails if it waits that long, so this needs no clock.
func TestUpkeepHoldsUpNoSendBesideDumpsVacuumAndOpenSenders(t *testing.T) {
	t.Parallel()
	for name, blocker := range map[string]string{
		"pg_dump":        "lock table realtime.messages in access share mode",
		"VACUUM":         "lock table realtime.messages in share update exclusive mode",
		"an open sender": "select realtime.send('{}', 'e', 't')",
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.New(t)
			addDayWithARow(db, -9)
			dropDay(db, 2)
			release := db.Begin(blocker)

			sender, stop, failed := db.Conn(), make(chan struct{}), make(chan error, 1)
			go func() {
				_, err := sender.Exec(t.Context(), "set lock_timeout = '100ms'")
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
			for gaveWay := 0; gaveWay < 3; {
				var step *string
				if err := db.Pool.QueryRow(t.Context(), "select realtime.upkeep()").Scan(&step); err != nil {
					require.Equal(t, "55P03", postgresError(t, err).Code)
					gaveWay++
				} else {
					require.NotNil(t, step, "upkeep finished without meeting the lock")
				}
			}
			close(stop)
			require.NoError(t, <-failed)

			release()
			finishUpkeep(db)
			require.Equal(t, []int{0, 1, 2}, days(db)[:3])
		})
	}
}
