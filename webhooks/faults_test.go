package webhooks

import (
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestALateCommitIsDeliveredAfterTheListenerAndTheNodeAreKilled(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t", "")
	node := serve(t, db)
	commitFirst := db.Begin(`select realtime.send('{"n": 1}', 'e', 't')`)
	// More than a page of late rows.
	commitSecond := db.Begin(`select realtime.send(jsonb_build_object('n', n), 'e', 't') from generate_series(1, 500) n`)
	send(db, "t", 2)
	r.expect(2)
	db.Await(`select count(pg_terminate_backend(pid)) > 0 from pg_stat_activity where datname = current_database() and starts_with(query, 'listen')`)
	commitFirst()
	r.expect(1)
	r.expectNoMore(db)

	node.Kill()
	commitSecond()
	serve(t, db)
	r.expectInOrder(500)
	r.expectNoMore(db)
}

func TestStalledWebhooksHoldUpNeitherNotificationsNorSockets(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, func(_ http.ResponseWriter, c call) { c.hang() })
	r.add(db, "%", "")
	db.Exec("update realtime.settings set notify = 'always'")
	node := serve(t, db, "PGCAST_WEBHOOK_TIMEOUT=1h")
	defer node.Kill()
	stalled, live := node.Dial("2.0.0"), node.Dial("2.0.0")
	stalled.Join("big", "", nil)
	live.Join("live", "", nil)
	db.Await(`select exists (select from pg_stat_activity where datname = current_database() and starts_with(query, 'listen'))`)
	sendMany(db, 1, 100, 100)
	db.Exec("select realtime.send(to_jsonb(repeat('x', 1000000)), 'e', 'big', false) from generate_series(1, 10)")
	for range 16 {
		r.next()
	}

	// Far more than the socket's buffers hold: a listener that did not read would leave its backend stuck in a write.
	db.Exec("select pg_notify('realtime', n || repeat('x', 7000)) from generate_series(1, 3000) n")
	db.Exec(`select realtime.send('{}', 'after', 'live', false)`)
	live.ExpectBroadcast("after")
	db.Await(`select bool_and(wait_event is not distinct from 'ClientRead') is true from pg_stat_activity where datname = current_database() and starts_with(query, 'listen')`)
	require.Empty(t, r.calls)
}

func TestRetriesKeepTheIdAndBodyAndHeedRetryAfter(t *testing.T) {
	t.Parallel()
	var count atomic.Int32
	db, r := pgtest.New(t), receive(t, func(w http.ResponseWriter, c call) {
		switch count.Add(1) {
		case 1:
			w.WriteHeader(http.StatusInternalServerError)
		case 2:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case 3:
			c.hang()
		}
	})
	secret := r.add(db, "t", "")
	serve(t, db, "PGCAST_WEBHOOK_TIMEOUT=5s", "PGCAST_WEBHOOK_RETRIES=200ms, 20ms, 20ms")
	send(db, "t", 1)
	previous := r.next()
	for _, pause := range []time.Duration{200 * time.Millisecond, time.Second, 20 * time.Millisecond} {
		c := r.next()
		require.Equal(t, []any{previous.id(), previous.body}, []any{c.id(), c.body})
		require.NoError(t, c.verify(secret))
		require.GreaterOrEqual(t, c.at.Sub(previous.at), pause)
		previous = c
	}
	r.expectNoMore(db)
	require.Equal(t, []string{"1 retry 500", "2 retry 429", "3 retry no response within 5s", "4 delivered 200"}, outcomes(db, previous.id()))
}

func TestAnotherNodeTakesOverFromOneKilledAfterTheClaimAndThePost(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	db, r := pgtest.New(t), receive(t, func(_ http.ResponseWriter, c call) {
		if calls.Add(1) == 1 {
			c.hang()
		}
	})
	r.add(db, "t", "")
	node := serve(t, db, "PGCAST_WEBHOOK_TIMEOUT=1h")
	send(db, "t", 1, 2) // One claim: the first is posted, and the second waits for it.
	posted := r.next()
	serve(t, db)
	node.Kill()
	send(db, "t", 3) // For the next enqueuer.
	require.Equal(t, posted.id(), r.next().id())
	r.expect(2, 3)
	r.expectNoMore(db)
}

