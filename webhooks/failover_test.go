//go:build unix

package webhooks

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestAnotherNodeEnqueuesOnceWhenTheHolderFailsAmidAPage(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"killed, and its page commits", "killed, and its page rolls back", "frozen"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			db, r := pgtest.New(t), receive(t, nil)
			r.add(db, "t%", "")
			db.Exec("select realtime.pause_webhook(1)") // So that every delivery that was made can be counted.
			expectQueued := func(total int) {
				t.Helper()
				awaitEnqueued(db)
				require.Equal(t, []int{total, total, total}, pgtest.Value[[]int](db, `select
					array[count(*), count(distinct message_id), (select pending from realtime.webhook_stats)] from realtime.webhook_deliveries`))
			}
			gate := db.NewGate("trigger")
			db.Exec("create trigger gate after insert on realtime.webhook_deliveries execute function gate()")
			sendMany(db, 1, 5*firstPageRows, 7)
			holder := serve(t, db)
			backend := gate.Await()
			successor := serve(t, db)

			thaw := holder.Freeze()
			if fault != "frozen" {
				holder.Kill()
			}
			if strings.HasSuffix(fault, "rolls back") {
				db.Await("select pg_terminate_backend($1, 30000)", backend)
			}
			gate.Open()
			sendMany(db, 501, 600, 7)
			expectQueued(600)

			// A node that wakes goes on with the mark and the cursor that it had.
			thaw()
			if fault == "frozen" {
				successor.Stop()
			}
			sendMany(db, 601, 700, 7)
			expectQueued(700)
			db.Exec("select realtime.resume_webhook(1)")
			r.expectInOrder(700)
			r.expectNoMore(db)
		})
	}
}

func TestANodeThatFreezesAmidALargeClaimHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const webhooks = 8 // Their payloads are more than a socket's buffers hold.
	db, r := pgtest.New(t), receive(t, nil)
	db.Exec("select realtime.add_webhook('t', $1 || '/' || n) from generate_series(1, $2::int) n", r.url, webhooks)
	db.Exec("select realtime.send(jsonb_build_object('n', 1, 'text', repeat('x', 2900000)), 'e', 't')")
	gate := db.NewGate("trigger")
	db.Exec("create trigger gate after update on realtime.webhook_queues for each row when (new.holder is not null) execute function gate()")
	frozen := serve(t, db)
	gate.Await()
	frozen.Freeze()
	defer frozen.Kill()
	gate.Open()

	serve(t, db)
	send(db, "t", 2)
	got := map[string][]int64{}
	for range 2 * webhooks {
		c := r.next()
		got[c.URL.Path] = append(got[c.URL.Path], c.n())
	}
	for path, numbers := range got {
		require.Equal(t, []int64{1, 2}, numbers, path)
	}
	r.expectNoMore(db)
}
