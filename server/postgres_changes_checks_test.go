package server_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// countChecks returns the database as seen through a proxy, and a count of the round trips of those
// connections that have checked rows. The reader's own never does.
func countChecks(t *testing.T, db *pgtest.DB) (*pgtest.DB, *atomic.Int64) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var trips atomic.Int64
	var links sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		links.Wait()
	})
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", db.Server.Port()))
		if err != nil {
			return
		}
		defer server.Close()
		links.Go(func() {
			_, _ = io.Copy(client, server)
			_ = client.Close()
		})
		backend, checks := pgproto3.NewBackend(client, nil), false
		for message, err := backend.ReceiveStartupMessage(); err == nil; message, err = backend.Receive() {
			text, _ := message.Encode(nil)
			checks = checks || bytes.Contains(text, []byte("_check_rows"))
			if _, syncs := message.(*pgproto3.Sync); syncs && checks {
				trips.Add(1)
			}
			_, _ = server.Write(text)
			// The password's exchange needs no reading.
			_ = backend.SetAuthType(pgproto3.AuthTypeGSS)
		}
	}
	links.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			links.Go(func() { relay(client) })
		}
	})
	return db.Via(listener.Addr().String()), &trips
}

// It runs alone, since a node splits up checks that are slow, and on a busy machine all are.
func TestRoundTripsGrowWithBatchesAndNotWithSubscribers(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(notesTable + ownNotes + "alter table notes drop constraint notes_pkey")
	counted, trips := countChecks(t, db)
	node := apptest.Serve(t, db, onlyURL(counted)...)
	var sockets []*apptest.Socket
	for _, subscribers := range []int{2, 100} {
		for n := len(sockets); n < subscribers; n++ {
			filter := fmt.Sprintf("id=gte.%d", -n)
			sockets = append(sockets, follow(t, node, apptest.Token(t, strconv.Itoa(n)), object{"table": "notes", "filter": filter}))
		}
		// Preparing statements, or a check that takes long, adds trips to some batches.
		pgtest.Until(t, "a batch takes a trip each for its rows, table, filters and policies", func() bool {
			before := trips.Load()
			db.Exec(fmt.Sprintf("insert into notes select n, n from generate_series(0, %d) n", subscribers-1))
			for n, s := range sockets {
				expectIDs(t, s, n)
			}
			return trips.Load()-before == 4
		})
	}
}

func TestAPatternIsNeverTriedOnARowThatPoliciesHide(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes)
	// This would run into the timeout on a long run of a's, and so tell that some row has one.
	s := follow(t, node, apptest.Token(t, "ann"), object{"table": "notes", "filter": `body=match.^(a*)*(a*)*(a*)*\1\2\3(a*)\4b$`})
	db.Exec("insert into notes values (1, 'bob', repeat('a', 100001) || 'b'), (2, 'ann', 'other'), (3, 'ann', 'b'), (4, 'bob', 'b'), (5, 'ann', 'aab')")
	expectIDs(t, s, 3, 5)
	db.Exec("insert into notes values (6, 'ann', repeat('a', 100001) || 'b')")
	expectRejoin(t, s, "MessagesMissed")
}

func TestSubscribersAreToldThatCaptureWasOffForAWhile(t *testing.T) {
	db, node := start(t)
	db.Exec("create table items (id int); grant select on items to anon; select realtime.enable_changes('items')")
	s := follow(t, node, "", object{"table": "items"})
	db.Exec("select realtime.enable_changes('items'); insert into items values (1)")
	expectIDs(t, s, 1)
	db.Exec("select realtime.disable_changes('items'); insert into items values (2); select realtime.enable_changes('items')")
	expectRejoin(t, s, "MessagesMissed")
}

func TestOneRowCannotBeMultipliedWithoutBound(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable)
	var alike, distinct []object
	for selected := []string{"body"}; len(alike) < 10; selected = append(selected, "body") {
		alike, distinct = append(alike, notes), append(distinct, object{"table": "notes", "select": selected})
	}
	modest, greedy := follow(t, node, "", alike...), follow(t, node, "", distinct...)
	db.Exec("insert into notes values (1, null, repeat('x', 1000000))")
	expectIDs(t, modest, 1)
	expectRejoin(t, greedy, "MessagesMissed")
}

// Postgres 18 brought virtual generated columns, which triggers see as NULL.
func TestAGeneratedColumnIsCheckedByItsValueOrRefused(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `alter table notes add hidden bool generated always as (body = 'hush') stored, enable row level security;
		create policy shown on notes using (hidden is not true)`)
	s := follow(t, node, "", notes)
	db.Exec("insert into notes values (1, null, 'hush'), (2, null, 'open')")
	expectIDs(t, s, 2)
	if pgtest.Value[int](db, "select current_setting('server_version_num')::int") < 180000 {
		return
	}

	db.Exec(`alter table notes add masked bool generated always as (body = 'hush') virtual;
		alter policy shown on notes using (masked is not true); insert into notes values (3, null, 'hush')`)
	expectRejoin(t, s, "MessagesMissed")
	s.Join("db", "", changesOf(notes))
	require.Contains(t, s.Expect("system").Get("message"), `virtual column "masked"`)
	require.ErrorContains(t, db.Try("select realtime.watch('notes', 't:{masked}')"), "is virtual")
	require.ErrorContains(t, db.Try("select realtime.watch('notes', condition => 'masked is not true')"), "is virtual")
}