func TestAStoppingNodeFinishesOrReleasesItsClaims(t *testing.T) {
	t.Parallel()
	var stopped atomic.Bool
	var stopping atomic.Pointer[apptest.Process]
	db, r := pgtest.New(t), receive(t, func(_ http.ResponseWriter, c call) {
		if c.topic() == "slow" {
			stopping.Load().AwaitOutput("waiting for webhooks to answer")
		} else if !stopped.Load() {
			c.hang()
		}
	})
	r.add(db, "%", "")
	node := serve(t, db, "PGCAST_WEBHOOK_TIMEOUT=1h")
	stopping.Store(node.Process)
	send(db, "hung", 1, 2)
	r.expect(1)
	send(db, "slow", 3)
	r.expect(3)
	node.Stop()
	require.True(t, pgtest.Value[bool](db, `select (q.pending, q.delivered, q.failed) = (2, 1, 0) and q.holder is null and e.holder is null
		from realtime.webhook_queues q, realtime.webhook_enqueuer e`))
	stopped.Store(true)
	serve(t, db)
	r.expect(1, 2)
	r.expectNoMore(db)
}

func TestAFailureHoldsUpOnlyItsOwnTopic(t *testing.T) {
	t.Parallel()
	var failing sync.Once
	fail := func(w http.ResponseWriter, c call) {
		if c.n() == 1 {
			failing.Do(func() { w.WriteHeader(http.StatusBadGateway) })
		}
	}
	db, r := pgtest.New(t), receive(t, fail)
	unordered := receive(t, func(w http.ResponseWriter, _ call) { w.WriteHeader(http.StatusBadGateway) })
	r.add(db, "%", ", concurrency => 1")
	unordered.add(db, "a", ", ordered => false")
	serve(t, db, "PGCAST_WEBHOOK_RETRIES=1h")
	send(db, "a", 1, 2)
	r.expect(1)
	send(db, "a", 3)
	send(db, "b", 4, 5)
	r.expect(4, 5)
	require.ElementsMatch(t, []int64{1, 2, 3}, []int64{unordered.next().n(), unordered.next().n(), unordered.next().n()})

	db.Await("select exists (select from realtime.webhook_deliveries where webhook_id = 1 and attempts = 1)")
	// An hour passes.
	db.Exec(`update realtime.webhook_deliveries set due_at = now() where webhook_id = 1 and attempts = 1; select realtime.resume_webhook(1)`)
	r.expect(1, 2, 3)
}

func TestTheCapHoldsAcrossNodesBesideAHungEndpoint(t *testing.T) {
	t.Parallel()
	db, hung := pgtest.New(t), receive(t, func(_ http.ResponseWriter, c call) { c.hang() })
	var arrived atomic.Int32
	fiveAtOnce := make(chan struct{})
	r := receive(t, func(http.ResponseWriter, call) {
		if arrived.Add(1) == 5 {
			close(fiveAtOnce)
		}
		<-fiveAtOnce
		time.Sleep(time.Millisecond)
	})
	hung.add(db, "t%", ", concurrency => 3")
	r.add(db, "t%", ", concurrency => 5")
	for range 2 {
		defer serve(t, db, "PGCAST_WEBHOOK_TIMEOUT=1h").Kill()
	}
	sendMany(db, 1, 1000, 50)
	r.expectInOrder(1000)
	for range 3 {
		hung.next()
	}
	require.Equal(t, []int{5, 3}, []int{r.count(0), hung.count(0)})
}

