package webhooks

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

const secretCopies = `select count(*) from (
	select payload from realtime.webhook_deliveries union all select payload from realtime.webhook_failures
	union all select encode(response, 'escape') from realtime.webhook_attempts) copies where payload like '%secret%'`

func TestForgetErasesDeliveriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "repeatable read"} {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			echoing := receive(t, func(w http.ResponseWriter, c call) {
				w.WriteHeader(http.StatusInternalServerError)
				_, _ = w.Write(c.body)
			})
			paused := receive(t, nil)
			echoing.add(db, "a", "")
			paused.add(db, "%", "")
			db.Exec("select realtime.pause_webhook(id) from realtime.webhooks where channel = '%'")
			serve(t, db)
			db.Exec(`select realtime.send('{"secret": 1}', 'e', 'a')`)
			db.Await("select exists (select from realtime.webhook_failures)")
			require.Equal(t, 6, pgtest.Value[int](db, secretCopies), "a delivery, a dead letter and four answers")

			// An open transaction that has called forget holds up no delivery.
			commit := db.Begin("set transaction isolation level " + isolation + "; select realtime.forget('a')")
			send(db, "b", 1)
			awaitEnqueued(db)
			commit()
			if isolation != "read committed" {
				db.FinishUpkeep()
				db.Await("select bool_and(finished) from realtime.erasures")
			}
			require.Zero(t, pgtest.Value[int](db, secretCopies))

			db.Exec("select realtime.resume_webhook(id) from realtime.webhooks where channel = '%'")
			bodies := map[string]string{}
			for range 2 {
				c := paused.next()
				bodies[c.topic()] = string(c.body)
			}
			require.JSONEq(t, `{"error": "forgotten"}`, bodies["a"])
			require.Contains(t, bodies["b"], `"n": 1`)
		})
	}
}

func TestForgetErasesWhatANodeIsJustEnqueueing(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	receive(t, nil).add(db, "a", "")
	db.Exec("select realtime.pause_webhook(id) from realtime.webhooks")
	serve(t, db)
	send(db, "a", 1)
	awaitEnqueued(db)

	// The node copies the message, and then waits for its webhook's queue.
	release := db.Begin("select from realtime.webhook_queues for update")
	db.Exec(`select realtime.send('{"secret": 1}', 'e', 'a')`)
	const waiting = "select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock' and query like $1)"
	db.Await(waiting, "%_enqueue_webhooks%")
	forgotten := make(chan error)
	go func() {
		_, err := db.Pool.Exec(t.Context(), "select realtime.forget('a')")
		forgotten <- err
	}()
	db.Await(waiting, "%forget%")
	release()
	require.NoError(t, <-forgotten)
	db.Await("select count(*) = 2 from realtime.webhook_deliveries")
	require.Zero(t, pgtest.Value[int](db, secretCopies))
}
