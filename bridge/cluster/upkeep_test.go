//go:build unix

package cluster_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestAnotherNodeFinishesUpkeepWhenItsHolderFailsAmidAStep(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"killed, and its step commits", "killed, and its step rolls back", "frozen"} {
		t.Run(fault, func(t *testing.T) {
			c := newCluster(t)
			c.db.FinishUpkeep()
			const days = `select array_agg(inhrelid::regclass::text order by inhrelid::regclass::text) from pg_inherits
				where inhparent = 'realtime.messages'::regclass and inhrelid::regclass::text ~ '\d$'`
			wanted := pgtest.Value[[]string](c.db, days)
			c.db.Exec("drop table " + wanted[len(wanted)-1])
			c.db.Exec(`select realtime._add_day('messages', current_date - 9);
				insert into realtime.messages (topic, extension, event, payload, inserted_at)
				values ('x', 'broadcast', 'expired', '{}', (current_date - 9 + time '12:00') at time zone 'UTC'), ('x', 'broadcast', 'kept', '{}', now())`)
			// A step that gives way to a slow poll is not tried again for a minute.
			c.db.Exec("alter function realtime._upkeep_step set lock_timeout = '20s'")
			gate := c.db.NewGate("event_trigger")
			c.db.Exec("create event trigger gate on ddl_command_end execute function gate()")
			holder := c.serve()
			backend := gate.Await()
			successor := c.serve("PGCAST_LOG_LEVEL=debug")
			successor.AwaitOutput("another node is at upkeep")

			thaw := holder.Freeze()
			if fault != "frozen" {
				holder.Kill()
			}
			if strings.HasSuffix(fault, "rolls back") {
				c.db.Await("select pg_terminate_backend($1, 30000)", backend)
			}
			gate.Open()
			successor.AwaitOutput(`"step":"dropped an empty day`)
			thaw()
			require.Subset(t, pgtest.Value[[]string](c.db, days), wanted)
			require.Equal(t, []string{"kept"}, pgtest.Value[[]string](c.db, "select array_agg(event) from realtime.messages"))
			require.Equal(t, 1, pgtest.Value[int](c.db, "select removals from realtime.expired"))
			require.NotContains(t, successor.Output(), "upkeep failed")
		})
	}
}