func TestNothingIsLostOrReorderedAmidFailuresAndCutConnections(t *testing.T) {
	t.Parallel()
	const writers, each = 4, 300
	var count atomic.Int32
	db, r := pgtest.New(t), receive(t, func(w http.ResponseWriter, _ call) {
		if count.Add(1)%17 == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	r.add(db, "t%", "")
	for range 2 {
		serve(t, db, "PGCAST_WEBHOOK_RETRIES="+strings.Repeat("1ms,", maxRetries))
	}
	var writing errgroup.Group
	for writer := range writers {
		writing.Go(func() (err error) {
			for n := 1; n <= each && err == nil; n++ {
				err = db.Try("select realtime.send(jsonb_build_object('n', $1::int), 'e', 't' || $2::int), pg_sleep(0.002)", n, writer)
				if writer == 0 && n%60 == 0 {
					err = errors.Join(err, db.Try(`select pg_terminate_backend(pid) from pg_stat_activity
						where datname = current_database() and application_name = 'pgcast'`))
				}
			}
			return err
		})
	}
	require.NoError(t, writing.Wait())

	// A message may come again, but none before its predecessor.
	highest := map[string]int64{}
	for distinct := 0; distinct < writers*each; {
		if c := r.next(); c.n() > highest[c.topic()] {
			require.Equal(t, highest[c.topic()]+1, c.n())
			highest[c.topic()]++
			distinct++
		}
	}
	db.Await("select (pending, delivered_total) = (0, $1) from realtime.webhook_stats", writers*each)
}

const sendLongAgo = `insert into realtime.messages (topic, extension, event, private, payload, inserted_at)
	values ('t', 'broadcast', 'e', true, jsonb_build_object('n', $1::int), now() - interval '5 days')`

func expireMessages(db *pgtest.DB) {
	db.Exec(`create function expire() returns boolean language plpgsql as $$ begin
		perform realtime.upkeep();
		return not exists (select from realtime.messages);
	exception when lock_not_available then return false; end $$`)
	db.Await("select expire()")
}

func TestMessagesOutliveTheirDayUntilTheyAreSent(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]string{"default partition": "", "daily partition": "select realtime._add_day('messages', (now() at time zone 'UTC')::date - 5)"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, r := pgtest.New(t), receive(t, nil)
			r.add(db, "t", "")
			db.Exec("select realtime.pause_webhook(1);" + setUp)
			db.Exec(sendLongAgo, 1)
			db.FinishUpkeep()
			require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.messages"))

			serve(t, db)
			expireMessages(db)
			db.Exec("select realtime.resume_webhook(1)")
			r.expect(1)
		})
	}
}

func TestUpkeepWaitsForALateCommitToBeEnqueued(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t", "")
	commit := db.Begin(`insert into realtime.messages (topic, extension, event, payload, inserted_at)
		values ('t', 'broadcast', 'e', '{"n": 1}', now() - interval '5 days')`)
	node := serve(t, db)
	send(db, "t", 2)
	r.expect(2)
	node.Stop()
	commit()
	db.FinishUpkeep()
	serve(t, db)
	r.expect(1)
}

// restored returns a copy of the database in a new cluster, whose transaction ids mean something else.
func restored(t *testing.T, source *pgtest.DB) *pgtest.DB {
	db, archive := pgtest.Cluster(t, nil), filepath.Join(t.TempDir(), "dump")
	db.Exec("create role service_role")
	for _, command := range [][]string{{"pg_dump", "-Fc", "-f", archive, source.URL}, {"pg_restore", "--no-privileges", "-d", db.URL, archive}} {
		output, err := exec.Command(db.Server.Program(command[0]), command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	return db.Install()
}

func TestARestoredDatabaseGoesOnFromWhereItWasDumped(t *testing.T) {
	t.Parallel()
	source, r := pgtest.New(t), receive(t, nil)
	r.add(source, "t", "")
	node := serve(t, source)
	commit := source.Begin(`select realtime.send('{"n": 2}', 'e', 't')`)
	send(source, "t", 1)
	r.expect(1)
	node.Stop()
	commit()
	send(source, "t", 3)

	db := restored(t, source)
	send(db, "t", 4)
	serve(t, db)
	r.expect(2, 3, 4)
	r.expectNoMore(db)
}

func TestACopyWithWebhooksOffSendsNothingAndLetsMessagesExpire(t *testing.T) {
	t.Parallel()
	production, r := pgtest.New(t), receive(t, nil)
	r.add(production, "t", "")
	production.Exec("select realtime.test_webhook(1)")
	production.Exec(sendLongAgo, 1)
	db := restored(t, production)
	staging := apptest.Start(t, apptest.Command(t, "DATABASE_URL="+db.URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret,
		"PGCAST_WEBHOOK_ALLOW="+Loopback, "serve", "--addr", "127.0.0.1:0", "--no-webhooks"))
	staging.AwaitOutput("webhooks are off")
	expireMessages(db)
	staging.Stop()
	require.Empty(t, r.calls)

	node := serve(t, db)
	node.AwaitOutput("expired while webhooks were off")
	require.Equal(t, "pgcast:test", r.next().Header.Get("X-Realtime-Event"))
	send(db, "t", 2)
	r.expect(2)
}
