package server_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// It runs alone: the crowd needs a good part of the time that a join may wait, and other tests would take the rest.
func TestACrowdJoinsThroughFewConnections(t *testing.T) {
	for name, c := range map[string]struct {
		loginLimit int
		settings   []string
	}{
		"a login that is limited to five": {loginLimit: 5},
		"the smallest setting":            {loginLimit: -1, settings: []string{"PGCAST_MAX_CONNECTIONS=4"}},
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.New(t)
			// Policies that take a while make the node want more connections.
			db.Exec(notesTable + ownNotes + `create policy slow on realtime.messages for select using (pg_sleep(0.005) is not null)`)
			sendNumbered(db, "a", 1, 3, 0)
			role := db.NewRole("node", "in role pgcast_bridge connection limit "+strconv.Itoa(c.loginLimit))
			login := db.As(role)
			node := apptest.Serve(t, db, append(onlyURL(login), c.settings...)...)

			config := replaying(object{"since": 0})
			config["postgres_changes"] = []object{notes}
			crowd := make([]*apptest.Socket, 200)
			for n := range crowd {
				crowd[n] = node.Dial(v2)
			}
			for n, s := range crowd {
				s.Push("a", "phx_join", object{"access_token": apptest.Token(t, strconv.Itoa(n)), "config": config})
			}
			for _, s := range crowd {
				require.Equal(t, "ok", s.Expect("phx_reply").Get("status"))
				events := map[string]int{}
				for range 4 {
					events[s.Next().Event]++
				}
				require.Equal(t, map[string]int{"system": 1, "broadcast": 3}, events)
			}
			db.Exec("insert into notes select n, n::text from generate_series(0, 199) n")
			for n, s := range crowd {
				expectIDs(t, s, n)
			}
			if c.settings != nil {
				require.LessOrEqual(t, pgtest.Value[int](db, "select count(*) from pg_stat_activity where usename = $1", role), 4)
			}
		})
	}
}

// awaitIdle returns once a node has asked for a long lease of wake-ups, and has stopped its frequent heartbeats.
func awaitIdle(db *pgtest.DB) {
	db.Await(`select pg_sequence_last_value('realtime.ring_until') > extract(epoch from now() + interval '5 seconds') * 1000
		and exists (select from realtime.nodes where stats ? 'quiet')`)
}

func TestAnIdleNodeWakesForMessagesWebhooksAndOtherNodes(t *testing.T) {
	t.Parallel()
	for name, wake := range map[string]func(*testing.T, *pgtest.DB, *apptest.Socket){
		"a message": func(t *testing.T, db *pgtest.DB, s *apptest.Socket) {
			sendPublic(db, "a", "e")
			s.ExpectBroadcast("e")
			// Senders would go on notifying, and so commit one at a time, for as long as the lease lasts.
			db.Await("select pg_sequence_last_value('realtime.ring_until') < extract(epoch from now() + interval '1 second') * 1000")
		},
		"a webhook's test": func(t *testing.T, db *pgtest.DB, _ *apptest.Socket) {
			db.Exec("select realtime.test_webhook(1)")
			db.Await("select exists (select from realtime.webhook_log)")
		},
		"another node": func(t *testing.T, db *pgtest.DB, s *apptest.Socket) {
			far := apptest.Serve(t, db, onlyURL(db)...).Dial(v2)
			far.Join("a", "", nil)
			s.Broadcast("a", "e", object{})
			far.ExpectBroadcast("e")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.Exec("select realtime.add_webhook('hooks', 'http://127.0.0.1:1')") // The address guard refuses it, and that is logged.
			s := apptest.Serve(t, db, onlyURL(db)...).Dial(v2)
			s.Join("a", "", nil)
			awaitIdle(db)
			wake(t, db, s)
		})
	}
}
