package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestARevocationReachesAJoinToANodeThatIsStarting(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast")
	firstSnapshot := db.NewGate("trigger")
	db.Exec(`alter function realtime._take_snapshot rename to ungated_snapshot;
		create function realtime._take_snapshot(text,
			out snapshot text, out assigned integer, out seq bigint, out inserted_at timestamptz, out removals bigint,
			out server text, out floor bigint)
		language sql as 'select pg_advisory_xact_lock_shared(1); select * from realtime.ungated_snapshot($1)';
		grant execute on function realtime._take_snapshot to public`)
	// A node would refuse to start with a changed function.
	db.Exec(`alter function realtime._install_problem rename to real_install_problem;
		create function realtime._install_problem(text) returns text language sql return null;
		grant execute on function realtime._install_problem to public`)
	node, ann := apptest.Serve(t, db), apptest.Token(t, "ann")
	firstSnapshot.Await()
	s := node.Dial(v2)
	ref := s.Push("a", "phx_join", object{"access_token": ann, "config": private})
	// Checks of the policies that queue behind the join's, should that not wait for the snapshot.
	for range 10 {
		require.Equal(t, http.StatusAccepted, postToChat(node, ann, "/a/events/e?private=true", "{}").Status)
	}

	db.Exec("delete from grants; select realtime.revoke('a', 'ann')")
	firstSnapshot.Open()
	reply := s.Reply(ref)
	sendPrivate(db, "a", "secret")
	if reply.Get("status") == "ok" {
		expectClosed(t, s, "permissions")
	} else {
		requireRefused(t, reply, denied)
	}
}

// gatePolicy makes the policy "reads" or "writes" of [grantByTable] wait at a gate, even past the statement's timeout.
func gatePolicy(db *pgtest.DB, policy string) *pgtest.Gate {
	db.Exec(`create function past_gate() returns boolean language plpgsql set lock_timeout = 0 as $$ begin
			begin perform pg_advisory_xact_lock_shared(1);
			exception when query_canceled then perform pg_advisory_xact_lock_shared(1); end;
			return true; end $$;
		create policy gated on realtime.messages as restrictive ` +
		map[string]string{"reads": "for select using", "writes": "for insert with check"}[policy] + " (past_gate())")
	return db.NewGate("trigger")
}

func TestARevocationRemovesAMemberWhoseTrackWasBeingChecked(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "read presence", "write presence")
	ann, watcher := node.Dial(v2), node.Dial(v2)
	ann.Join("a", apptest.Token(t, "ann"), withPresence("ann", true))
	ann.Expect("presence_state")

	gate := gatePolicy(db, "writes")
	track(ann, object{})
	gate.Await()
	db.Exec("delete from grants where action = 'write presence'; select realtime.revoke('a', 'ann'), realtime.send('{}', 'checked', 'a')")
	ann.ExpectBroadcast("checked")
	gate.Open()
	for frame := ann.Next(); frame.Event != "phx_reply"; frame = ann.Next() {
		require.Equal(t, "presence_diff", frame.Event)
	}

	watcher.Join("a", apptest.SecretKey, withPresence("watcher", true))
	if watcher.Expect("presence_state").Get("ann") != "" {
		require.NotEmpty(t, watcher.Expect("presence_diff").Get("leaves.ann"))
	}
}

func TestAJoinThatGainsTheRightToPresenceGetsTheStateFirst(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write presence")
	ann, member := node.Dial(v2), node.Dial(v2)
	ann.Join("a", apptest.Token(t, "ann"), private)
	require.Equal(t, "ok", ann.Reply(track(ann, object{})).Get("status"))
	member.Join("a", apptest.SecretKey, withPresence("bob", true))
	member.Expect("presence_state")

	gate := gatePolicy(db, "reads")
	grant(db, "ann", "a", "read presence")
	db.Exec("select realtime.revoke('a', 'ann')")
	gate.Await()
	ref := track(member, object{})
	member.Expect("presence_diff")
	member.Reply(ref)
	gate.Open()

	require.NotEmpty(t, ann.Expect("presence_state").Get("bob"))
	member.Push("a", "phx_leave", nil)
	require.NotEmpty(t, ann.Expect("presence_diff").Get("leaves.bob"))
}
