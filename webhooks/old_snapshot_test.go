package webhooks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestAnOldSnapshotDoesNotMakeDeliveriesReadThoseThatWereSent(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	r := receive(t, nil)
	r.add(db, "t%", "")
	db.Begin("set transaction isolation level repeatable read; select 1")

	const rounds, perRound = 10, 100
	var deliveries [4]int
	for phase := range deliveries {
		node := serve(t, db)
		for range rounds {
			sendMany(db, 1, perRound, 5)
			r.expectInOrder(perRound)
		}
		r.expectNoMore(db)
		// A backend reports its counts when it ends.
		node.Stop()
		db.Await("select not exists (select from pg_stat_activity where application_name = 'pgcast' and datname = current_database())")
		const blocksRead = "select heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read from pg_statio_user_tables where relname = $1"
		deliveries[phase] = pgtest.Value[int](db, blocksRead, "webhook_deliveries")
	}
	// If each search stepped over the sent deliveries, the last phase would read over twice as much as the second.
	require.Less(t, deliveries[3]-deliveries[2], (deliveries[1]-deliveries[0])*3/2)
}
